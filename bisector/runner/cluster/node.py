"""What runs on a node, in its own home, and how wheels get there. Nothing is left running, however a task ends."""

import hashlib
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisector.envs.installer import WheelLostError
from bisector.envs.interpreter import Interpreter
from bisector.index.contents import WheelFacts
from bisector.index.wheel_cache import CacheLayout
from bisector.machine import Accelerators, Platform, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError
from bisector.model.events import Event, Note, ignore
from bisector.model.settings import load_settings
from bisector.runner.cluster.mirror import Membership, mirrored
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.request import RunRequest

CHUNK = 16 * 2**20
# A shell that is nobody's child. It runs its arguments if its input closes without a line.
_ON_SUDDEN_DEATH = 'exec 3<&0; (read -r line <&3 || exec "$@") &'
_SWEEP = f"import sys; from {__name__} import sweep; sweep(*sys.argv[1:])"
_RAN_A_KERNEL: set[tuple[str, Accelerators]] = set()  # outlives a task, as Ray's worker does


@dataclass(frozen=True)
class NodeProfile:
    platform: Platform
    runtime: str
    accelerators: Accelerators
    installed: frozenset[str]  # keys of locks

    @property
    def kind(self) -> str:
        """Nodes of one kind are alike."""
        system, (major, minor) = "glibc" if self.platform.system == "linux" else "macOS", self.platform.version
        return (
            f"{self.accelerators.identity}, {self.platform.arch}, {system} {major}.{minor}, the {self.runtime} runtime"
        )


def in_home(
    overrides: Mapping[str, Any], background: bool, work: Callable[..., object], *arguments: object
) -> tuple[object, list[str]]:
    """The value of `work(home, cancel, *arguments)`, and the notes that it made."""
    events: list[Event] = []
    settings, cancel = load_settings(**overrides), Cancel(background=background)

    def run() -> object:
        with _swept_if_killed(settings.runtime), Home(settings, events.append) as home:
            return work(home, cancel, *arguments)

    # Ray cancels a task by raising in its main thread, but only between two lines of Python.
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(run)
        try:
            while not wait([outcome], 0.1).done:
                pass
        finally:
            cancel.set()
    return outcome.result(), [event.text for event in events if isinstance(event, Note)]


def survey(home: Home, cancel: Cancel) -> NodeProfile:
    installed = frozenset(folder.name for folder in home.layout.builds.glob("*/envs/*"))
    runtime = home.open_runtime()
    return NodeProfile(runtime.platform(), runtime.name, detect_accelerators(), installed)


def has_python(home: Home, cancel: Cancel, version: str) -> bool:
    return home.open_runtime().has_python(version)


def interpreter(home: Home, cancel: Cancel, version: str) -> Interpreter:
    return home.open_runtime().interpreter(version)


def perform(
    home: Home,
    cancel: Cancel,
    step: str,
    request: RunRequest,
    gpu_model: str,
    mounts: list[str | None],
    member: Membership | None,
) -> str | None:
    """Prepare, execute or describe. Raises MachineError unless a run here is what the request's key says.

    Observations travel as JSON, because a node may have another version of pydantic.
    """
    for mount, found, expected in zip(request.repro.mounts, mount_digests(request), mounts, strict=True):
        if found is None or found != expected:
            raise MachineError(
                f"{mount.source}, which the repro mounts, {'holds other files' if found else 'does not exist'} there. "
                "Mounts are not sent: put the same data at that path, or list small files under `files`."
            )
    gpus = _given_gpus(request.gpus, gpu_model) if request.gpus and step != "prepare" else Accelerators()
    executor = LocalExecutor(
        home.open_runtime(), home.installer, home.workspace, home.layout, home.pruner, home.note, gpus, _RAN_A_KERNEL
    )
    with ExitStack() as leases:
        for lock in request.locks:
            if executor.interpreter(lock.interpreter.version).identity != lock.interpreter.identity:
                raise MachineError(f"Its Python {lock.interpreter.version} is not the one that the other runs had.")
            for wheel in lock.wheels:
                leases.enter_context(home.layout.lease(wheel.sha256, cancel))
                if not home.layout.has(wheel):
                    raise WheelLostError(f"{wheel.filename} is not on the node")
        observation = executor.prepare(request, cancel)  # for every step: the build may have been pruned since
        if step == "describe":
            return None if observation else executor.describe(request, cancel)
        if member:
            peers = leases.enter_context(mirrored(leases.enter_context(home.workspace.folder()), member, cancel))
            unusable = next(filter(None, peers.gather("prepared", observation, cancel)), None)
            observation = unusable or executor.execute(request, cancel, peers)
        elif step == "execute":
            observation = observation or executor.execute(request, cancel)
        return observation.model_dump_json() if observation else None


