"""From the lines that a traced run's processes wrote to its trace."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from bisector.model.observation import Trace
from bisector.runner.launch import Finished


def read_trace(stages: Sequence[Finished], site: Path) -> Trace:
    names: set[str] = set()
    entries = defaultdict(list)
    for what, _, rest in (line.partition(" ") for stage in stages for line in stage.trace):
        if what == "native_names":
            names.update(rest.split())
        elif len(parts := rest.split(" ", 2)) == 3 and parts[1].isdigit():
            entries[what].append((parts[0], parts[2], int(parts[1])))
    called, on_import, imported = (
        tuple(dict.fromkeys((path, line) for _, path, line in sorted(entries[what])))
        for what in ("called", "called_on_import", "imported")
    )
    files = {path for path, _ in imported}
    return Trace(
        called=called,
        called_on_import=on_import,
        imported=frozenset(files),
        native_names=frozenset(names),
        used_packages=frozenset(_used(site, files.union(*(stage.modules for stage in stages)))),
    )


def _used(site: Path, imported: Collection[str]) -> Iterator[str]:
    """A package without Python code holds libraries or data, whose use cannot be seen, so it counts as used."""
    for record in site.glob("*.dist-info/RECORD"):
        rows = [row for row in csv.reader(record.read_text(errors="replace").splitlines()) if len(row) == 3]
        has_code = any(path.endswith(".py") and size != "0" for path, _, size in rows)
        if not has_code or any(path in imported or path.endswith(".pth") for path, _, _ in rows):
            yield canonicalize_name(record.parent.name.partition("-")[0])
