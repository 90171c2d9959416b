"""The layout of an environment's folder. It can be moved, and works wherever its interpreter is."""

import csv
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisector.envs.interpreter import Interpreter

# A plain first line, or the shell trampoline that installers write for long paths.
_SHEBANG = re.compile(rb"\A#!(?:[^\n]*python[^\n]*\n|/bin/sh\n'''exec' [^\n]*\n' '''\n)")


@dataclass(frozen=True)
class Venv:
    root: Path
    interpreter: Interpreter

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def python(self) -> Path:
        return self.bin / "python"

    @cached_property
    def site(self) -> Path:
        return self.root / "lib" / f"python{self.interpreter.version}" / "site-packages"

    def finish(self) -> None:
        """Turn a folder that uv installed into, with whichever Python, into an environment for our interpreter."""
        for library in (self.root / "lib").glob("python*"):
            library.rename(self.site.parent)
        self.site.mkdir(parents=True, exist_ok=True)
        self.bin.mkdir(exist_ok=True)
        for script in self.bin.iterdir():
            _use_python_on_path(script)
        for name in ("python", "python3", f"python{self.interpreter.version}"):
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(self.interpreter.path)
        settings = {
            "home": Path(self.interpreter.path).parent,
            "include-system-site-packages": "false",
            "version": self.interpreter.full_version,
        }
        (self.root / "pyvenv.cfg").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))

    def distributions(self) -> dict[str, str]:
        """Name -> version of what came from an index."""
        folders = (each for each in self.site.glob("*.dist-info") if not (each / "direct_url.json").exists())
        return {name: version for name, _, version in (folder.stem.partition("-") for folder in folders)}


def _use_python_on_path(script: Path) -> None:
    if script.is_symlink() or not script.is_file() or script.stat().st_size > 2**20:
        return
    text, replaced = _SHEBANG.subn(b"#!/usr/bin/env python\n", script.read_bytes())
    if replaced:
        script.unlink()  # it may be a hard link into uv's cache
        script.write_bytes(text)
        script.chmod(0o755)


_SEAL = "seal.json"


def seal(venv: Venv) -> list[str]:
    """Record every installed file. Returns the distributions whose files are not as their wheels say."""
    files: dict[str, tuple[int, int]] = {}
    damaged = set()
    for record in venv.site.glob("*.dist-info/RECORD"):
        with record.open(newline="", errors="replace") as lines:
            rows = [row for row in csv.reader(lines) if len(row) == 3 and _is_watched(row[0])]
        for path, _, size in rows:
            files[path] = _signature(venv.site, path)
            if files[path][0] < 0 or (size.isdecimal() and int(size) != files[path][0]):
                damaged.add(record.parent.name.partition("-")[0])
    files = {path: signature for path, signature in files.items() if signature[0] >= 0}
    (venv.root / _SEAL).write_text(json.dumps(files))
    return sorted(damaged)


def changed_files(venv: Venv) -> list[str]:
    """Paths below site-packages."""
    try:
        files = json.loads((venv.root / _SEAL).read_text())
    except (OSError, ValueError):
        return [_SEAL]
    changed = [path for path, signature in files.items() if tuple(signature) != _signature(venv.site, path)]
    return changed if (venv.root / "pyvenv.cfg").exists() and venv.python.is_symlink() else [*changed, _SEAL]


def _is_watched(path: str) -> bool:
    # Headers are most of torch's files, and only matter to a compiler, which names a bad one itself.
    return not path.startswith(("../", "torch/include/")) and not path.endswith(".pyc")


def _signature(site: Path, path: str) -> tuple[int, int]:
    try:
        stat = os.stat(f"{site}/{path}")  # noqa: PTH116 (thousands of calls before every run)
    except OSError:
        return -1, -1
    return stat.st_size, stat.st_mtime_ns
