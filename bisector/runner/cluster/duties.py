"""On a node: what the driver may ask of it. Each of these is called through `at_home`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.environments import WheelLostError
from bisector.envs.interpreter import Interpreter
from bisector.machine import Accelerators, Platform, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.request import RunRequest

_RAN_A_KERNEL: set[tuple[str, Accelerators]] = set()  # outlives a task, as Ray's worker does


@dataclass(frozen=True)
class Profile:
    platform: Platform
    runtime: str
    accelerators: Accelerators
    installed: frozenset[str]  # keys of recipes


@dataclass(frozen=True)
class Errand:
    """An order, and what its key takes for granted about the node."""

    order: RunRequest
    gpu_identity: str
    mount_digests: tuple[str | None, ...]


class _OnNode(LocalExecutor):
    def __init__(self, depot: Home, gpus: Accelerators) -> None:
        super().__init__(depot)
        self.accelerators = gpus
        self._ran_a_kernel = _RAN_A_KERNEL


def survey(depot: Home, cancel: Cancel) -> Profile:
    installed = frozenset(folder.name for folder in depot.layout.builds.glob("*/envs/*"))
    return Profile(depot.runtime.platform(), depot.runtime.name, detect_accelerators(), installed)


def has_python(depot: Home, cancel: Cancel, version: str) -> bool:
    return depot.runtime.has_python(version)


def interpreter(depot: Home, cancel: Cancel, version: str) -> Interpreter:
    return depot.runtime.interpreter(version)


def prepare(depot: Home, cancel: Cancel, errand: Errand) -> str | None:
    """Observations travel as JSON, because a node may have another version of pydantic."""
    with _accepted(depot, cancel, errand, gpus=0) as here:
        unusable = here.prepare(errand.order, cancel)
        return unusable.model_dump_json() if unusable else None


def execute(depot: Home, cancel: Cancel, errand: Errand) -> str:
    with _accepted(depot, cancel, errand, errand.order.gpus) as here:
        # The node may have pruned the build since it was prepared.
        return (here.prepare(errand.order, cancel) or here.execute(errand.order, cancel)).model_dump_json()


def describe(depot: Home, cancel: Cancel, errand: Errand) -> str | None:
    with _accepted(depot, cancel, errand, errand.order.gpus) as here:
        return None if here.prepare(errand.order, cancel) else here.describe(errand.order, cancel)


def mount_digest(source: Path) -> str | None:
    """Of the names and sizes at its top level, which a copy shares and which are quick to read."""
    if not source.exists():
        return None
    entries = sorted(source.iterdir()) if source.is_dir() else [source]
    return digest([(entry.name, entry.stat().st_size if entry.is_file() else None) for entry in entries])


@contextmanager
def _accepted(depot: Home, cancel: Cancel, errand: Errand, gpus: int) -> Iterator[LocalExecutor]:
    """Raises MachineError unless a run here is what the order's key says."""
    _check_mounts(errand)
    with ExitStack() as leases:
        for recipe in errand.order.recipes:
            found = depot.runtime.interpreter(recipe.interpreter.version)
            if found.identity != recipe.interpreter.identity:
                raise MachineError(f"Its Python {found.version} is not the one that the other runs had.")
            for wheel in recipe.wheels:
                leases.enter_context(depot.layout.lease(wheel.sha256, cancel))
                if not depot.layout.has(wheel):
                    raise WheelLostError(f"{wheel.filename} is not on the node")
        yield _OnNode(depot, _given_gpus(errand, gpus) if gpus else Accelerators())


def _check_mounts(errand: Errand) -> None:
    for mount, expected in zip(errand.order.repro.mounts, errand.mount_digests, strict=True):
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
