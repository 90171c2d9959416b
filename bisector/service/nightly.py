"""One nightly check, from the config to the posts and the dashboard."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bisector.github import GitHub
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings
from bisector.report.formats import write_atomically
from bisector.repro import NightlyConfig, Repro
from bisector.runner.resources import Resources, open_resources
from bisector.service.checks import Checks
from bisector.service.dashboard import build_site, site_folder
from bisector.service.ledger import Ledger
from bisector.service.posting import Delivery, Outbox
from bisector.service.tally import Row, Tally
from bisector.service.threads import assign_markers
from bisector.service.watches import Watch, load_watches
from bisector.store.locks import file_lock, try_lock


@dataclass(frozen=True)
class Means:
    settings: Settings
    listener: Listener
    client: GitHub | None = None  # None posts nothing: a dry run, if the config names a repository
    jobs: int | None = None
    ray: str | None = None


def client_for(config: NightlyConfig) -> GitHub | None:
    return GitHub.from_environment(config.github.repo) if config.github else None


def check_nightly(config: NightlyConfig, means: Means, *, dry_run: bool = False) -> Tally:
    with _turn(means), open_resources(means.settings, means.listener, jobs=means.jobs, ray=means.ray) as resources:
        watches, ledger = load_watches(config), Ledger(resources.home.database, config)
        ran, delivery = _check_and_post(resources, config, watches, ledger, means.client)
        site = site_folder(config, means.settings, ledger)
        tally = Tally(config.path.stem, [_row(watch, ledger, ran) for watch in watches], delivery, site)
        _write_outputs(tally, config, ledger)
        if not dry_run:
            _mark_announced(ledger, tally.rows)
        return tally


@contextmanager
def _turn(means: Means) -> Iterator[None]:
    """One check at a time for each home. The one that waited usually finds nothing left to do."""
    path = means.settings.state_dir / "nightly.lock"
    with try_lock(path) as is_free:
        if not is_free:
            means.listener(Note("Another nightly check is running in this home. Waiting for it to end."))
    with file_lock(path, Cancel()):
        yield


def _check_and_post(
    resources: Resources, config: NightlyConfig, watches: Sequence[Watch], ledger: Ledger, client: GitHub | None
) -> tuple[set[str], Delivery]:
    checks, delivery = Checks(resources, config, ledger), Delivery()
    outbox = Outbox(ledger, watches, config.github) if config.github else None
    if outbox and client and checks.due(watches):
        _connect(outbox, client)
    due = checks.due(watches)  # recalled issues may have added some
    checks.run(due)
    checks.release_wheels(watches)
    for key in assign_markers(ledger.standings, config.github.repo if config.github else None):
        ledger.save(key, ledger.standings[key])
    if outbox and client:
        outbox.send(client, delivery)
    elif outbox:
        delivery.posts += outbox.preview()
    return {watch.key for watch in due}, delivery


def _connect(outbox: Outbox, client: GitHub) -> None:
    """A wrong token stops the check before the long work. An outage does not: it may be over by the end."""
    with suppress(UnreachableError):
        client.check_access()
        outbox.recall(client)


def _row(watch: Watch, ledger: Ledger, ran: set[str]) -> Row:
    standing = ledger.standing(watch.key)
    sent = ledger.sent.get(standing.incidents[-1].marker or "") if standing.incidents else None
    is_new = any(incident.is_open and not incident.announced for incident in standing.incidents)
    metric = watch.repro.metric if isinstance(watch.repro, Repro) else None
    return Row(watch.key, watch.name, standing, sent.url if sent else None, watch.key in ran, is_new, metric)


def _write_outputs(tally: Tally, config: NightlyConfig, ledger: Ledger) -> None:
    with _noting_failure(tally, "The dashboard"):
        build_site(tally.site, tally.title, tally.rows, ledger)
    if config.junit:
        with _noting_failure(tally, "The JUnit file"):
            write_atomically(config.junit, tally.junit())
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with _noting_failure(tally, "The step summary"), Path(summary).open("a", encoding="utf-8") as file:
            file.write(tally.markdown())


@contextmanager
def _noting_failure(tally: Tally, what: str) -> Iterator[None]:
    """A file that cannot be written must not hide a new regression."""
    try:
        yield
    except OSError as error:
        tally.delivery.errors.append(f"{what} was not written. {MachineError.from_os_error(error)}")


def _mark_announced(ledger: Ledger, rows: Sequence[Row]) -> None:
    for row in filter(lambda row: row.is_new, rows):
        for incident in row.standing.incidents:
            incident.announced = True
        ledger.save(row.key, row.standing)
