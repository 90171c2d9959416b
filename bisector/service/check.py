"""Find each repro's newest nightly, check those that have something new side by side, and say which are not current."""

import datetime as dt
import logging
import shlex
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from bisector.flow import Bisection, Options, look_up
from bisector.model.build import Build, BuildSpec, Candidate
from bisector.model.errors import CancelledError, MachineError, UnreachableError, UnusableBuildError, UsageError
from bisector.model.events import Notes, ignore
from bisector.model.result import Direction, NewestCheck, Result
from bisector.oracle import Confirmation, Finding
from bisector.repro import NightlyConfig, Repro
from bisector.results.builder import ResultBuilder
from bisector.results.by_hand import pip_options
from bisector.runner.resources import Resources
from bisector.service.history import TestedNightly, take_in, tested_nightlies
from bisector.service.outcome import Decision, ReproCheck
from bisector.service.pin import possible_days
from bisector.service.state import STYLES, Nightly, ReproState, WatchedRepro
from bisector.service.store import ServiceStore
from bisector.store import Runs
from bisector.store.tables import Night
from bisector.timelines.ends import find_one
from bisector.timelines.finder import Finder, NoSuchBuildError
from bisector.timelines.walk_back import passing_nightly

log = logging.getLogger(__name__)

CURRENT_FOR = dt.timedelta(days=7)
_WORTH_ANOTHER_TRY = ("machine", "unclear", "invalid")
_UNTESTED = ("unusable", "machine", "invalid")
_EXPLAINED = ("broken", "fixed", "never_passed")  # after these, what older nightlies did is no fault of the machine
_MOST_PINS_TRIED = 3
_GPUS_LOST: Decision = (
    "machine",
    (
        "It last ran on GPUs, and too few are visible now, so it was not run. See `bisect doctor` and "
        "CUDA_VISIBLE_DEVICES. To check it on the CPU from now on, set `device: cpu` in the repro."
    ),
)


@dataclass(frozen=True)
class NewestNightly:
    """The newest that suits a repro here, which may be one that the index no longer lists."""

    build: Build
    finder: Finder

    @staticmethod
    def find(resources: Resources, repro: Repro, notes: Notes) -> "NewestNightly":
        def look(finder: Finder) -> Build:
            try:
                return find_one(finder, finder.latest(nightly=True))
            except NoSuchBuildError:
                trouble = _listing_trouble(finder, finder.targets.variants(finder.project.nightlies.index))
                if trouble is None:
                    raise
                raise MachineError(trouble) from None

        return NewestNightly(*look_up(resources, repro, notes, look, "nightly check"))

    @property
    def nightly(self) -> Nightly:
        return Nightly.of(self.build)

    def locate(self, older: Nightly) -> Candidate | None:
        """That nightly; if it is gone, the nearest before it, or else the oldest that is left."""
        try:
            build = find_one(self.finder, BuildSpec(older.date), outward=-1)
        except NoSuchBuildError:
            build = self._known()[0]
        return Candidate(build) if Nightly.of(build).date < self.nightly.date else None

    def _known(self) -> list[Build]:
        return self.finder.project.nightlies.all_known(self.finder.target_of(self.build))


@dataclass
class _Attempt:
    """One go at a repro, and what it saw."""

    watched: WatchedRepro
    repro: Repro
    newest: NewestNightly
    budget: float | None  # seconds left
    tested: dict[dt.date, TestedNightly] = field(default_factory=dict)
    passing: Nightly | None = None  # an older one, found by walking back


