"""What two wheels have in common, and a wheel of the rest."""

import copy
import csv
import io
import zipfile
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

_CHUNK = 2**22


def common_files(wheel: Path, other: Path) -> list[list[str]]:
    """The RECORD rows of the files that are the same in both, by SHA-256, CRC, size and mode."""
    theirs, ours = (_identities(each, each.stat().st_mtime_ns) for each in (other, wheel))
    return [list(identity[0]) for name, identity in ours.items() if theirs.get(name) == identity]


def write_without(wheel: Path, left_out: Collection[str], target: Path) -> None:
    """Members are copied as they are, still compressed."""
    with wheel.open("rb") as source, zipfile.ZipFile(source) as archive, target.open("wb") as out:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        offsets = [*(member.header_offset for member in members), archive.start_dir]
        kept = []
        for member, (start, end) in zip(members, pairwise(offsets), strict=True):
            if member.filename in left_out:
                continue
            kept.append(copy.copy(member))
            kept[-1].header_offset = out.tell()
            source.seek(start)
            for position in range(start, end, _CHUNK):
                out.write(source.read(min(_CHUNK, end - position)))
        with zipfile.ZipFile(out, "w") as directory:
            directory.filelist.extend(kept)


@lru_cache(maxsize=4)  # a build that was just installed soon lends its files to the next
def _identities(wheel: Path, _modified: int) -> dict[str, tuple[tuple[str, ...], int, int, int]]:
    """Of the files that are installed as they are, below site-packages."""
    with zipfile.ZipFile(wheel) as archive:
        records = [name for name in archive.namelist() if name.endswith(".dist-info/RECORD") and name.count("/") == 1]
        text = archive.read(records[0]).decode(errors="replace") if records else ""
        rows = {row[0]: tuple(row) for row in csv.reader(io.StringIO(text)) if len(row) == 3 and row[1]}
        return {
            member.filename: (rows[member.filename], member.CRC, member.file_size, member.external_attr)
            for member in archive.infolist()
            if member.filename in rows and not member.filename.partition("/")[0].endswith((".dist-info", ".data"))
        }
