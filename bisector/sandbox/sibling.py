"""Most of torch's 12,000 files are the same from build to build. Those are linked, and uv installs only the rest."""

import csv
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

from bisector.builds.difference import common_files, write_without
from bisector.builds.locks import try_lock
from bisector.builds.wheel_cache import CacheLayout
from bisector.model.errors import UnusableBuildError
from bisector.sandbox.seal import changed_files
from bisector.sandbox.venv import Venv
from bisector.sandbox.workspace import remove_tree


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
