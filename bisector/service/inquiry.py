"""The means of one check: runs, searches, and the nightlies that the service remembers."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from bisector.flow import Bisection, Options, look_up
from bisector.index.catalog import Target
from bisector.model.build import Build, BuildSpec, Candidate
from bisector.model.events import Notes
from bisector.model.failure import Failure
from bisector.model.observation import Observation, Verdict
from bisector.model.result import Direction, NewestCheck, Result
from bisector.oracle import Finding
from bisector.repro import Repro
from bisector.results.builder import ResultBuilder
from bisector.runner.resources import Resources
from bisector.service.state import Change, Nightly
from bisector.store import Runs
from bisector.timelines.ends import find_one
from bisector.timelines.finder import Finder, NoSuchBuildError


def newest_nightly(resources: Resources, repro: Repro, notes: Notes) -> tuple[Build, Finder]:
    return look_up(
        resources, repro, notes, lambda finder: find_one(finder, finder.latest(nightly=True)), "nightly check"
    )


class Inquiry:
    def __init__(
        self,
        resources: Resources,
        repro: Repro,
        options: Options,
        passed: Sequence[Nightly],
        stack: ExitStack,
    ) -> None:
        self._resources, self._repro, self._options, self._stack = resources, repro, options, stack
        self.newest, self._finder = newest_nightly(resources, repro, Notes(resources.home.listener))
        self.tonight = Nightly.of(self.newest)
        self.older_passes = [nightly for nightly in passed if nightly.date < self.tonight.date]
        self.control = self.locate(self.older_passes[-1]) if self.older_passes else None
        bisection = Bisection(
            resources, repro, options, self._finder, [self.control or self.newest, self.newest], self.control
        )
        self._bisection = stack.enter_context(bisection)
        self.oracle = bisection.oracle

    @property
    def previous(self) -> Nightly | None:
        """The last one before tonight's."""
        known = map(Nightly.of, self._finder.project.nightlies.all_known(self._finder.target_of(self.newest)))
        return next((nightly for nightly in reversed(list(known)) if nightly.date < self.tonight.date), None)

    def locate(self, nightly: Nightly) -> Build | None:
        """That nightly; if it is gone, the nearest before it, or else the oldest that is left."""
        try:
            build = find_one(self._finder, BuildSpec(nightly.date), outward=-1)
        except NoSuchBuildError:
            build = self._finder.project.nightlies.all_known(self._finder.target_of(self.newest))[0]
        return build if Nightly.of(build).date < self.tonight.date else None

    def run(self, build: Build) -> Observation:
        return self.oracle.observe([Candidate(build)])[0].observation

    def seen(self, build: Build) -> list[Observation]:
        return [run.observation for run in self.oracle.runs(Candidate(build))]

    def failures(self, build: Build) -> list[Observation]:
        return [each for each in self.seen(build) if each.outcome == "failed"]

    def passes_repeatedly(self, build: Build) -> bool:
        return self.oracle.passes_repeatedly(Candidate(build))

    def fails(self, build: Build, is_sought: Callable[[Failure], bool], times: int, tries: int | None = None) -> bool:
        return self.oracle.shows(Candidate(build), is_sought, times, tries)

    def focus(self, build: Build) -> Failure:
        """Seek what this build has failed with."""
        self.oracle.seek_any_failure_of(Candidate(build))
        return next(reversed(self.oracle.failures(Candidate(build))), None) or self.failures(build)[0].failures[0]

    def value(self) -> float | None:
        """The metric on the newest build."""
        metric = self._repro.metric
        values = [
            each.metrics[metric.name] for each in self.seen(self.newest) if metric and metric.name in each.metrics
        ]
        return statistics.median(values) if values else None

    def compare(self, older: Build) -> Finding:
        """Whether the newest build's metric is worse than this one's, both measured now."""
        return self._unless_stopped(self.oracle.confirm(Candidate(older), Candidate(self.newest), "regression"))

    def search(self, older: Build, direction: Direction) -> Finding:
        """From `older` to the newest. The budget covers this and what follows."""
        self._stack.enter_context(self._bisection.cancel.after(self._options.budget))
        return self._unless_stopped(self._bisection.search_between(older, self.newest, direction))

    def report(self, finding: Finding) -> tuple[Result, Change]:
        """Go on to the cause, and save the report."""
        home = self._resources.home
        builder = ResultBuilder(self._repro, self._finder.notes, home.settings, None, None)
        verdict: Verdict = "fail" if finding.direction == "regression" else "pass"
        builder.update(newest=NewestCheck(version=self.newest.version, verdict=verdict))
        finding = self._unless_stopped(self._bisection.conclude(finding, builder))
        result = builder.save(Runs(home.database))
        assert finding.boundary
        before, after = (Nightly.of(side.build) for side in finding.boundary)
        return result, Change(before=before, after=after, exact=result.status == "found", run=result.id)

    def wheels_of(self, nightly: Nightly) -> list[str]:
        target = Target(nightly.python, nightly.variant, self._resources.executor.platform())
        build = self._finder.project.nightlies.known(nightly.date, target)
        return self._bisection.wheels_of([Candidate(build)]) if build else []

    def _unless_stopped(self, finding: Finding) -> Finding:
        self._resources.pool.stop.check()  # a search takes a shutdown for the end of its budget
        return finding
