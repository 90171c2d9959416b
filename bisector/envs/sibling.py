"""Most of torch's 12,000 files are the same from build to build. Those are linked, and uv installs only the rest."""

import copy
import csv
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from bisector.envs.venv import Venv, changed_files
from bisector.envs.workspace import remove_tree
from bisector.index.wheel_cache import CacheLayout
from bisector.model.errors import UnusableBuildError
from bisector.store.locks import try_lock


def install_beside_sibling(
    layout: CacheLayout, wheel: Path, draft: Venv, scratch: Path, install: Callable[[Path], object]
) -> bool:
    """False, with nothing left in `draft`, where no installed build can lend its files."""
    sibling = _nearest(layout, wheel, draft)
    if sibling is None:
        return False
    its_wheel, venv = sibling
    # This is only a short cut: whatever is wrong, the plain install finds it again and explains it.
    with (
        try_lock(layout.lock_file(its_wheel.parent.name), shared=True) as is_kept,
        suppress(OSError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error, UnusableBuildError),
    ):
        shared = common_files(wheel, its_wheel) if is_kept else []
        if shared:
            write_without(wheel, {row[0] for row in shared}, scratch / wheel.name)
            install(scratch / wheel.name)
            (record,) = draft.root.glob("lib/*/site-packages/torch-*.dist-info/RECORD")
            _link(shared, venv.site, record)
            if not changed_files(venv):
                return True
    remove_tree(draft.root)
    return False


def _nearest(layout: CacheLayout, wheel: Path, draft: Venv) -> tuple[Path, Venv] | None:
    siblings = [
        (its_wheel, venv)
        for its_wheel in layout.builds.glob("*/torch-*.whl")
        for root in its_wheel.parent.glob("envs/*")
        if (venv := Venv(root, draft.interpreter)).site.is_dir()
    ]
    likeness = {each: SequenceMatcher(None, each[0].name, wheel.name).ratio() for each in siblings}
    return max(siblings, key=likeness.__getitem__, default=None)


def _link(rows: list[list[str]], source: Path, record: Path) -> None:
    site = record.parent.parent
    for folder in {row[0].rpartition("/")[0] for row in rows}:
        (site / folder).mkdir(parents=True, exist_ok=True)
    for name, _, size in rows:
        os.link(f"{source}/{name}", f"{site}/{name}")
        if os.stat(f"{site}/{name}").st_size != int(size):  # noqa: PTH116 (thousands of calls)
            raise ValueError(f"{name} has changed")
    # uv drops from RECORD what the wheel did not hold, and the seal goes by RECORD.
    with record.open(newline="") as lines:
        listed = {row[0]: row for row in csv.reader(lines) if row}
    record.unlink()
    with record.open("w", newline="") as lines:
        csv.writer(lines, lineterminator="\n").writerows((listed | {row[0]: row for row in rows}).values())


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
