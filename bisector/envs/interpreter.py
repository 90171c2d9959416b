"""A Python that environments are made for."""

import json
from dataclasses import dataclass

from bisector.machine import Platform

DESCRIBE_PYTHON = """
import json, os, platform, sys
system = platform.system().lower()
level = platform.mac_ver()[0] if system == "darwin" else os.confstr("CS_GNU_LIBC_VERSION").split()[1]
print(json.dumps({
    "path": os.path.realpath(getattr(sys, "_base_executable", sys.executable)), "version": platform.python_version(),
    "build": sys.version, "system": system, "arch": platform.machine(), "level": (level + ".0").split(".")[:2],
}))
"""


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
