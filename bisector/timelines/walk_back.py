"""With no good build given: step back from the bad one, further each time, through nightlies and then releases."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bisector.model.build import Build, BuildSpec, Candidate
from bisector.model.errors import CancelledError, MachineError
from bisector.model.observation import Verdict
from bisector.model.result import Reason
from bisector.oracle import Finding, Oracle, Timeline, bisect
from bisector.oracle.runs import NoControlError
from bisector.repro import Repro
from bisector.timelines.builds import BuildTimeline, is_named
from bisector.timelines.finder import MOST_DAYS_MOVED, Finder

_GROWTH = 3  # of the step in days: an install costs more than the extra halving that a long step needs
_MOST_DOUBTS = 4  # builds that look like a fault of the machine, before it is believed
_WHY_NOT_BAD: dict[Verdict, Reason] = {
    "pass": "both_pass",
    "other_failure": "wrong_failure",
    "unusable": "end_unusable",
}


def walk_back(oracle: Oracle, finder: Finder, repro: Repro, bad: Build, skip: Sequence[BuildSpec]) -> Finding:
    walk = _Walk(oracle, finder, repro, bad, skip)
    try:
        finding = walk.search()
        if finding.status == "inconclusive" and finding.reason != "budget" and oracle.overturns_stored(finding.ends):
            return walk_back(oracle, finder, repro, bad, skip)
    except CancelledError:
        return walk.inconclusive("budget")
    return finding


def passing_nightly(oracle: Oracle, finder: Finder, repro: Repro, bad: Build) -> Build | None:
    """The same steps back, as far as the first nightly that passes."""
    return next(_Walk(oracle, finder, repro, bad, ()).passing_nightlies(), None)


class _Walk:
    def __init__(self, oracle: Oracle, finder: Finder, repro: Repro, bad: Build, skip: Sequence[BuildSpec]) -> None:
        self._oracle = oracle
        self._finder = finder
        self._repro = repro
        self._skip = skip
        self._tried = [bad]  # the newest first
        self._oldest_failing = bad
        self._doubts: list[NoControlError] = []  # failures that look like the machine's, until a build passes

    def search(self) -> Finding:
        oracle, bad = self._oracle, self._tried[0]
        oracle.seek_failure_of(Candidate(bad))
        with self._doubting():
            if oracle.criterion.metric is None and (verdict := oracle.firm_verdict(Candidate(bad))) != "fail":
                is_final = verdict != "pass" or not oracle.criterion.compare  # else it has nothing to differ from yet
                if is_final:
                    return self.inconclusive(_WHY_NOT_BAD[verdict])
        for good in self._passing_builds():
            # Up to the bad end itself where one timeline can hold both, so that the answer is checked against it.
            newer = bad if (good.date is None) == (bad.date is None) else self._oldest_failing
            finding = bisect(oracle, BuildTimeline(self._finder, good, newer, self._skip), "regression")
            if finding.reason != "both_fail" and (finding.reason != "both_pass" or not oracle.criterion.is_relative):
                return finding  # else it passed by luck, or is no faster
        if self._doubts:
            raise self._doubts[0]
        return self.inconclusive("both_pass" if oracle.criterion.is_relative else "both_fail")

    def inconclusive(self, reason: Reason) -> Finding:
        builds = sorted(self._tried, key=lambda build: (build.public, build.date))
        return Finding(
            "inconclusive", reason, "regression", Timeline(list(map(Candidate, builds))), (0, len(builds) - 1)
        )

    @contextmanager
    def _doubting(self) -> Iterator[None]:
        try:
            yield
        except NoControlError as error:
            self._doubts.append(error)
            if len(self._doubts) > _MOST_DOUBTS:
                raise self._doubts[0] from None

    def passing_nightlies(self) -> Iterator[Build]:
        for build in self._nightlies():
            verdict = self._try(build)
            if verdict == "pass":
                yield build
            elif verdict != "fail":
                yield from self._short_of(build)

    def _passing_builds(self) -> Iterator[Build]:
        yield from self.passing_nightlies()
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
        known = self._finder.project.nightlies.all_known(self._finder.target_of(blocked))
        left = [each for each in known if blocked.public < each.public < self._oldest_failing.public]
        left = [each for each in left if each not in self._tried]
        while left:
            middle = len(left) // 2
            verdict = self._try(left[middle])
            if verdict == "pass":
                yield left[middle]
            left = left[:middle] if verdict in ("pass", "fail") else left[middle + 1 :]

    def _try(self, build: Build) -> Verdict:
        if is_named(build, self._skip):
            return "unusable"
        self._tried.append(build)
        verdict: Verdict = "fail"
        with self._doubting():
            verdict = self._oracle.verdict(Candidate(build))
        if self._oracle.criterion.compare and self._oracle.outputs(Candidate(build)):
            return "pass"  # it can be the good end, however it differs from the last one
        if verdict == "fail" and not self._doubts:
            self._oldest_failing = build
        return verdict

    def _nightlies(self) -> Iterator[Build]:
        last = self._tried[0]
        nightlies, target, step = self._finder.project.nightlies, self._finder.target_of(last), 1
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
        try:
            versions = [each for each in self._finder.release_versions() if each < oldest.public]
        except MachineError as error:
            self._finder.notes.fall_back(f"The walk back could not go on into releases: {error}")
            return []
        usable = [each for each in reversed(versions) if not self._finder.project.is_too_old(each, self._repro)]
        return [build for build in (self._finder.release(each, [oldest]) for each in usable) if build.wheel]
