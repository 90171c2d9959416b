"""What a runtime offers, and the description of one job in it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError

OWNER_VARIABLE = "BISECT_OWNER"  # marks processes, so that a later command can end those of a killed one

DESCRIBE_PYTHON = """
import json, os, platform, sys
system = platform.system().lower()
level = platform.mac_ver()[0] if system == "darwin" else os.confstr("CS_GNU_LIBC_VERSION").split()[1]
print(json.dumps({
    "path": os.path.realpath(getattr(sys, "_base_executable", sys.executable)), "version": platform.python_version(),
    "build": sys.version, "system": system, "arch": platform.machine(), "level": (level + ".0").split(".")[:2],
}))
"""


class SandboxLostError(MachineError):
    """The sandbox ended without saying what happened. Trying again may work."""


@dataclass(frozen=True)
class Interpreter:
    path: str  # inside the sandbox
    full_version: str
    platform: Platform
    identity: str  # changes with anything about the interpreter or its surroundings that could change an outcome
    image: str | None = None
    image_id: str | None = None

    @property
    def version(self) -> str:
        return ".".join(self.full_version.split(".")[:2])

    @staticmethod
    def parse(
        description: str, surroundings: str, image: str | None = None, image_id: str | None = None
    ) -> "Interpreter":
        """From the output of `DESCRIBE_PYTHON`."""
        said = json.loads(description.strip().splitlines()[-1])
        platform = Platform(said["system"], said["arch"], (int(said["level"][0]), int(said["level"][1])))
        identity = f"{said['path']} {said['build']} {platform} {surroundings}"
        return Interpreter(said["path"], said["version"], platform, identity, image, image_id)


@dataclass(frozen=True)
class Confinement:
    """What a job may see and use. Folders appear at their own paths, except for `mounts`."""

    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    mounts: tuple[tuple[Path, str], ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)  # variables that are never written to a file
    network: bool = False
    shm_size: int = 2**30
    memory: int | None = None
    gpus: Accelerators = field(default_factory=Accelerators)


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
