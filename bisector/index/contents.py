"""What a wheel says about itself. It is read as a zip file; none of its code runs."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from bisector.model.digest import digest
from bisector.model.errors import MachineError

_LARGEST_TEXT = 2**22
_IMPORTED = re.compile(r"\.(?:py|so|pyd)$")
_VERSION_FILE = re.compile(r"\w+/_{0,2}version_{0,2}\.py")
_DEFINITION = re.compile(rb"^(?:class|def) (?!get_versions\()", re.MULTILINE)  # versioneer writes that one
NOT_THE_PACKAGE = ("test", "tests", "docs", "examples", "benchmarks", "scripts", "tools")


@dataclass(frozen=True)
class WheelFacts:
    filename: str
    sha256: str
    size: int
    unpacked_size: int
    version: str
    requires: tuple[str, ...]
    git_version: str | None = None  # None where the build does not know
    modules: tuple[str, ...] = ()  # the names under which it is imported, the main one first
    content: str | None = None  # the same for two wheels that differ in nothing but their version


class WheelFiles:
    """An open wheel."""

    def __init__(self, file: Path | IO[bytes], stack: ExitStack) -> None:
        self._file = file
        self._read: dict[str, bytes] = {}
        with self._damage_reported():
            self._archive = stack.enter_context(zipfile.ZipFile(file))
        members = self._archive.infolist()
        self.checksums = {each.filename: (each.CRC, each.file_size) for each in members if not each.is_dir()}

    def get(self, path: str) -> bytes | None:
        if path in self.checksums and path not in self._read:
            with self._damage_reported():
                self._read[path] = self._archive.read(path)
        return self._read.get(path)

    @cached_property
    def info_folder(self) -> str:
        return next(filter(_is_metadata, self.checksums)).partition("/")[0]

    @cached_property
    def urls(self) -> list[tuple[str, str]]:
        """The links in its metadata, each with its label."""
        headers = BytesHeaderParser().parsebytes(self.get(f"{self.info_folder}/METADATA") or b"")
        labelled = (str(line).partition(",") for line in headers.get_all("Project-URL", []))
        return [*((label.strip(), url.strip()) for label, _, url in labelled), ("", str(headers.get("Home-page", "")))]

    @contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise MachineError(f"{self._file} is damaged ({error}). Delete it, and it will be fetched again.") from None


def read_facts(path: Path, filename: str, sha256: str) -> WheelFacts:
    """Raises ValueError with the reason if this is not a valid wheel."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if escaping := [name for name in names if name.startswith("/") or ".." in name.split("/")]:
                raise ValueError(f"it holds a path that leads outside its folder: {escaping[0]!r}")
            metadata = list(filter(_is_metadata, names))
            if not metadata:
                raise ValueError("it has no METADATA")
            version, requires = read_metadata(_text(archive, metadata[0]))
            version_file = _text(archive, "torch/version.py") if "torch/version.py" in names else b""
            modules, content = top_level(names, filename), _content(archive, version, requires)
            unpacked = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(f"it is not a valid zip file ({error})") from None
    return WheelFacts(
        filename,
        sha256,
        path.stat().st_size,
        unpacked,
        version,
        requires,
        recorded_commit(version_file),
        modules,
        content,
    )


def recorded_commit(version_file: bytes) -> str | None:
    commit = re.search(rb"""^git_version\b.*=\s*['"]([0-9a-f]{40})['"]""", version_file, re.MULTILINE)
    return commit[1].decode() if commit else None


def top_level(members: Iterable[str], filename: str = "") -> tuple[str, ...]:
    """The one that is named as the wheel comes first, then the largest."""
    tops = (
        name.partition("/")[0] if "/" in name else name.partition(".")[0] for name in members if _IMPORTED.search(name)
    )
    sizes = Counter(top for top in tops if top.isidentifier())
    own = filename.partition("-")[0].lower()
    return tuple(sorted(sizes, key=lambda top: (top.lower() != own, top in NOT_THE_PACKAGE, -sizes[top], top)))


def is_version_file(member: str, text: bytes) -> bool:
    """Whether it only says which build this is."""
    return (
        _VERSION_FILE.fullmatch(member) is not None
        and len(text) < 2048
        and b"version" in text
        and not _DEFINITION.search(text)
    )


def _content(archive: zipfile.ZipFile, version: str, requires: tuple[str, ...]) -> str:
    checksums: dict[str, object] = {}
    for member in archive.infolist():
        name = member.filename
        if name.count("/") == 1 and (name.endswith("/__init__.py") or _VERSION_FILE.fullmatch(name)):
            text = _text(archive, name)
            checksums[name] = None if is_version_file(name, text) else text.replace(version.encode(), b"")
        elif ".dist-info/" not in name or name.endswith("entry_points.txt"):
            checksums[name.replace(version, "")] = member.CRC, member.file_size
    return digest(checksums, requires)


def read_metadata(text: bytes) -> tuple[str, tuple[str, ...]]:
    """The version and the requirements."""
    headers = BytesHeaderParser().parsebytes(text)
    return str(headers.get("Version", "")), tuple(str(line) for line in headers.get_all("Requires-Dist", []))


def is_intact(path: Path) -> bool:
    """Check every member. This unpacks the whole wheel, so it is for when an install has failed."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError):
        return False


def _is_metadata(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return len(parts) == 2 and parts[0].endswith(".dist-info") and parts[1] == "METADATA"


def _text(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(_LARGEST_TEXT)
