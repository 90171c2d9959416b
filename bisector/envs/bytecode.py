"""Bytecode, shared between builds by the content of its source. Neighbouring builds differ in few Python files."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bisector.envs.interpreter import Interpreter
from bisector.model.digest import digest

_UNTOUCHED = 10**9  # every pooled file has this time, so one that was written to since stands out


class BytecodePool:
    """Its files carry their source's hash, which Python checks at every import: a stale one is never run."""

    def __init__(self, root: Path, interpreter: Interpreter) -> None:
        self._folder = root / digest(interpreter.full_version)[:12]
        self._tag = "cpython-" + interpreter.version.replace(".", "")

    def wanted(self, name: str) -> set[str]:
        """The modules that runs of the repro with this name have imported."""
        try:
            return set(self._list(name).read_text(errors="replace").splitlines())
        except FileNotFoundError:
            return set()

    def want(self, name: str, modules: Iterable[str]) -> None:
        new = {module for module in modules if _is_source(module)} - self.wanted(name)
        if new:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._list(name).open("a") as listing:
                listing.write("".join(f"{module}\n" for module in sorted(new)))

    def link(self, site: Path, modules: Iterable[str]) -> list[str]:
        """Give these modules their bytecode. Returns those for which the pool has none."""
        lacking = []
        for module in filter(_is_source, modules):
            folder, _, file = f"{site}/{module}".rpartition("/")
            if _is_untouched(name := f"{folder}/__pycache__/{file[:-3]}.{self._tag}.pyc"):
                continue
            target = Path(name)
            try:
                source = Path(folder, file).read_bytes()
            except OSError:
                continue  # this build has no such module
            pooled = self._folder / f"{hashlib.sha256(source).hexdigest()}.pyc"
            if not _is_untouched(pooled):
                lacking.append(module)
                with suppress(OSError):
                    if target.samefile(pooled):  # both were damaged together
                        target.unlink()
                continue
            target.parent.mkdir(exist_ok=True)
            target.unlink(missing_ok=True)
            with suppress(FileExistsError, FileNotFoundError):  # another process links or prunes it
                link_or_copy(pooled, target)
        return sorted(lacking)

    def take(self, compiled: Path) -> None:
        """Move in what the warm-up script wrote."""
        self._folder.mkdir(parents=True, exist_ok=True)
        for file in compiled.glob("*.pyc"):
            if not file.is_symlink():
                os.utime(file, (_UNTOUCHED, _UNTOUCHED))
                file.replace(self._folder / file.name)

    def _list(self, name: str) -> Path:
        return self._folder / f"{digest(name)}.txt"


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:  # a file system without hard links
        shutil.copy2(source, target)


def _is_source(module: str) -> bool:
    # These names come out of the sandbox.
    return module.endswith(".py") and not module.startswith("/") and ".." not in module and module.isprintable()


def _is_untouched(file: Path | str) -> bool:
    try:
        return os.stat(file).st_mtime == _UNTOUCHED  # noqa: PTH116 (thousands of calls before every run)
    except OSError:
        return False