def mount_digests(request: RunRequest) -> list[str | None]:
    """Of the names and sizes at each one's top level, which a copy shares and which are quick to read."""

    def of(source: Path) -> str:
        entries = sorted(source.iterdir()) if source.is_dir() else [source]
        return digest([(entry.name, entry.stat().st_size if entry.is_file() else None) for entry in entries])

    return [of(mount.source) if mount.source.exists() else None for mount in request.repro.mounts]


def ship(wheel: WheelFacts, layout: CacheLayout, on_node: Callable[..., Any]) -> None:
    """The driver's part. A chunk at a time, so that the object store never has to hold whole wheels."""
    if on_node(_has_wheel, wheel):
        return
    if not layout.has(wheel):
        raise WheelLostError(f"{wheel.filename} is no longer in the cache")
    name, sent = f"{uuid.uuid4().hex}.part", hashlib.sha256()
    with layout.wheel(wheel).open("rb") as file:
        while chunk := file.read(CHUNK):
            sent.update(chunk)
            on_node(_append_chunk, name, chunk)
    if sent.hexdigest() != wheel.sha256:
        layout.wheel(wheel).unlink(missing_ok=True)
        raise WheelLostError(f"{wheel.filename} has changed in the cache")
    on_node(_keep_wheel, name, wheel)


def _has_wheel(wheel: WheelFacts) -> bool:
    return CacheLayout(load_settings().cache_dir).has(wheel)


def _append_chunk(name: str, chunk: bytes) -> None:
    folder = CacheLayout(load_settings().cache_dir).partial
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(chunk)


def _keep_wheel(name: str, wheel: WheelFacts) -> None:
    with Home(load_settings(), ignore) as home, (partial := home.layout.partial / name).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != wheel.sha256:
            partial.unlink()
            raise MachineError(
                f"{wheel.filename} arrived there with another SHA-256. Check that node's disk and memory."
            )
        home.pruner.make_room(wheel.size)
        with home.layout.lease(wheel.sha256, Cancel()):
            home.layout.folder(wheel.sha256).mkdir(parents=True, exist_ok=True)
            partial.replace(home.layout.wheel(wheel))


def sweep(runtime: str) -> None:
    with Home(load_settings(runtime=runtime), ignore) as home:
        home.open_runtime()


def _given_gpus(count: int, model: str) -> Accelerators:
    import ray

    given = detect_accelerators(",".join(ray.get_runtime_context().get_accelerator_ids()["GPU"]))
    if len(given.gpus) != count or given.identity != model:
        raise MachineError(
            f"Ray gave the task {len(given.gpus)} x {given.identity}, and not {count} x {model}. Start Ray there with "
            "only GPUs of that kind in CUDA_VISIBLE_DEVICES."
        )
    return given


@contextmanager
def _swept_if_killed(runtime: str) -> Iterator[None]:
    """When its driver dies, Ray kills a worker and its children, which strands the repro's own processes."""
    argv = ["/bin/sh", "-c", _ON_SUDDEN_DEATH, "sh", sys.executable, "-P", "-c", _SWEEP, runtime]
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as theirs, os.fdopen(write_end, "wb", buffering=0) as ours:
        nowhere = subprocess.DEVNULL
        subprocess.run(argv, stdin=theirs, stdout=nowhere, stderr=nowhere, start_new_session=True, check=True)
        try:
            yield
        finally:
            ours.write(b"\n")
