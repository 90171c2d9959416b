"""One nightly check, from the config to the posts and the dashboard."""

import datetime as dt
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bisector.github import GitHub
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings
from bisector.report.formats import write_atomically
from bisector.repro import NightlyConfig, Repro
from bisector.runner.resources import open_resources
from bisector.service.check import CURRENT_FOR, Checker
from bisector.service.dashboard import build_site, site_folder
from bisector.service.issues import assign_markers
from bisector.service.mutes import hold_back, muted, unknown_names
from bisector.service.notify import Notifier
from bisector.service.posting import Delivery, IssuePoster
from bisector.service.result import NightlyResult
from bisector.service.rows import ReproRow
from bisector.service.state import NO_VERDICT, WatchedRepro
from bisector.service.status import Status
from bisector.service.store import ServiceStore
from bisector.service.watched import load_watched
from bisector.store import Database
from bisector.store.locks import file_lock, try_lock


def client_for(config: NightlyConfig) -> GitHub | None:
    return GitHub.from_environment(config.github.repo) if config.github else None


def check_nightly(
    config: NightlyConfig,
    settings: Settings,
    listener: Listener,
    client: GitHub | None = None,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    today: dt.date | None = None,
) -> NightlyResult:
    """`today` is what the nightlies' age is measured from."""
    today = today or _today()
    notifier = Notifier(config.notify, dry_run=dry_run)
    with (
        _one_at_a_time(settings, listener),
        _telling_of_trouble(config, settings, notifier, today),
        ExitStack() as stack,
    ):
        notifier.check_addresses()
        client = None if dry_run else client or client_for(config)
        resources = stack.enter_context(open_resources(settings, listener, jobs=jobs, ray=ray))
        repros = load_watched(config)
        store = ServiceStore(resources.home.database, config, repros)
        checker = Checker(resources, config, store, today)
        notifier.skip_the_past(store, _rows(config, repros, store, today), today)
        ran, delivery = _check_and_post(checker, config, repros, store, client, today)
        for watched in repros:
            _note_currency(store, watched.key, checker.why_not_current(watched), today)
        rows, site = _rows(config, repros, store, today, ran), site_folder(config, settings, store)
        result = NightlyResult(config.path.stem, rows, delivery, site, unknown_names(config.mute, repros, today))
        notifier.send(store, result.status, today, delivery)
        _write_outputs(result, config, store)
        if not dry_run:
            _mark_announced(store, rows)
        return result


def read_status(config: NightlyConfig, settings: Settings, today: dt.date | None = None) -> Status:
    """From what the checks have stored. Nothing is run, and no index is asked."""
    repros = load_watched(config)
    with Database(settings.database) as database:
        return _stored_status(config, repros, ServiceStore(database, config, repros), today or _today())


def _stored_status(
    config: NightlyConfig, repros: Sequence[WatchedRepro], store: ServiceStore, today: dt.date
) -> Status:
    pairs = zip(_rows(config, repros, store, today), repros, strict=True)
    return Status([_as_of_now(*pair, today) for pair in pairs], unknown_names(config.mute, repros, today))


def _as_of_now(row: ReproRow, watched: WatchedRepro, today: dt.date) -> ReproRow:
    """What was stored may have stopped being true since the last check."""
    state, repro = row.state, watched.repro
    if isinstance(repro, Repro):
        row = row.with_state(package=repro.package)
    if state.outcome and state.digest != watched.digest:
        advice = "Run `bisect nightly`." if isinstance(repro, Repro) else str(repro)
        edited = f"{row.name} was edited after its last check. {state.not_current or advice}"
        return row.with_state(digest=watched.digest, not_current=edited)
    checked = None if state.not_current else state.checked
    if checked and not checked.is_replay and today - checked.date > CURRENT_FOR:
        late = f"The last nightly that was checked is of {checked.date}. See whether `bisect nightly` still runs."
        return row.with_state(not_current=late)
    return row


def _today() -> dt.date:
    return dt.datetime.now(dt.UTC).date()


@contextmanager
def _telling_of_trouble(
    config: NightlyConfig, settings: Settings, notifier: Notifier, today: dt.date
) -> Iterator[None]:
    """A check that cannot even start, for want of an engine or a valid token, has tested nothing either."""
    try:
        yield
    except (MachineError, UsageError, OSError) as error:
        why = MachineError.from_os_error(error) if isinstance(error, OSError) else error
        with suppress(MachineError, UsageError, OSError), Database(settings.database) as database:
            repros = load_watched(config)
            store = ServiceStore(database, config, repros)
            for watched in repros:
                _note_currency(store, watched.key, f"The last check was stopped. {why}", today)
            status = _stored_status(config, repros, store, today)
            notifier.skip_the_past(store, status.rows, today)
            notifier.send(store, status, today, Delivery())
            build_site(site_folder(config, settings, store), config.path.stem, status, store)
        raise


def _note_currency(store: ServiceStore, key: str, not_current: str | None, today: dt.date) -> None:
    state, since = store.state(key), None
    if not_current or state.has_no_verdict:
        since = state.untested_since or _last_tested(store, key) or today
    if (not_current, since) != (state.not_current, state.untested_since):
        state.not_current, state.untested_since = not_current, since
        store.save(key, state)


def _last_tested(store: ServiceStore, key: str) -> dt.date | None:
    """The date of the newest nightly with a verdict. A replay's dates say nothing of today."""
    nights = [each for each in store.nights.of(key) if each.outcome not in NO_VERDICT]
    return dt.date.fromisoformat(nights[-1].day) if nights and not nights[-1].version.endswith(".replay") else None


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
    checker: Checker,
    config: NightlyConfig,
    repros: Sequence[WatchedRepro],
    store: ServiceStore,
    client: GitHub | None,
    today: dt.date,
) -> tuple[set[str], Delivery]:
    poster, delivery = IssuePoster(store, repros, config.github) if config.github else None, Delivery()
    if poster and client and checker.due(repros):
        _connect(poster, client)
    due = checker.due(repros)  # recalled issues may have added some
    checker.run(due)
    if due:
        checker.complete_pin(repros)
    checker.release_wheels(repros)
    mutes = muted(config.mute, repros, today)
    for watched in repros:
        if hold_back(store.state(watched.key), is_muted=watched.key in mutes):
            store.save(watched.key, store.state(watched.key))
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


def _rows(
    config: NightlyConfig,
    repros: Sequence[WatchedRepro],
    store: ServiceStore,
    today: dt.date,
    ran: Collection[str] = (),
) -> list[ReproRow]:
    rows, mutes = [], muted(config.mute, repros, today)
    for watched in repros:
        state, mute = store.state(watched.key), mutes.get(watched.key)
        issue = store.issue_url(state.incidents[-1]) if state.incidents else None
        metric = watched.repro.metric if isinstance(watched.repro, Repro) else None
        is_new = any(each.is_broken and not (each.announced or each.muted) for each in state.incidents)
        rows.append(ReproRow(watched.key, watched.name, state, issue, watched.key in ran, is_new, metric, mute))
    return rows


def _write_outputs(result: NightlyResult, config: NightlyConfig, store: ServiceStore) -> None:
    with _noting_failure(result, "The dashboard"):
        build_site(result.site, result.title, result.status, store)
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
