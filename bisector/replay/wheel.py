"""The real wheel, and the nightlies that are laid out from its pieces."""

import base64
import csv
import hashlib
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZipInfo

from packaging.utils import parse_wheel_filename

from bisector.model.errors import UsageError
from bisector.projects.torch.layout import VERSION_FILE
from bisector.replay import changes

# Beyond these a zip file needs its 64-bit extension. Both leave room for what the replay adds.
MOST_BYTES = 2**32 - 2**26
MOST_MEMBERS = 65_000

_CHUNK = 2**20
_ZIP_VERSION = 20
_MADE_ON_UNIX = 3 << 8 | _ZIP_VERSION
_UTF8_NAMES = 0x800
_JANUARY_1980 = 1 << 5 | 1
_PLAIN_FILE = 0o100644 << 16


class Member(NamedTuple):
    name: str
    method: int
    crc: int
    size: int
    attributes: int
    data: bytes | range  # compressed: new bytes, or positions in the source file

    @classmethod
    def new(cls, name: str, content: bytes) -> "Member":
        packed = zlib.compress(content, level=1, wbits=-zlib.MAX_WBITS)
        return cls(name, ZIP_DEFLATED, zlib.crc32(content), len(content), _PLAIN_FILE, packed)

    @classmethod
    def found_in(cls, source: IO[bytes], info: ZipInfo) -> "Member":
        source.seek(info.header_offset + 26)  # the local header ends with the lengths of its name and its extras
        start = info.header_offset + 30 + sum(struct.unpack("<2H", source.read(4)))
        data = range(start, start + info.compress_size)
        return cls(info.filename, info.compress_type, info.CRC, info.file_size, info.external_attr, data)


