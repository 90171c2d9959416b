"""The Pythons of container images, for Docker and Apptainer alike."""

import threading
from collections.abc import Callable

from bisector.envs.interpreter import DESCRIBE_PYTHON, Interpreter
from bisector.machine import Platform
from bisector.model.errors import MachineError

# Bookworm, because newer glibc refuses some old wheels; not slim, because torch.compile needs a C++ compiler.
DEFAULT_IMAGE = "python:{python}-bookworm"
_BOOKWORM_GLIBC = (2, 36)

_STARTED = "the container has started"
_DESCRIBE_ALL = 'for p in python3 python $(seq -f python3.%g 7 20); do "$p" -I -S -c "$0" 2>/dev/null; done; true'
LIST_PYTHONS = ["/bin/sh", "-c", f"echo {_STARTED}; {_DESCRIBE_ALL}", DESCRIBE_PYTHON]


class Images:
    def __init__(self, template: str | None, inspect: Callable[[str], list[Interpreter]]) -> None:
        """`inspect` takes an image's name, fetches the image if need be, and gives its interpreters."""
        self._template = template or DEFAULT_IMAGE
        self._inspect = inspect
        self._offered: dict[str, list[Interpreter]] = {}
        self._lock = threading.Lock()

    def platform(self, arch: Callable[[], str]) -> Platform:
        if "{python}" in self._template:
            return Platform("linux", arch(), _BOOKWORM_GLIBC)
        return self._interpreters("")[0].platform

    def has_python(self, version: str) -> bool:
        return "{python}" in self._template or self._find(version) is not None

    def interpreter(self, version: str) -> Interpreter:
        found = self._find(version)
        if found is None:
            raise MachineError(
                f"The image {self.name(version)} has no Python {version}. Give an image that has it with "
                "--image, in which {python} stands for the version."
            )
        return found

    def name(self, python: str) -> str:
        return self._template.replace("{python}", python)

    def _find(self, version: str) -> Interpreter | None:
        return next((each for each in self._interpreters(version) if each.version == version), None)

    def _interpreters(self, python: str) -> list[Interpreter]:
        """Those of the image that is meant for this Python."""
        name = self.name(python)
        with self._lock:
            if name not in self._offered:
                self._offered[name] = self._inspect(name)
            return self._offered[name]


def has_started(output: str) -> bool:
    """Of `LIST_PYTHONS`."""
    return _STARTED in output.splitlines()


def python_lines(output: str, image: str, engine: str) -> list[str]:
    """The descriptions in the output of `LIST_PYTHONS`. The image is blamed only if its container did start."""
    if not has_started(output):
        raise MachineError(
            f'{engine} cannot start a container of {image}. It says: "{last_words(output)}". Fix that, or use '
            "--runtime local."
        )
    lines = [line for line in output.splitlines() if line.startswith('{"path"')]
    if not lines:
        raise MachineError(
            f"The image {image} has no python3 on its PATH that is built for glibc, as PyTorch's wheels need. "
            "Give another with --image."
        )
    return lines


def last_words(output: str) -> str:
    return " ".join(" ".join(output.strip().splitlines()[-2:]).split())[-400:] or "nothing"
