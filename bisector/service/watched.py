"""Which repros a config watches, what each is called, and what counts as an edit of it."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from bisector.model.build import BuildSpec
from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.repro import Cell, NightlyConfig, Repro, load_repro, shipped_repros
from bisector.runner.inputs import repro_digest
from bisector.service.state import WatchedRepro


def load_watched(config: NightlyConfig) -> list[WatchedRepro]:
    """A config's repros, once for each cell of its matrix."""
    repros = {path: _load(path) for path in config.repros}
    shipped = {path: f"shipped:{name}" for name, path in shipped_repros().items()}
    places = {path: shipped.get(path) or Path(os.path.relpath(path, config.path.parent)).as_posix() for path in repros}
    names = {path: _name(path, repro, config) for path, repro in repros.items()}
    uses = Counter(names.values())
    watched = []
    for path, repro in repros.items():
        name = names[path] if uses[names[path]] == 1 else f"{names[path]} ({places[path].removeprefix('shipped:')})"
        watched += [_on_cell(places[path], name, repro, cell) for cell in config.cells if _can_run(repro, cell)]
    if not watched:
        raise UsageError(f"{config.path}: every repro needs CUDA, and the matrix has no CUDA variant. Add one.")
    return watched


def _load(path: Path) -> Repro | UsageError:
    try:
        return load_repro(path)
    except UsageError as error:
        return error


def _name(path: Path, repro: Repro | UsageError, config: NightlyConfig) -> str:
    """A repro.yaml goes by its folder's name, unless that is the checkout's."""
    name = repro.name if isinstance(repro, Repro) else path.stem
    return path.parent.name if name == path.stem == "repro" and path.parent != config.path.parent else name


def _can_run(repro: Repro | UsageError, cell: Cell) -> bool:
    return not (isinstance(repro, Repro) and repro.device == "cuda" and cell.variant in ("cpu", "xpu"))


def _on_cell(place: str, name: str, repro: Repro | UsageError, cell: Cell) -> WatchedRepro:
    label = ", ".join(filter(None, (cell.variant, cell.python)))
    suffix = f" [{label}]" if label else ""
    if isinstance(repro, UsageError):
        return WatchedRepro(place + suffix, name + suffix, repro)
    variant, python = cell.variant or repro.variant, cell.python or repro.python
    good = repro.good.date if repro.good and repro.compare else None
    repro = replace(repro, name=name, good=None, bad=BuildSpec(), variant=variant, python=python)
    judged_by = (repro.device, variant, python, repro.expect, repro.metric, repro.flaky)
    # Only for another package, so that the digests which the first release stored stay valid.
    searched = (repro.package, str(repro.torch)) if repro.package != "torch" else ()
    compared = (repro.rtol, repro.atol, str(good)) if repro.compare else ()
    version = digest(repro_digest(_portable(repro)), *judged_by, *searched, *compared)
    return WatchedRepro(place + suffix, name + suffix, repro, version, good)


def _portable(repro: Repro) -> Repro:
    """A mount's absolute paths change when the checkout moves, which is no edit."""
    mounts = (replace(each, source=Path(each.source.name), target=Path(each.target).name) for each in repro.mounts)
    return replace(repro, mounts=tuple(mounts))