class Checker:
    def __init__(self, resources: Resources, config: NightlyConfig, store: ServiceStore, today: dt.date) -> None:
        self._resources = resources
        self._config = config
        self._store = store
        self._today = today
        # A stored run may be older than a change of the machine, which is the very thing to rule out.
        self._options = Options(config.depth, Confirmation.every_night(), config.budget, fresh=True)
        self._newest: dict[object, NewestNightly | None] = {}

    def due(self, repros: Sequence[WatchedRepro]) -> list[WatchedRepro]:
        return [watched for watched in repros if self._is_due(watched)]

    def run(self, repros: Sequence[WatchedRepro]) -> None:
        with ThreadPoolExecutor(self._resources.pool.jobs) as pool:
            try:
                list(pool.map(self._check, repros))
            except BaseException:
                self._resources.pool.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def complete_pin(self, repros: Sequence[WatchedRepro]) -> None:
        """Run the repros that have not met the nightly which could be pinned, as after missed nights."""
        for package in {self._store.state(watched.key).package for watched in repros}:
            own = [watched for watched in repros if self._store.state(watched.key).package == package]
            for day in possible_days([self._store.state(watched.key) for watched in own])[:_MOST_PINS_TRIED]:
                if all(day in self._store.state(each.key).passes or self._passes_on(each, day) for each in own):
                    break

    def release_wheels(self, repros: Sequence[WatchedRepro]) -> None:
        """Of repros that have left the config."""
        for key in self._store.states.keys() - {watched.key for watched in repros}:
            self._resources.home.pruner.keep(self._holder(key), "", [])

    def why_not_current(self, watched: WatchedRepro) -> str | None:
        """Why the repro's state does not speak for a current build. Asked on every check, whether or not it ran."""
        newest = self._newest_for(watched)
        if newest is None:
            return None  # its outcome says so
        if trouble := _listing_trouble(newest.finder, [newest.build.variant]):
            return trouble
        today = newest.nightly.date if newest.nightly.is_replay else self._today
        limit = f"more than {CURRENT_FOR.days} days"
        if today - newest.nightly.date > CURRENT_FOR:
            return (
                f"The newest nightly that can run here, {newest.build.version}, is {limit} old. Bring "
                f"{newest.finder.project.nightlies.index.name} up to date, give another --nightly-index, or choose a "
                "`python` and a `variant` that are still built."
            )
        is_stuck = self._store.state(watched.key).outcome == "unusable"
        nights = self._store.nights.of(watched.key) if is_stuck else []
        days = [night.day for night in nights[:1] + [each for each in nights if each.outcome not in _UNTESTED]]
        if days and today - dt.date.fromisoformat(days[-1]) > CURRENT_FOR:
            return (
                f"No nightly could be tested with {watched.name} for {limit}, since that of {days[-1]}. Fix what "
                "its message names, or take it out of the config."
            )
        return None

    def _is_due(self, watched: WatchedRepro) -> bool:
        newest, state = self._newest_for(watched), self._store.state(watched.key)
        if newest is None or _lost_gpus(watched, state, newest):
            return True
        return state.is_due(newest.nightly, newest.finder.targets.device, watched.digest)

    def _newest_for(self, watched: WatchedRepro) -> NewestNightly | None:
        """Looked up once for all repros with the same needs. None leaves it to the check to say what is wrong."""
        repro = watched.repro
        if not isinstance(repro, Repro):
            return None
        needs = (repro.package, repro.torch, repro.device, repro.gpus, repro.variant, repro.python)
        if needs not in self._newest:
            plain = replace(repro, untrusted=False, mounts=(), network=True, shm_size=Repro.shm_size, memory=None)
            try:
                self._newest[needs] = NewestNightly.find(self._resources, plain, Notes(ignore))
            except (MachineError, UsageError):
                self._newest[needs] = None
        return self._newest[needs]

    def _check(self, watched: WatchedRepro) -> None:
        self._resources.pool.stop.check()
        newest = self._newest_for(watched)
        tested: dict[dt.date, TestedNightly] = {}
        self._resources.home.note(f"Checking {watched.name}" + (f" on {newest.build.version}." if newest else "."))
        state = self._store.state(watched.key).model_copy(deep=True, update={"settled": True, "run": None})
        if isinstance(watched.repro, Repro) and state.tested_digest != watched.digest:  # earlier passes were another's
            state.tested, state.tested_digest, state.package = {}, watched.digest, watched.repro.package
        if newest and _lost_gpus(watched, state, newest):
            newest, state.device = None, "cuda"
            outcome, detail = _GPUS_LOST
        else:
            try:
                (outcome, detail), tested = self._decide(watched, state)
            except Exception as error:
                self._resources.pool.stop.check()
                outcome, detail = _decision_on(error)
        state.outcome, state.detail, state.digest = outcome, detail, watched.digest
        state.settled &= outcome not in _WORTH_ANOTHER_TRY
        nights = []
        if newest:
            state.begin_night(newest.nightly, pip_options(newest.build, newest.finder.project))
            state.device = newest.finder.targets.device
            value = tonight.value if (tonight := tested.pop(newest.nightly.date, None)) else None
            nights = self._unrecorded(watched, take_in(state, list(tested.values()) * (outcome in _EXPLAINED)))
            nights.append(Night(str(newest.nightly.date), newest.build.version, outcome, detail, value))
            if outcome not in _WORTH_ANOTHER_TRY:
                state.note(newest.nightly, has_passed=STYLES[outcome].verdict == "pass")
        self._store.save(watched.key, state, nights)
        self._resources.home.note(f"{watched.name}: {STYLES[outcome].words}.")

    def _unrecorded(self, watched: WatchedRepro, nights: Iterable[Night]) -> list[Night]:
        """A night's own check says more than a run on the way, if it came to a verdict."""
        known = {each.day for each in self._store.nights.of(watched.key) if each.outcome not in _WORTH_ANOTHER_TRY}
        return [night for night in nights if night.day not in known]

    def _passes_on(self, watched: WatchedRepro, day: dt.date) -> bool:
        newest, state = self._newest_for(watched), self._store.state(watched.key)
        if not (newest and state.passed and isinstance(watched.repro, Repro)) or state.outcome in _WORTH_ANOTHER_TRY:
            return False
        with suppress(MachineError, UnusableBuildError, UsageError, OSError):  # that leaves the pin where it was
            finder = NewestNightly.find(self._resources, watched.repro, Notes(self._resources.home.listener)).finder
            if build := finder.project.nightlies.find(day, finder.target_of(newest.build)):
                self._resources.home.note(f"Checking {watched.name} on {build.version}, which may be safe to pin.")
                with Bisection(self._resources, watched.repro, self._options, finder, [build]) as bisection:
                    oracle, candidate = bisection.oracle, Candidate(build)
                    if watched.repro.compare:
                        truth = newest.locate(state.passed[0]) or Candidate(newest.build)
                        oracle.compare_with(truth, [candidate])
                        if not oracle.outputs(truth):
                            return False
                    oracle.verdict(candidate)
                    tested = [
                        each for each in tested_nightlies(oracle, watched.repro.metric) if each.nightly.date == day
                    ]
                self._store.save(watched.key, state, self._unrecorded(watched, take_in(state, tested)))
        return day in state.passes

    def _decide(self, watched: WatchedRepro, state: ReproState) -> tuple[Decision, dict[dt.date, TestedNightly]]:
        """Where no nightly is known to pass, older ones are searched for one, once for each version of the repro."""
        if not isinstance(watched.repro, Repro):
            raise watched.repro
        notes = Notes(self._resources.home.listener)
        newest = NewestNightly.find(self._resources, watched.repro, notes)
        general = len(notes.kept)  # what is said before the first run is about the runtime, and explains no outcome
        if newest.nightly.date > self._today + dt.timedelta(days=1):
            notes.fall_back(f"{newest.build.version} is dated after this machine's clock, so its age is not known.")
        passed = [nightly for nightly in state.passed if nightly.date < newest.nightly.date]
        attempt = _Attempt(watched, watched.repro, newest, self._options.budget)
        outcome, detail = self._run(attempt, state, passed)
        if attempt.passing:
            second = self._run(attempt, state, [attempt.passing])
            if second == ("passing", ""):
                outcome, detail = "flaky", "It failed in one run and passed in another."
            elif second[0] != "never_passed":
                outcome, detail = second
        if outcome == "never_passed":
            state.walked_digest = watched.digest
        # A break or a fix has a report for its notes. Rule 7: any other outcome says what was not tested.
        if outcome not in ("broken", "changed", "fixed"):
            remarks = [*(notes.kept[general:] if outcome != "passing" else []), *notes.fallbacks]
            detail = _followed_by(detail, remarks)
        return (outcome, detail), attempt.tested

    def _run(self, attempt: _Attempt, state: ReproState, passed: Sequence[Nightly]) -> Decision:
        watched, repro, newest = attempt.watched, attempt.repro, attempt.newest
        home, stop, notes = self._resources.home, self._resources.pool.stop, newest.finder.notes
        control = found.build if passed and (found := newest.locate(passed[-1])) else None
        window = [control or newest.build, newest.build]
        bisection = Bisection(self._resources, repro, self._options, newest.finder, window, control)
        findings: list[Finding] = []

        def search(older: Build, direction: Direction) -> Finding:
            budget.enter_context(bisection.cancel.after(attempt.budget))  # for this and what follows
            findings.append(bisection.search_between(older, newest.build, direction))
            stop.check()
            return findings[-1]

        def conclude(finding: Finding) -> tuple[Finding, Result]:
            builder, is_fix = ResultBuilder(repro, notes, home.settings, None, None), finding.direction == "fix"
            builder.update(newest=NewestCheck(version=newest.build.version, verdict="pass" if is_fix else "fail"))
            findings.append(bisection.conclude(finding, builder))
            stop.check()
            return findings[-1], builder.save(Runs(home.database))

        with bisection, ExitStack() as budget:
            oracle, candidate = bisection.oracle, Candidate(newest.build)
            check = ReproCheck(
                oracle, state, watched.digest, candidate, passed, newest.locate, search, conclude, watched.good
            )
            decision = check.decide()
            is_unwalked = not (attempt.passing or state.open_incident or state.walked_digest == watched.digest)
            if decision[0] == "never_passed" and is_unwalked:
                _walk_back(attempt, bisection)
            stop.check()  # the oracle takes a shutdown for the end of its budget
            notes.keep(findings[-1].notes if findings else ())
            self._keep_wheels(watched, state, bisection, newest.finder)
            attempt.tested |= {each.nightly.date: each for each in tested_nightlies(oracle, repro.metric)}
        return decision

    def _keep_wheels(self, watched: WatchedRepro, state: ReproState, bisection: Bisection, finder: Finder) -> None:
        """The index forgets, and the next break or fix is proven on these."""

        def wheels_of(nightly: Nightly) -> list[str]:
            target = finder.target_of(Build(nightly.version, nightly.python, nightly.variant))
            build = finder.project.nightlies.known(nightly.date, target)
            return bisection.wheels_of([Candidate(build)]) if build else []

        pruner, incident = self._resources.home.pruner, state.open_incident
        needed = [*state.passed[-1:], *([incident.broke.after, incident.last_bad] if incident else [])]
        if isinstance(watched.repro, Repro) and watched.repro.compare:
            needed += state.passed[:1]
        wheels = [sha256 for nightly in needed for sha256 in wheels_of(nightly)]
        pruner.keep(self._holder(watched.key), f"the nightly check of {watched.name}", wheels)
        if self._config.keep_wheels == "all":
            for build in {run.candidate.build for run in bisection.oracle.all_runs() if run.candidate.build.date}:
                if wheels := wheels_of(Nightly.of(build)):
                    pruner.keep(f"nightly {build.version} {build.python}", "keep_wheels: all", wheels)

    def _holder(self, key: str) -> str:
        return f"nightly {self._store.scope} {key}"


