"""The means of one check: runs, searches, and the nightlies that the service remembers."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from bisector.bisection import conclude
from bisector.index.catalog import Target
from bisector.judge.hunt import Finding, Line, Rules
from bisector.model.build import Build, BuildSpec, Subject
from bisector.model.failure import Failure
from bisector.model.observation import Observation, Verdict
from bisector.model.result import Direction, NewestCheck, Result
from bisector.search.ends import FAILING_END_TRIES, FLAKY_FAILING_END_TRIES
from bisector.service.state import Change, Nightly
from bisector.summary.record import Record
from bisector.window.ends import find_one
from bisector.window.finder import Finder, NoSuchBuildError
from bisector.window.investigation import Investigation

# More confirmation than for a single search, since a check that runs every night has many chances to err.
RULES = Rules(confirm_passing=5, confirm_failing=3, confirm_afresh=True)
RUNS_OF_A_PASS = 3
_LEAD, _LEAD_PER_STRAY, _MOST_STRAYS, _MOST_PAIRS = 10, 4, 2, 120


def newest_nightly(finder: Finder) -> Build:
    return find_one(finder, finder.latest(nightly=True))


class Inquiry:
    def __init__(self, investigation: Investigation, passed: Sequence[Nightly], budget: float | None) -> None:
        self.investigation = investigation
        self.newest = investigation.find(newest_nightly)
        self.tonight = Nightly.of(self.newest)
        self.older_passes = [nightly for nightly in passed if nightly.date < self.tonight.date]
        self.control = self.locate(self.older_passes[-1]) if self.older_passes else None
        self.judge = investigation.begin(self.control or self.newest)
        self.judge.said_to_pass = Subject(self.control) if self.control else None
        self._budget = budget

    @property
    def previous(self) -> Nightly | None:
        """The last one before tonight's."""
        finder = self.investigation.finder
        known = map(Nightly.of, finder.sources.nightlies.all_known(finder.target_of(self.newest)))
        return next((nightly for nightly in reversed(list(known)) if nightly.date < self.tonight.date), None)

    def locate(self, nightly: Nightly) -> Build | None:
        """That nightly; if it is gone, the nearest before it, or else the oldest that is left."""
        finder = self.investigation.finder
        try:
            build = find_one(finder, BuildSpec(nightly.date), outward=-1)
        except NoSuchBuildError:
            build = finder.sources.nightlies.all_known(finder.target_of(self.newest))[0]
        return build if Nightly.of(build).date < self.tonight.date else None

    def run(self, build: Build) -> Observation:
        return self.judge.observe([Subject(build)])[0].observation

    def seen(self, build: Build) -> list[Observation]:
        return [trial.observation for trial in self.judge.history(Subject(build))]

    def failures(self, build: Build) -> list[Observation]:
        return [each for each in self.seen(build) if each.outcome == "failed"]

    def passes_repeatedly(self, build: Build) -> bool:
        while all(each.outcome == "passed" for each in self.seen(build)):
            if len(self.seen(build)) >= RUNS_OF_A_PASS:
                return True
            self.run(build)
        return False

    def fails(self, build: Build, is_sought: Callable[[Failure], bool], times: int, tries: int | None = None) -> bool:
        """Whether the failure shows that often, before a rare one would have."""
        tries = tries or (FLAKY_FAILING_END_TRIES if self.judge.is_flaky else FAILING_END_TRIES)
        while sum(any(map(is_sought, each.failures)) for each in self.failures(build)) < times:
            seen = self.seen(build)
            if len(seen) >= tries or any(each.outcome == "unusable" for each in seen):
                return False
            self.run(build)
        return True

    def focus(self, build: Build) -> Failure:
        """Seek what this build has failed with. A repro's `expect` and `metric` do not hide another failure."""
        judge = self.judge
        judge.criterion = dataclasses.replace(judge.criterion, metric=None)
        if not any(map(judge.criterion.is_expected, self.failures(build))):
            judge.criterion = dataclasses.replace(judge.criterion, expect=())
        judge.learn_from(Subject(build))
        return judge.failure_on(Subject(build)) or self.failures(build)[0].failures[0]

    def value(self) -> float | None:
        """The metric on the newest build."""
        metric = self.investigation.repro.metric
        values = [
            each.metrics[metric.name] for each in self.seen(self.newest) if metric and metric.name in each.metrics
        ]
        return statistics.median(values) if values else None

    def compare(self, older: Build) -> Finding:
        """Whether the newest build's metric is worse than this one's, both measured now."""
        return self._hunt(Line.of([older, self.newest]), "regression")

    def search(self, older: Build, direction: Direction) -> Finding:
        """From `older` to the newest. The budget covers this and what follows."""
        self.investigation.stop_after(self._budget)
        return self._hunt(self.investigation.timeline(older, self.newest), direction)

    def differ(self, passing: Subject, failing: Subject) -> bool:
        """For a failure that comes and goes: whether new runs of the two in turn show that only one has it.

        Were they alike, each failure would fall on either side as a coin does, whatever its rate: under 1 in 500 gets
        through.
        """
        fails: Counter[Subject] = Counter()
        for _ in range(_MOST_PAIRS):
            trials = self.judge.observe([passing, failing])
            fails.update(trial.subject for trial in trials if self.judge.verdict(trial) == "fail")
            if fails[passing] > _MOST_STRAYS:
                return False
            if fails[failing] >= _LEAD + _LEAD_PER_STRAY * fails[passing]:
                return True
        return False

    def report(self, finding: Finding) -> tuple[Result, Change]:
        """Go on to the cause, and save the report."""
        investigation = self.investigation
        record = Record(investigation.bench.depot, investigation.options)
        verdict: Verdict = "fail" if finding.direction == "regression" else "pass"
        record.update(newest=NewestCheck(version=self.newest.version, verdict=verdict))
        conclude(investigation, finding, record)
        investigation.bench.stop.check()
        result = record.save(investigation)
        assert finding.boundary
        before, after = (Nightly.of(subject.build) for subject in finding.boundary)
        return result, Change(before=before, after=after, exact=result.status == "found", run=result.id)

    def wheels_of(self, nightly: Nightly) -> list[str]:
        """The SHA-256 of its wheel, and of those that it pins and only the index has."""
        finder, site = self.investigation.finder, self.investigation.bench.site
        build = finder.sources.nightlies.known(nightly.date, Target(nightly.python, nightly.variant, site.platform()))
        order = self.judge.prober.orders.known(Subject(build)) if build else None
        return [wheel.sha256 for recipe in order.recipes for wheel in recipe.wheels] if order else []

    def _hunt(self, line: Line, direction: Direction) -> Finding:
        finding = self.investigation.hunt(line, direction)
        self.investigation.bench.stop.check()  # a search takes a shutdown for the end of its budget
        return finding
