"""The runtime that needs no engine: plain processes, with a clean set of variables."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from bisector.envs.interpreter import DESCRIBE_PYTHON, Interpreter
from bisector.envs.uv import Uv
from bisector.envs.workspace import OWNER_VARIABLE, temporary_root
from bisector.index.names import numbers
from bisector.machine import Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnusableBuildError
from bisector.model.events import Listener, Note
from bisector.runner.runtimes import Confinement, processes

OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# They say where this machine keeps its libraries and which CPU kernels work on it.
_MACHINE_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_HOME", "ROCM_PATH", "OPENBLAS_CORETYPE")


class LocalRuntime:
    name = "local"

    def __init__(self, owner: str, uv: Uv, uv_cache: Path, listener: Listener) -> None:
        self._owner = owner
        self._uv = uv
        self._uv_cache = uv_cache
        self._listener = listener
        self._jobs = itertools.count()
        self._found: dict[str, Interpreter | None] = {}
        self._lock = threading.RLock()
        self._inherited = {name: os.environ[name] for name in _MACHINE_VARIABLES if name in os.environ}

    def platform(self) -> Platform:
        return self.interpreter(OWN_PYTHON).platform

    def has_python(self, version: str) -> bool:
        return self._installed(version) is not None

    def interpreter(self, version: str) -> Interpreter:
        with self._lock:
            return self._installed(version) or self._download(version)

    def execute(
        self, interpreter: Interpreter, argv: list[str], confinement: Confinement, limit: float, cancel: Cancel
    ) -> str:
        mark = f"{self._owner}.{next(self._jobs)}"
        return processes.output_of(argv, self._variables(confinement), mark, limit, cancel)

    def interact(self, interpreter: Interpreter, argv: list[str], confinement: Confinement) -> int:
        return processes.on_this_terminal(argv, self._variables(confinement))

    def remove_leftovers(self, owner: str) -> None:
        """Processes are found by their mark, for all runtimes alike."""

    def close(self) -> None:
        pass

    def _variables(self, confinement: Confinement) -> dict[str, str]:
        return {
            **self._inherited,
            "PATH": _path_without_environments(),
            "TMPDIR": str(temporary_root()),
            **confinement.gpus.variables,
            **confinement.secrets,
            OWNER_VARIABLE: self._owner,
        }

    def _installed(self, version: str) -> Interpreter | None:
        with self._lock:
            if version not in self._found:
                self._found[version] = self._search(version)
            return self._found[version]

    def _search(self, version: str) -> Interpreter | None:
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
        candidates = [
            sys.executable if version == OWN_PYTHON else None,
            *sorted(map(str, pyenv.glob(f"{version}.*/bin/python{version}")), key=numbers, reverse=True),
            shutil.which(f"python{version}"),
        ]
        described = (self._describe(path, version) for path in candidates if path)
        return next(filter(None, described), None) or self._managed(version)

    def _managed(self, version: str) -> Interpreter | None:
        try:
            path = self._uv.run(["python", "find", "--managed-python", version], self._uv_cache, Cancel())
        except UnusableBuildError:
            return None
        return self._describe(path.strip(), version)

    def _download(self, version: str) -> Interpreter:
        reason = "downloads are turned off by UV_PYTHON_DOWNLOADS"
        if os.environ.get("UV_PYTHON_DOWNLOADS") != "never":
            self._listener(Note(f"Python {version} is not installed, so uv downloads it."))
            try:
                self._uv.run(["python", "install", "--no-bin", version], self._uv_cache, Cancel())
                reason = "it does not start"
            except (UnusableBuildError, MachineError) as error:
                reason = str(error)
            if found := self._managed(version):
                self._found[version] = found
                return found
        raise MachineError(
            f"Python {version} is not installed and could not be downloaded ({reason}). Install it so that "
            f"python{version} is on PATH, or use --runtime docker."
        )

    def _describe(self, path: str, version: str) -> Interpreter | None:
        try:
            argv = [path, "-I", "-S", "-c", DESCRIBE_PYTHON]
            said = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=True).stdout
            found = Interpreter.parse(said, f"local {sorted(self._inherited.items())}")
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            return None
        return found if found.version == version and "free-threading" not in found.identity else None


def _path_without_environments() -> str:
    """A program from the caller's own virtual environment would import the caller's own torch."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(folder for folder in folders if not os.access(Path(folder).parent / "pyvenv.cfg", os.F_OK))
