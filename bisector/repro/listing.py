"""The files of a folder that are its owner's work: not what git ignores, and no environment, cache or report."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_CACHES = frozenset({"__pycache__", ".git", "node_modules", ".ipynb_checkpoints", ".tox", ".nox"})
_MARKS_OF_GENERATED = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "bisect.sqlite")


def is_generated(folder: Path) -> bool:
    """An environment, a cache, or a home or report of this program."""

    def holds(name: str) -> bool:
        return os.path.lexists(folder / name)

    return any(map(holds, _MARKS_OF_GENERATED)) or all(map(holds, ("result.json", "report.md", "report.html")))


def own_files(root: Path) -> list[str]:
    """By path below `root`. A link is listed as itself. The .gitignore files count outside a repository too."""

    @cache
    def is_left_out(folder: PurePosixPath) -> bool:
        if not folder.name:
            return False
        return is_left_out(folder.parent) or folder.name in _CACHES or is_generated(root / folder)

    return sorted({name for name in _not_ignored(root) if not is_left_out(PurePosixPath(name).parent)})


def _not_ignored(root: Path) -> Iterator[str]:
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    # It prints nothing outside a repository, and in a folder that the repository ignores as a whole.
    if not (listed := _git(root, *listing)):
        with tempfile.TemporaryDirectory() as empty:
            _git(root, "init", "--bare", "--template=", empty)
            listed = _git(root, f"--git-dir={empty}", "--work-tree=.", *listing)
    for name in (each.rstrip("/") for each in os.fsdecode(listed).split("\0") if each not in ("", "./")):
        path = root / name
        if path.is_dir() and not path.is_symlink():  # a submodule, or another repository
            yield from (f"{name}/{inner}" for inner in _not_ignored(path))
        elif os.path.lexists(path):  # git still lists a tracked file that was deleted
            yield name


def _git(folder: Path, *arguments: str) -> bytes:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    argv = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        return subprocess.run(argv, cwd=folder, env=variables, capture_output=True, check=False).stdout
    except FileNotFoundError:
        raise ValueError(f"git is needed to tell which files of {folder} to take. Install it.") from None
