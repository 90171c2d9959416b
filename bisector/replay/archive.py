"""A zip file laid out from pieces of another. zipfile can only copy a member by compressing it again."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZipInfo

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