@dataclass(frozen=True)
class Archive:
    """A zip file made of pieces of another. zipfile can only copy a member by compressing it again."""

    source: Path
    pieces: tuple[bytes | range, ...]
    size: int

    @classmethod
    def of(cls, source: Path, members: Iterable[Member]) -> "Archive":
        pieces: list[bytes | range] = []
        entries = []
        offset = 0
        for member in members:
            name = member.name.encode()
            sizes = (len(member.data), member.size, len(name), 0)
            shared = struct.pack(
                "<5H3L2H", _ZIP_VERSION, _UTF8_NAMES, member.method, 0, _JANUARY_1980, member.crc, *sizes
            )
            header = b"PK\3\4" + shared + name
            place = struct.pack("<3H2L", 0, 0, 0, member.attributes, offset)
            entries.append(b"PK\1\2" + struct.pack("<H", _MADE_ON_UNIX) + shared + place + name)
            pieces += (header, member.data)
            offset += len(header) + len(member.data)
        directory = b"".join(entries)
        end = b"PK\5\6" + struct.pack("<4H2LH", 0, 0, len(entries), len(entries), len(directory), offset, 0)
        return cls(source, (*pieces, directory, end), offset + len(directory) + len(end))

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The bytes from `start` up to `stop`, about a megabyte at a time."""
        pending = bytearray()
        for part in self._parts(start, self.size if stop is None else stop):
            pending += part
            if len(pending) >= _CHUNK:
                yield bytes(pending)
                pending.clear()
        if pending:
            yield bytes(pending)

    def write(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.writelines(self.chunks())
        partial.replace(path)

    def _parts(self, start: int, stop: int) -> Iterator[bytes]:
        position = 0
        with self.source.open("rb") as source:
            for piece in self.pieces:
                wanted = piece[max(start - position, 0) : max(stop - position, 0)]
                position += len(piece)
                if isinstance(wanted, bytes):
                    yield wanted
                    continue
                for offset in wanted[::_CHUNK]:
                    source.seek(offset)
                    yield source.read(min(_CHUNK, wanted.stop - offset))


KNOWN_TO_FIT = "2.13.0"
_GENERATED = (VERSION_FILE, "torch/testing/_internal/generated/annotated_fn_args.py")
# A nightly's triton comes from the nightly index alone, and the replay's has none.
_TRITON = re.compile(r"^Requires-Dist: (pytorch[-_])?triton\b.*\n", re.MULTILINE | re.IGNORECASE)

Digest = tuple[str, str]  # the hash and size columns of RECORD


@dataclass(frozen=True)
class SourceWheel:
    path: Path
    stem: str  # "torch-2.13.0+cpu", which begins the names of its dist-info and data folders
    members: dict[str, Member]
    digests: dict[str, Digest]
    python: dict[str, str]  # what a repository would hold of torch/
    version_file: str
    metadata_file: str

    @classmethod
    def read(cls, path: Path) -> "SourceWheel":
        try:
            if parse_wheel_filename(path.name)[0] != "torch":
                raise ValueError("it holds another package")
            with path.open("rb") as file, zipfile.ZipFile(file) as zipped:
                members = {info.filename: Member.found_in(file, info) for info in zipped.infolist()}
                wheel = cls._parse(path, zipped, members)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise _refusal(path, f"it cannot be read as a wheel of torch ({error})") from None
        if path.stat().st_size > MOST_BYTES or len(members) > MOST_MEMBERS:
            raise _refusal(path, "it is too large")
        if unfit := changes.unfit_file(wheel.python):
            raise _refusal(path, f"its {unfit} lacks the line that is edited to put the bug back")
        return wheel

    @classmethod
    def _parse(cls, path: Path, zipped: zipfile.ZipFile, members: dict[str, Member]) -> "SourceWheel":
        def text(name: str) -> str:
            return zipped.read(name).decode(errors="surrogateescape")

        stems = [match[1] for name in members if (match := re.fullmatch(r"([^/]+)\.dist-info/METADATA", name))]
        if len(stems) != 1:
            raise ValueError("it needs exactly one dist-info folder")
        record = f"{stems[0]}.dist-info/RECORD"
        listed = {row[0]: (row[1], row[2]) for row in csv.reader(text(record).splitlines()) if row[2:] and row[1]}
        files = {name: member for name, member in members.items() if name != record and not name.endswith("/")}
        sources = [name for name in files if re.fullmatch(r"torch/.*\.py", name) and name not in _GENERATED]
        return cls(
            path=path,
            stem=stems[0],
            members=files,
            digests={name: listed.get(name) or _digest(zipped.read(name)) for name in files},
            python={name: text(name) for name in sources},
            version_file=text(VERSION_FILE),
            metadata_file=text(f"{stems[0]}.dist-info/METADATA"),
        )

    def filename(self, version: str) -> str:
        return f"torch-{version}-{self.path.name.split('-', 2)[2]}"

    def metadata(self, version: str) -> str:
        return re.sub(r"(?m)^Version: .*", f"Version: {version}", _TRITON.sub("", self.metadata_file), count=1)

    def remake(self, version: str, git_version: str, files: Mapping[str, str | None]) -> Archive:
        """This wheel under another version, with `files` replaced, added or (for None) left out."""
        stamped = _assign(_assign(self.version_file, "__version__", version), "git_version", git_version)
        texts = {**files, VERSION_FILE: stamped, f"{self.stem}.dist-info/METADATA": self.metadata(version)}
        entries = {name: (member, self.digests[name]) for name, member in self.members.items() if name not in texts}
        for name, text in texts.items():
            if text is not None:
                content = text.encode(errors="surrogateescape")
                entries[name] = Member.new(name, content), _digest(content)
        for name in [name for name in entries if name.startswith(f"{self.stem}.")]:
            member, digest = entries.pop(name)
            renamed = f"torch-{version}{name.removeprefix(self.stem)}"
            entries[renamed] = member._replace(name=renamed), digest
        record = _record(f"torch-{version}.dist-info/RECORD", {name: entry[1] for name, entry in entries.items()})
        return Archive.of(self.path, [*(member for member, _ in entries.values()), record])


def _assign(source: str, variable: str, value: str) -> str:
    line = f"{variable} = '{value}'"
    changed, count = re.subn(rf"(?m)^{variable}\b.*", line, source)
    return changed if count else f"{source}\n{line}\n"


def _digest(content: bytes) -> Digest:
    encoded = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"sha256={encoded.decode()}", str(len(content))


def _record(name: str, digests: Mapping[str, Digest]) -> Member:
    table = io.StringIO()
    rows = [(path, *digest) for path, digest in digests.items()]
    csv.writer(table, lineterminator="\n").writerows([*rows, (name, "", "")])
    return Member.new(name, table.getvalue().encode())


def _refusal(path: Path, reason: str) -> UsageError:
    return UsageError(
        f"No replay can be made of {path}: {reason}. "
        f"Give --wheel the CPU wheel of torch {KNOWN_TO_FIT}, or leave it out to have that one downloaded."
    )
