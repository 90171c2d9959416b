"""With no good build given: step back from the bad one, further each time, through nightlies and then releases."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager

from packaging.version import Version

from bisector.judge.hunt import Finding, Line
from bisector.judge.judge import NoControlError
from bisector.model.build import Build, Subject
from bisector.model.errors import CancelledError, MachineError
from bisector.model.observation import Verdict
from bisector.model.result import Reason
from bisector.search import Conclusion
from bisector.search.ends import FAILING_END_TRIES
from bisector.window.finder import MOST_DAYS_MOVED
from bisector.window.investigation import Investigation
from bisector.window.timeline import is_named

_GROWTH = 3  # of the step in days: an install costs more than the extra halving that a long step needs
_MOST_DOUBTS = 4  # builds that look like a fault of the machine, before it is believed
_FIRST_TORCHRUN = Version("1.9")
_WHY_NOT_BAD: dict[Verdict, Reason] = {
    "pass": "both_pass",
    "other_failure": "wrong_failure",
    "unusable": "end_unusable",
}


def walk_back(investigation: Investigation, bad: Build) -> Finding:
    walk = _Walk(investigation, bad)
    try:
        return walk.search()
    except CancelledError:
        return walk.inconclusive("budget")


class _Walk:
    def __init__(self, investigation: Investigation, bad: Build) -> None:
        self._investigation = investigation
        self._finder = investigation.finder
        self._judge = investigation.judge
        self._tried = [bad]  # the newest first
        self._oldest_failing = bad
        self._doubts: list[NoControlError] = []  # failures that look like the machine's, until a build passes

    def search(self) -> Finding:
        bad = Subject(self._oldest_failing)
        self._judge.learn_from(bad)
        with self._doubting():
            if self._judge.criterion.metric is None and (verdict := self._check_bad_end(bad)) != "fail":
                return self.inconclusive(_WHY_NOT_BAD[verdict])
        for good in self._passing_builds():
            finding = self._investigation.hunt(self._investigation.timeline(good, self._oldest_failing), "regression")
            if finding.conclusion.reason not in ("both_fail", "both_pass"):  # it passed by luck, or is no faster
                return finding
        if self._doubts:
            raise self._doubts[0]
        return self.inconclusive("both_pass" if self._judge.criterion.metric else "both_fail")

    def inconclusive(self, reason: Reason) -> Finding:
        builds = sorted(self._tried, key=lambda build: (build.public, build.date))
        return Finding(Conclusion("inconclusive", reason), Line.of(builds), "regression")

    @contextmanager
    def _doubting(self) -> Iterator[None]:
        try:
            yield
        except NoControlError as error:
            self._doubts.append(error)
            if len(self._doubts) > _MOST_DOUBTS:
                raise self._doubts[0] from None

    def _check_bad_end(self, bad: Subject) -> Verdict:
        while (verdict := self._judge.settle(bad)) == "pass" and len(self._judge.history(bad)) < FAILING_END_TRIES:
            self._judge.observe([bad])
        self._judge.is_flaky |= verdict == "fail" and self._judge.verdict(self._judge.history(bad)[0]) == "pass"
        return verdict

    def _passing_builds(self) -> Iterator[Build]:
        for build in self._nightlies():
            verdict = self._try(build)
            if verdict == "pass":
                yield build
            elif verdict != "fail":
                yield from self._short_of(build)
        releases = self._older_releases()
        # Positions in `releases`: all up to `failing` fail, and from `blocked` on they may be too old for the repro.
        failing, blocked, step = -1, len(releases), 1
        while blocked - failing > 1:
            at = min(failing + step, blocked - 1) if blocked == len(releases) else (failing + blocked) // 2
            verdict = self._try(releases[at])
            if verdict == "pass":
                yield releases[at]
            if verdict in ("pass", "fail"):
                failing, step = at, step * 2
            elif at == failing + 1 and step == 1 and at + 1 < blocked:
                failing, step = at, 2  # one broken release does not end the walk
            else:
                blocked = at

    def _short_of(self, blocked: Build) -> Iterator[Build]:
        """The step may have gone past the good builds, to ones that are too old for the repro."""
        known = self._finder.sources.nightlies.all_known(self._finder.target_of(blocked))
        left = [each for each in known if blocked.public < each.public < self._oldest_failing.public]
        left = [each for each in left if each not in self._tried]
        while left:
            middle = len(left) // 2
            verdict = self._try(left[middle])
            if verdict == "pass":
                yield left[middle]
            left = left[:middle] if verdict in ("pass", "fail") else left[middle + 1 :]

    def _try(self, build: Build) -> Verdict:
        if is_named(build, self._investigation.options.skip):
            return "unusable"
        self._tried.append(build)
        verdict: Verdict = "fail"
        with self._doubting():
            verdict = self._judge.settle(Subject(build))
        if verdict == "fail" and not self._doubts:
            self._oldest_failing = build
        return verdict

    def _nightlies(self) -> Iterator[Build]:
        last = self._tried[0]
        nightlies, target, step = self._finder.sources.nightlies, self._finder.target_of(last), 1
        while last.date:
            days = (last.date - dt.timedelta(days=step + more) for more in range(MOST_DAYS_MOVED + 1))
            found = next(filter(None, (nightlies.find(day, target) for day in days)), None)
            older = [each for each in nightlies.all_known(target) if each.date and each.date < last.date]
            beyond = [each for each in older if each.date and (last.date - each.date).days > step]
            if not (found or older):
                return
            last, step = found or (beyond[-1] if beyond else older[0]), step * _GROWTH
            yield last

    def _older_releases(self) -> list[Build]:
        """The newest first."""
        oldest = min(self._tried, key=lambda build: build.public)
        stages = self._investigation.repro.stages
        needs_torchrun = any(stage.launcher == "torchrun" and not stage.command and not stage.torch for stage in stages)
        try:
            versions = [each for each in self._finder.release_versions() if each < oldest.public]
        except MachineError as error:
            self._investigation.fall_back(f"The walk back could not go on into releases: {error}")
            return []
        usable = [each for each in reversed(versions) if each >= _FIRST_TORCHRUN or not needs_torchrun]
        return [build for build in (self._finder.release(each, [oldest]) for each in usable) if build.wheel]
