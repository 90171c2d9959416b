"""The user's files: found by path, glob or shipped name, and read however an editor saved them."""

import codecs
import difflib
import glob
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from bisector.model.errors import UsageError
from bisector.model.units import format_size
from bisector.repro.listing import is_generated, own_files
from bisector.repro.values import quoted

MAX_BYTES = 64 * 2**20
MAX_FILES = 5000
MAX_PROJECT_BYTES = 512 * 2**20
MAX_PROJECT_FILES = 50_000
_LEFT_OUT = frozenset({"__pycache__", ".git"})
YAML_SUFFIXES = (".yaml", ".yml")
_PACKAGE = Path(__file__).resolve().parents[1]


def shipped_repros() -> dict[str, Path]:
    """The repros that come with the program, by name: "parameter_state", "library/x"."""
    folder = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent / "repros"
    paths = sorted(folder.rglob("*.yaml"))
    return {_shipped_name(path.relative_to(folder).as_posix()): path for path in paths}


def _shipped_name(written: str) -> str:
    return written.removeprefix("./").removeprefix("repros/").removesuffix(".yaml").removesuffix("/repro")


def find_shipped(written: str) -> Path | None:
    shipped, name = shipped_repros(), _shipped_name(written)
    namesakes = [path for key, path in shipped.items() if key.rpartition("/")[2] == name]
    return shipped.get(name) or (namesakes[0] if len(namesakes) == 1 else None)


def find_repro(source: str | Path) -> Path:
    """The absolute path of the YAML file or script that `source` names."""
    path = anchored(str(source), Path.cwd())
    if exists(path) and not path.is_dir():
        return path
    if found := repro_in(path) or find_shipped(str(source)):
        return found
    if exists(path):
        raise UsageError(f"The folder {path} holds no repro.yaml. Name a file, or write one with `bisect init`.")
    shipped = list(shipped_repros())
    hint = suggestion(path, _shipped_name(str(source)), shipped)
    names = f", or a shipped repro: {', '.join(shipped)}" if shipped else ""
    raise UsageError(f"{source}: no such file.{hint} Name a YAML file or a Python script{names}.")


def repro_in(folder: Path) -> Path | None:
    return next((path for suffix in YAML_SUFFIXES if exists(path := folder / f"repro{suffix}")), None)


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this is also false for a name that is too long or out of reach."""
    return os.path.exists(path)  # noqa: PTH110


def anchored(written: str, base: Path) -> Path:
    """An absolute path. Backslashes count as slashes, unless a file really has them in its name."""
    if not exists(base / written):
        written = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (Path's raises for an unknown user)
    path = base / written
    # A link keeps its own name, but ".." means what it means to the system.
    return Path(os.path.realpath(path)) if path.name == ".." else Path(os.path.realpath(path.parent)) / path.name


def expand(written: str, base: Path) -> list[Path]:
    """The existing paths that a name or a glob stands for. A real name wins, brackets and all."""
    path = anchored(written, base)
    if exists(path):
        return [path]
    pattern = str(path) if written.startswith("~") else written.replace("\\", "/")
    return sorted(anchored(match, base) for match in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207


def suggestion(path: Path, name: str = "", other_names: list[str] | None = None) -> str:
    """A sentence that offers the nearest name in the folder of a missing file, or nothing."""
    try:
        neighbours = [entry.name for entry in path.parent.iterdir() if entry.name != path.name]
    except OSError:
        neighbours = []
    close = difflib.get_close_matches(path.name, neighbours, n=1, cutoff=0.7)
    close = close or difflib.get_close_matches(name, other_names or [], n=1, cutoff=0.7)
    return f" Did you mean {quoted(close[0])}?" if close else ""


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {format_size(limit)}. Is it the right file?")
    return decode(data)


def decode(data: bytes) -> str:
    """The text, with plain newlines and no byte order mark or DOS end mark."""
    data = data.removeprefix(codecs.BOM_UTF8)
    text = data.decode(encoding_of(data, "utf_8", "cp1252"), errors="replace")
    return re.sub(r"\r\r?\n?", lambda end: "\n\n" if end[0] == "\r\r" else "\n", text).lstrip("\ufeff").rstrip("\x1a\0")


def encoding_of(data: bytes, *narrow: str) -> str:
    """UTF-16, UTF-32, or one of `narrow`. With a free choice, short or coloured UTF-8 is taken for Chinese UTF-16."""
    wide = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    sample, choices = (data[: min(len(data) // 4 * 4, 4096)], wide) if _is_wide(data) else (data, list(narrow))
    matches = from_bytes(sample, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False)
    names = [name for match in matches for name in match.could_be_from_charset] or choices
    return "utf_8" if "utf_8" in names else names[0]  # valid UTF-8 is no accident, however odd it looks


def _is_wide(data: bytes) -> bool:
    return data.strip(b"\0").count(0) * 10 > len(data)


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
            raise ValueError(f"{path} cannot be read: {error.strerror}. Mend it, or leave it out.") from None
        if status.st_mode & 0o111:
            self.executables.add(name)
        # Python cannot run UTF-16, which is what PowerShell writes.
        return decode(content).encode() if path.suffix == ".py" and _is_wide(content) else content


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
            raise ValueError(f"{path} cannot be listed: {error.strerror}. Mend it, or leave it out.") from None
        for entry in entries:
            if entry.name not in _LEFT_OUT and not exists(entry / "pyvenv.cfg"):
                yield from _walk(entry, (*above, real))