def _walk_back(attempt: _Attempt, bisection: Bisection) -> None:
    """The time that it takes comes out of the bisection's budget."""
    newest, repro, started = attempt.newest, attempt.repro, time.monotonic()
    stop = "No older nightly passes either"
    try:
        with bisection.cancel.after(attempt.budget):
            build = passing_nightly(bisection.oracle, newest.finder, repro, newest.build)
        attempt.passing = Nightly.of(build) if build else None
    except CancelledError:
        stop = "The budget ran out before an older nightly passed"
    except UnreachableError:
        raise  # so that the next check walks again
    except MachineError as error:
        stop = f"The search of older nightlies stopped ({str(error).rstrip('.')})"
    attempt.budget = attempt.budget and max(attempt.budget - (time.monotonic() - started), 0.001)
    if attempt.passing is None:
        oldest = min(run.candidate.build.date or dt.date.max for run in bisection.oracle.all_runs())
        further = f"bisect run {shlex.quote(attempt.watched.file)}"
        newest.finder.notes.keep([f"{stop}; the oldest that ran is of {oldest}. To look further, run `{further}`."])


def _listing_trouble(finder: Finder, variants: Sequence[str]) -> str | None:
    """Wheels that were fetched before would hide that the index has stopped answering."""
    nightlies = finder.project.nightlies
    if not variants or any(map(nightlies.listed_dates, variants)):
        return None
    why = nightlies.index.listing_trouble(finder.project.name, variants[0]) or "it has only releases"
    return (
        f"The index {nightlies.index.name} lists no nightly: {why}. Check its address and the access to it. "
        f"{finder.remedy(nightly=True)}"
    )


