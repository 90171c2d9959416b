"""The files that a repro brings along, read into memory within fixed limits."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from bisector.model.units import format_size
from bisector.repro.encoding import decode, is_wide
from bisector.repro.files import anchored, exists, expand, suggestion
from bisector.repro.listing import is_generated, own_files
from bisector.repro.values import quoted

MAX_BYTES = 64 * 2**20
MAX_FILES = 5000
MAX_PROJECT_BYTES = 512 * 2**20
MAX_PROJECT_FILES = 50_000
_LEFT_OUT = frozenset({"__pycache__", ".git"})


class Bundle:
    """The files of a repro, read into memory under names that stay inside one folder."""

    def __init__(self, base: Path, *, confined: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.executables: set[str] = set()
        self.extra_files: set[str] = set()  # those that are copied into the working folder too
        self.named_files: set[str] = set()  # those of them that were not merely in a folder
        self._limits = MAX_BYTES, MAX_FILES
        self._origins: dict[str, Path | None] = {}
        self._base = base
        self._roots = [base]  # a file keeps its path below the first of these that holds it
        self._confined = confined
        self._size = 0

    def add_script(self, written: str) -> str:
        path = anchored(written, self._base)
        if not exists(path):
            hint = " Put its arguments under `args`." if ".py " in written else suggestion(path)
            raise ValueError(f"{quoted(written)} does not exist. Paths start at {self._base}.{hint}")
        if path.is_dir() or path.suffix in (".sh", ".ipynb"):
            raise ValueError(
                f"{quoted(written)} is not a Python file. Run it with `command`, and list it under `files`."
            )
        self._roots.append(path.parent)
        return self._add(self._name(path), path)

    def add_code(self, code: str, name: str) -> str:
        self._origins[name] = None
        self.files[name] = code.rstrip("\n").encode() + b"\n"
        return name

    def add_entry(self, written: str) -> None:
        """Add a file, a folder or what a glob matches."""
        tops = [top for top in expand(written, self._base) if not _LEFT_OUT.intersection(Path(self._name(top)).parts)]
        names = [
            self._add((Path(self._name(top)) / path.relative_to(top)).as_posix(), path)
            for top in tops
            for path in self._files_of(top)
        ]
        if not names:
            hint = suggestion(anchored(written, self._base))
            raise ValueError(f"{quoted(written)} matches no file. Paths start at {self._base}.{hint}")
        self.extra_files.update(names)
        if exists(anchored(written, self._base)):
            self.named_files.update(self._name(top) for top in tops if top.is_file())

    def add_project(self, root: Path, named: Iterable[Path], without: Path) -> list[str]:
        """What git does not ignore, and what the command names. Returns the names that are too large to take."""
        self._roots.insert(0, root)
        self._limits = MAX_PROJECT_BYTES, MAX_PROJECT_FILES
        left_out, named = [], list(named)
        for top in dict.fromkeys([*(root / name for name in own_files(root)), *named]):
            if top == without or not exists(top) or (top.is_dir() and is_generated(top)):
                continue
            paths = _if_small(_walk(top, ()), self._limits[0] if top in named and top.is_file() else MAX_BYTES)
            if paths is None:
                left_out.append(self._name(top))
            self.extra_files.update(self._add(self._name(path), path) for path in paths or ())
        return [
            name for name in left_out if not any(each.startswith(f"{name}/") or each == name for each in self.files)
        ]

    def _files_of(self, top: Path) -> Iterator[Path]:
        """The repro's own folder is a working copy, in which much is not part of the repro."""
        for path in [top / name for name in own_files(top)] if self._base.is_relative_to(top) else [top]:
            yield from _walk(path, () if path == top else (top.resolve(),))

    def _name(self, path: Path) -> str:
        root = next((root for root in self._roots if path.is_relative_to(root)), path.parent)
        return path.relative_to(root).as_posix()

    def _add(self, name: str, path: Path) -> str:
        real = Path(os.path.realpath(path))
        if self._confined and not real.is_relative_to(self._base):
            raise ValueError(f"{path} lies outside the folder of this untrusted repro. Copy it into {self._base}.")
        if self._origins.setdefault(name, real) != real:
            raise ValueError(f"two files would both be called {quoted(name)} beside the script. Rename one.")
        if name not in self.files:
            self.files[name] = self._read(name, path)
        return name

    def _read(self, name: str, path: Path) -> bytes:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ValueError(f"{path} is not a regular file. Leave it out.")
            self._size += status.st_size
            if self._size > self._limits[0] or len(self.files) >= self._limits[1]:
                limit = f"{format_size(self._limits[0])} or {self._limits[1]} files"
                raise ValueError(f"with {path}, the repro passes the limit of {limit}. Put data under `mounts`.")
            content = path.read_bytes()
        except OSError as error:
            raise ValueError(f"{path} cannot be read: {error.strerror}. Fix that, or leave it out.") from None
        if status.st_mode & 0o111:
            self.executables.add(name)
        # Python cannot run UTF-16, which is what PowerShell writes.
        return decode(content).encode() if path.suffix == ".py" and is_wide(content) else content


def _if_small(paths: Iterable[Path], limit: int) -> list[Path] | None:
    kept = []
    for path in filter(Path.is_file, paths):
        kept.append(path)
        limit -= path.stat().st_size
        if limit < 0 or len(kept) > MAX_FILES:
            return None
    return kept


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link back to a folder above would never end
        try:
            entries = sorted(path.iterdir())
        except OSError as error:
            raise ValueError(f"{path} cannot be listed: {error.strerror}. Fix that, or leave it out.") from None
        for entry in entries:
            if entry.name not in _LEFT_OUT and not exists(entry / "pyvenv.cfg"):
                yield from _walk(entry, (*above, real))
