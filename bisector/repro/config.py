"""Load a nightly config."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from bisector.repro.document import read_document
from bisector.repro.keys import CONFIG
from bisector.repro.model import Cell, NightlyConfig
from bisector.repro.sources import YAML_SUFFIXES, anchored, expand, find_shipped, repro_in, suggestion
from bisector.repro.value import Value, quoted


def load_config(path: str | Path) -> NightlyConfig:
    """The repros are found but not loaded, so that a fault in one does not stop the others."""
    path = anchored(str(path), Path.cwd())
    given = CONFIG.read(read_document(path))
    repros = {found for entry in given.pop("repros") for found in _repros(*entry, config=path)}
    matrix = given.pop("matrix", {})
    pairs = itertools.product(matrix.get("variant") or [None], matrix.get("python") or [None])
    cells = tuple(dict.fromkeys(itertools.starmap(Cell, pairs)))
    for key in ("site", "junit"):
        if key in given:
            given[key] = _output(*given[key], base=path.parent, folder=key == "site")
    return NightlyConfig(path=path, repros=tuple(sorted(repros)), cells=cells, **given)


def _repros(written: str, at: Value, *, config: Path) -> list[Path]:
    found = [path for match in expand(written, config.parent) for path in _repros_at(match) if path != config]
    if not found and (shipped := find_shipped(written)):
        return [shipped]
    if not found:
        hint = suggestion(anchored(written, config.parent))
        raise at.fault(f"{quoted(written)} matches no repro. Paths start at {config.parent}.{hint}")
    # A wide glob takes in the scripts of the YAML files too.
    return [path for path in found if path.suffix in YAML_SUFFIXES] or found


def _repros_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif single := repro_in(path):
        yield single
    else:
        yield from (file for suffix in YAML_SUFFIXES for file in path.glob(f"[!.]*{suffix}"))


def _output(written: str, at: Value, *, base: Path, folder: bool) -> Path:
    path = anchored(written, base)
    if path.exists() and path.is_dir() != folder:
        raise at.fault(f"{path} is {'a file. Name a folder' if folder else 'a folder. Name a file'}.")
    return path
