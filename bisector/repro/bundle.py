"""The files of a repro, read into memory under names that stay inside one folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from bisector.model.units import format_size
from bisector.repro.sources import anchored, exists, expand, suggestion
from bisector.repro.text import decode, wide_encoding
from bisector.repro.value import Value, quoted

MAX_BYTES = 64 * 2**20
MAX_FILES = 5000
_LEFT_OUT = frozenset({"__pycache__", ".git"})


class Bundle:
    def __init__(self, base: Path, *, confined: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.executables: set[str] = set()
        self._origins: dict[str, Path | None] = {}
        self._base = base
        self._roots = [base]  # a file keeps its path below the first of these that holds it
        self._confined = confined
        self._size = 0

    def add_script(self, written: str, at: Value) -> str:
        path = anchored(written, self._base)
        if not exists(path):
            hint = " Put its arguments under `args`." if ".py " in written else suggestion(path)
            raise at.fault(f"{quoted(written)} does not exist. Paths start at {self._base}.{hint}")
        if path.is_dir() or path.suffix in (".sh", ".ipynb"):
            raise at.fault(f"{quoted(written)} is not a Python file. Run it with `command`, and list it under `files`.")
        self._roots.append(path.parent)
        return self._add(self._name(path), path, at)

    def add_code(self, code: str, name: str) -> str:
        self._origins[name] = None
        self.files[name] = code.rstrip("\n").encode() + b"\n"
        return name

    def add_entry(self, written: str, at: Value) -> list[str]:
        """Add a file, a folder or what a glob matches."""
        names = [
            self._add((Path(self._name(top)) / path.relative_to(top)).as_posix(), path, at)
            for top in expand(written, self._base)
            if not _LEFT_OUT.intersection(Path(self._name(top)).parts)
            for path in _walk(top, at, ())
        ]
        if not names:
            hint = suggestion(anchored(written, self._base))
            raise at.fault(f"{quoted(written)} matches no file. Paths start at {self._base}.{hint}")
        return names

    def _name(self, path: Path) -> str:
        root = next((root for root in self._roots if path.is_relative_to(root)), path.parent)
        return path.relative_to(root).as_posix()

    def _add(self, name: str, path: Path, at: Value) -> str:
        real = Path(os.path.realpath(path))
        if self._confined and not real.is_relative_to(self._base):
            raise at.fault(f"{path} lies outside the folder of this untrusted repro. Copy it into {self._base}.")
        if self._origins.setdefault(name, real) != real:
            raise at.fault(f"two files would both be called {quoted(name)} beside the script. Rename one.")
        if name not in self.files:
            self.files[name] = self._read(name, path, at)
        return name

    def _read(self, name: str, path: Path, at: Value) -> bytes:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise at.fault(f"{path} is not a regular file. Leave it out.")
            self._size += status.st_size
            if self._size > MAX_BYTES or len(self.files) >= MAX_FILES:
                limit = f"{format_size(MAX_BYTES)} or {MAX_FILES} files"
                raise at.fault(f"with {path}, the repro passes the limit of {limit}. Put data under `mounts`.")
            content = path.read_bytes()
        except OSError as error:
            raise at.fault(f"{path} cannot be read: {error.strerror}. Mend it, or leave it out.") from None
        if status.st_mode & 0o111:
            self.executables.add(name)
        # Python cannot run UTF-16, which is what PowerShell writes.
        return decode(content).encode() if path.suffix == ".py" and wide_encoding(content) else content


def _walk(path: Path, at: Value, above: tuple[Path, ...]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # a link back to a folder above would never end
        try:
            entries = sorted(path.iterdir())
        except OSError as error:
            raise at.fault(f"{path} cannot be listed: {error.strerror}. Mend it, or leave it out.") from None
        for entry in entries:
            if entry.name not in _LEFT_OUT:
                yield from _walk(entry, at, (*above, real))
