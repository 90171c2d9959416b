"""On a node: what the driver may ask of it. Each of these is called through `at_home`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.installer import WheelLostError
from bisector.envs.interpreter import Interpreter
from bisector.machine import Accelerators, Platform, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.request import RunRequest
from bisector.runner.runtimes import Runtime

_RAN_A_KERNEL: set[tuple[str, Accelerators]] = set()  # outlives a task, as Ray's worker does


@dataclass(frozen=True)
class Profile:
    platform: Platform
    runtime: str
    accelerators: Accelerators
    installed: frozenset[str]  # keys of locks


@dataclass(frozen=True)
class Errand:
    """A request, and what its key takes for granted about the node."""

    request: RunRequest
    gpu_identity: str
    mount_digests: tuple[str | None, ...]


class _OnNode(LocalExecutor):
    def __init__(self, home: Home, runtime: Runtime, gpus: Accelerators) -> None:
        super().__init__(runtime, home.installer, home.workspace, home.layout, home.pruner, home.note)
        self.accelerators = gpus
        self._ran_a_kernel = _RAN_A_KERNEL


def survey(home: Home, cancel: Cancel) -> Profile:
    installed = frozenset(folder.name for folder in home.layout.builds.glob("*/envs/*"))
    runtime = home.open_runtime()
    return Profile(runtime.platform(), runtime.name, detect_accelerators(), installed)


def has_python(home: Home, cancel: Cancel, version: str) -> bool:
    return home.open_runtime().has_python(version)


def interpreter(home: Home, cancel: Cancel, version: str) -> Interpreter:
    return home.open_runtime().interpreter(version)


def prepare(home: Home, cancel: Cancel, errand: Errand) -> str | None:
    """Observations travel as JSON, because a node may have another version of pydantic."""
    with _accepted(home, cancel, errand, gpus=0) as here:
        unusable = here.prepare(errand.request, cancel)
        return unusable.model_dump_json() if unusable else None


def execute(home: Home, cancel: Cancel, errand: Errand) -> str:
    with _accepted(home, cancel, errand, errand.request.gpus) as here:
        # The node may have pruned the build since it was prepared.
        return (here.prepare(errand.request, cancel) or here.execute(errand.request, cancel)).model_dump_json()


def describe(home: Home, cancel: Cancel, errand: Errand) -> str | None:
    with _accepted(home, cancel, errand, errand.request.gpus) as here:
        return None if here.prepare(errand.request, cancel) else here.describe(errand.request, cancel)


def mount_digest(source: Path) -> str | None:
    """Of the names and sizes at its top level, which a copy shares and which are quick to read."""
    if not source.exists():
        return None
    entries = sorted(source.iterdir()) if source.is_dir() else [source]
    return digest([(entry.name, entry.stat().st_size if entry.is_file() else None) for entry in entries])


@contextmanager
def _accepted(home: Home, cancel: Cancel, errand: Errand, gpus: int) -> Iterator[LocalExecutor]:
    """Raises MachineError unless a run here is what the request's key says."""
    _check_mounts(errand)
    runtime = home.open_runtime()
    with ExitStack() as leases:
        for lock in errand.request.locks:
            found = runtime.interpreter(lock.interpreter.version)
            if found.identity != lock.interpreter.identity:
                raise MachineError(f"Its Python {found.version} is not the one that the other runs had.")
            for wheel in lock.wheels:
                leases.enter_context(home.layout.lease(wheel.sha256, cancel))
                if not home.layout.has(wheel):
                    raise WheelLostError(f"{wheel.filename} is not on the node")
        yield _OnNode(home, runtime, _given_gpus(errand, gpus) if gpus else Accelerators())


def _check_mounts(errand: Errand) -> None:
    for mount, expected in zip(errand.request.repro.mounts, errand.mount_digests, strict=True):
        found = mount_digest(mount.source)
        if found is None or found != expected:
            raise MachineError(
                f"{mount.source}, which the repro mounts, {'holds other files' if found else 'does not exist'} there. "
                "Mounts are not sent: put the same data at that path, or list small files under `files`."
            )


def _given_gpus(errand: Errand, count: int) -> Accelerators:
    import ray

    ids = ray.get_runtime_context().get_accelerator_ids()["GPU"]
    with _variable("CUDA_VISIBLE_DEVICES", ",".join(ids)):
        given = detect_accelerators()
    if len(given.gpus) != count or given.identity != errand.gpu_identity:
        raise MachineError(
            f"Ray gave the task {len(given.gpus)} x {given.identity}, and not {count} x {errand.gpu_identity}. Start "
            "Ray there with only GPUs of that kind in CUDA_VISIBLE_DEVICES."
        )
    return given


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
