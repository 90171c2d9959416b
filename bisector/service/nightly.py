"""One nightly check, from the config to the posts and the dashboard."""

import datetime as dt
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bisector.github import GitHub
from bisector.model.build import BuildSpec
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings
from bisector.report.formats import write_atomically
from bisector.repro import Cell, NightlyConfig, Repro, load_repro, shipped_repros
from bisector.runner.inputs import repro_digest
from bisector.runner.resources import open_resources
from bisector.service.check import Checker
from bisector.service.dashboard import build_site, site_folder
from bisector.service.issues import assign_markers
from bisector.service.posting import Delivery, IssuePoster
from bisector.service.result import NightlyResult, ReproRow
from bisector.service.state import WatchedRepro
from bisector.service.store import ServiceStore
from bisector.store.locks import file_lock, try_lock


def client_for(config: NightlyConfig) -> GitHub | None:
    return GitHub.from_environment(config.github.repo) if config.github else None


def check_nightly(
    config: NightlyConfig,
    settings: Settings,
    listener: Listener,
    client: GitHub | None,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    today: dt.date | None = None,
) -> NightlyResult:
    """Without a client nothing is posted. `today` is what the nightlies' age is measured from."""
    with _one_at_a_time(settings, listener), open_resources(settings, listener, jobs=jobs, ray=ray) as resources:
        repros = load_watched(config)
        store = ServiceStore(resources.home.database, config, repros)
        checker = Checker(resources, config, store, today or dt.datetime.now(dt.UTC).date())
        ran, delivery = _check_and_post(checker, config, repros, store, client)
        rows = [_row(watched, store, watched.key in ran, checker.why_not_current(watched)) for watched in repros]
        result = NightlyResult(config.path.stem, rows, delivery, site_folder(config, settings, store))
        _write_outputs(result, config, store)
        if not dry_run:
            _mark_announced(store, rows)
        return result


@contextmanager
def _one_at_a_time(settings: Settings, listener: Listener) -> Iterator[None]:
    """For each home. The check that waited usually finds nothing left to do."""
    path = settings.state_dir / "nightly.lock"
    with try_lock(path) as is_free:
        if not is_free:
            listener(Note("Another nightly check is running in this home. Waiting for it to end."))
    with file_lock(path, Cancel()):
        yield


def _check_and_post(
    checker: Checker, config: NightlyConfig, repros: Sequence[WatchedRepro], store: ServiceStore, client: GitHub | None
) -> tuple[set[str], Delivery]:
    poster, delivery = IssuePoster(store, repros, config.github) if config.github else None, Delivery()
    if poster and client and checker.due(repros):
        _connect(poster, client)
    due = checker.due(repros)  # recalled issues may have added some
    checker.run(due)
    checker.release_wheels(repros)
    for key in assign_markers(store.states, config.github.repo if config.github else None, store.foreign_markers()):
        store.save(key, store.states[key])
    if poster and client:
        poster.send(client, delivery)
    elif poster:
        delivery.posts += poster.preview()
    return {watched.key for watched in due}, delivery


def _connect(poster: IssuePoster, client: GitHub) -> None:
    """A wrong token stops the check before the long work. An outage does not: it may be over by the end."""
    with suppress(UnreachableError):
        client.check_access()
        poster.recall(client)


def _row(watched: WatchedRepro, store: ServiceStore, was_run: bool, not_current: str | None) -> ReproRow:
    state = store.state(watched.key)
    sent = store.posted.get(state.incidents[-1].marker or "") if state.incidents else None
    is_new = any(incident.is_open and not incident.announced for incident in state.incidents)
    metric = watched.repro.metric if isinstance(watched.repro, Repro) else None
    return ReproRow(watched.key, watched.name, state, sent.url if sent else None, was_run, is_new, metric, not_current)


def _write_outputs(result: NightlyResult, config: NightlyConfig, store: ServiceStore) -> None:
    with _noting_failure(result, "The dashboard"):
        build_site(result.site, result.title, result.rows, store)
    if config.junit:
        with _noting_failure(result, "The JUnit file"):
            write_atomically(config.junit, result.junit())
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with _noting_failure(result, "The step summary"), Path(summary).open("a", encoding="utf-8") as file:
            file.write(result.markdown())


@contextmanager
def _noting_failure(result: NightlyResult, what: str) -> Iterator[None]:
    """A file that cannot be written must not hide a new regression."""
    try:
        yield
    except OSError as error:
        result.delivery.errors.append(f"{what} was not written. {MachineError.from_os_error(error)}")


def _mark_announced(store: ServiceStore, rows: Sequence[ReproRow]) -> None:
    for row in filter(lambda row: row.is_new, rows):
        for incident in row.state.incidents:
            incident.announced = True
        store.save(row.key, row.state)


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
