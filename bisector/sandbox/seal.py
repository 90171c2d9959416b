"""Notice when a cached environment has changed. A damaged file must never be taken for a build's failure."""

import csv
import json
import os
from pathlib import Path

from bisector.sandbox.venv import Venv

_SEAL = "seal.json"


def seal(venv: Venv) -> list[str]:
    """Record every installed file. Returns the distributions whose files are not as their wheels say."""
    files: dict[str, tuple[int, int]] = {}
    damaged = set()
    for record in venv.site.glob("*.dist-info/RECORD"):
        with record.open(newline="", errors="replace") as lines:
            rows = [row for row in csv.reader(lines) if len(row) == 3 and _is_watched(row[0])]
        for path, _, size in rows:
            files[path] = _signature(venv.site, path)
            if files[path][0] < 0 or (size.isdecimal() and int(size) != files[path][0]):
                damaged.add(record.parent.name.partition("-")[0])
    files = {path: signature for path, signature in files.items() if signature[0] >= 0}
    (venv.root / _SEAL).write_text(json.dumps(files))
    return sorted(damaged)


def changed_files(venv: Venv) -> list[str]:
    """Paths below site-packages."""
    try:
        files = json.loads((venv.root / _SEAL).read_text())
    except (OSError, ValueError):
        return [_SEAL]
    changed = [path for path, signature in files.items() if tuple(signature) != _signature(venv.site, path)]
    return changed if (venv.root / "pyvenv.cfg").exists() and venv.python.is_symlink() else [*changed, _SEAL]


def _is_watched(path: str) -> bool:
    # Headers are most of torch's files, and only matter to a compiler, which names a bad one itself.
    return not path.startswith(("../", "torch/include/")) and not path.endswith(".pyc")


def _signature(site: Path, path: str) -> tuple[int, int]:
    try:
        stat = os.stat(f"{site}/{path}")  # noqa: PTH116 (thousands of calls before every run)
    except OSError:
        return -1, -1
    return stat.st_size, stat.st_mtime_ns
