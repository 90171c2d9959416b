"""What a runtime offers, and the description of one job in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bisector.envs.interpreter import Interpreter
from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError


class SandboxLostError(MachineError):
    """The sandbox ended without saying what happened. Trying again may work."""


@dataclass(frozen=True)
class Confinement:
    """What a job may see and use. Folders appear at their own paths, except for `mounts`."""

    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    mounts: tuple[tuple[Path, str], ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)  # variables that are never written to a file
    network: bool = False
    host_network: bool = False  # ranks on other machines must reach it at this machine's own address
    shm_size: int = 2**30
    memory: int | None = None
    gpus: Accelerators = field(default_factory=Accelerators)

    @property
    def binds(self) -> list[tuple[Path, str, bool]]:
        """Of each folder: its path here, its path in a container, and whether it is read-only."""
        return [
            *((path, str(path), True) for path in self.readable),
            *((path, str(path), False) for path in self.writable),
            *((source, target, True) for source, target in self.mounts),
        ]


class Runtime(Protocol):
    name: str

    def platform(self) -> Platform: ...

    def has_python(self, version: str) -> bool:
        """Whether it is at hand, with no download beyond the usual."""

    def interpreter(self, version: str) -> Interpreter:
        """Fetch it if need be. Raises MachineError where it cannot be had."""

    def execute(
        self, interpreter: Interpreter, argv: list[str], confinement: Confinement, limit: float, cancel: Cancel
    ) -> str:
        """Run to the end, or for `limit` seconds, and return what it printed. Nothing is left running."""

    def interact(self, interpreter: Interpreter, argv: list[str], confinement: Confinement) -> int:
        """Run on this terminal, and return the exit code."""

    def remove_leftovers(self, owner: str) -> None: ...

    def close(self) -> None: ...
