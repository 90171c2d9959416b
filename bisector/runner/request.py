"""All that an executor needs for one run, and what an executor offers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.observation import Observation, Terms
from bisector.repro import Repro

Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class RunRequest:
    repro: Repro
    device: Device
    secrets: Mapping[str, str]
    lock: Lock  # of the build under test
    pinned: Mapping[int, Lock]  # by stage
    patch: Mapping[str, bytes | None]
    inputs: str = ""  # changes with the files outside the repro that `setup` may read
    terms: Terms = field(default_factory=Terms)

    @property
    def locks(self) -> list[Lock]:
        return list({lock.key: lock for lock in (self.lock, *self.pinned.values())}.values())

    @property
    def is_plain(self) -> bool:
        """Whether its one launch can itself show that the environment is sound, and may be repeated if not."""
        repro = self.repro
        is_one_launch = len(repro.stages) == repro.nnodes == 1
        return is_one_launch and not (self.pinned or self.patch or self.gpus or repro.setup or repro.metric)

    @property
    def is_kept_offline(self) -> bool:
        """Whether it runs outside a container, where the network is there anyway, and is not given the way to it."""
        repro = self.repro
        return (repro.offline or repro.untrusted) and not (repro.network or self.lock.interpreter.image)

    @property
    def gpus(self) -> int:
        """On each node."""
        return self.repro.gpus if self.device == "cuda" else 0


class Executor(Protocol):
    """Where runs happen."""

    slots: int | None  # how many requests it can take at once, if it knows
    is_cluster: bool  # whether each of a repro's nodes gets a machine of its own

    @property
    def runtime_name(self) -> str: ...

    @property
    def accelerators(self) -> Accelerators: ...

    def platform(self) -> Platform: ...

    def has_python(self, version: str) -> bool: ...

    def interpreter(self, version: str) -> Interpreter: ...

    def is_installed(self, lock: Lock) -> bool: ...

    def prepare(
        self, request: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        """Install and warm. Returns an observation only where that shows the build to be unusable.

        It may call `unpacked` between the two, when the next install would no longer hold this one up.
        """

    def execute(self, request: RunRequest, cancel: Cancel) -> Observation:
        """Run a prepared request."""

    def describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        """The output of torch's collect_env."""


def write_files(repro: Repro, names: Iterable[str], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(repro.files[name])
        if name in repro.executables:
            path.chmod(0o755)
    return folder