def _lost_gpus(watched: WatchedRepro, state: ReproState, newest: NewestNightly) -> bool:
    """Whether `device: auto` would now choose the CPU for a repro that last ran on GPUs."""
    repro = watched.repro
    if not isinstance(repro, Repro) or repro.device != "auto" or repro.variant == "cpu":
        return False
    # The first release did not store the device, but took GPU wheels only for GPUs where there were CPU wheels.
    had_gpu_wheel = state.checked is not None and state.checked.variant.startswith(("cu", "rocm"))
    had_gpus = state.device == "cuda" if state.device else had_gpu_wheel and newest.build.variant == "cpu"
    return had_gpus and newest.finder.targets.device == "cpu"


def _followed_by(detail: str, sentences: Sequence[str]) -> str:
    more = [sentence for sentence in dict.fromkeys(sentences) if sentence not in detail]
    return " ".join([f"{detail.removesuffix('.')}."] * bool(detail) + more) if more else detail


def _decision_on(error: Exception) -> Decision:
    """One repro's trouble never stops the others, not even a bug in this program."""
    match error:
        case UsageError():
            return "invalid", str(error)
        case MachineError() | UnusableBuildError():
            return "machine", str(error)
        case OSError():
            return "machine", str(MachineError.from_os_error(error))
        case CancelledError():
            return "unclear", "The budget ran out before a boundary was confirmed."
    log.error("A check failed.", exc_info=error)
    return "machine", f"This is a bug in torch-bisector ({error!r}). Please report it, with the traceback in the log."
