"""Experiments on the two builds of a boundary, and what each shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bisector.culprit.changes import Changes
from bisector.culprit.clues import Clues
from bisector.culprit.sides import Side
from bisector.failure import same_failure
from bisector.judge.hunt import Finding, Line
from bisector.model.build import Build, Overlay, Subject
from bisector.model.errors import CancelledError
from bisector.model.failure import Failure
from bisector.model.result import Direction
from bisector.search.ends import FAILING_END_TRIES
from bisector.window.investigation import Investigation


@dataclass(frozen=True)
class Controls:
    """What each build did when it was given something of the other. One that is in neither field could not run it."""

    flipped: Side | None = None  # this build then behaved as the other
    unmoved: frozenset[Side] = frozenset()  # these behaved as ever


class Lab:
    def __init__(
        self, investigation: Investigation, builds: tuple[Build, Build], direction: Direction, changes: Changes
    ) -> None:
        self.investigation = investigation
        self.builds = builds
        self.direction: Direction = direction
        self.changes = changes
        self.failing = Side.AFTER if direction == "regression" else Side.BEFORE
        self.passing = self.failing.other
        self._judge = investigation.judge
        self._subjects: dict[object, Subject] = {}
        self._real_failures = self._failures(self.plain(self.failing))

    @property
    def clues(self) -> Clues:
        frames = [frame for failure in self._real_failures[:1] for frame in reversed(failure.frames)]
        runs = [trial.observation for side in Side for trial in self._judge.history(self.plain(side))]
        return Clues(
            tuple(frame.file.rpartition("site-packages/")[2] for frame in frames),
            frozenset(module for run in runs for module in run.modules),
        )

    def afford(self, runs: int) -> int:
        """Fewer where each failing run costs a whole timeout."""
        return runs // 2 if any(failure.kind == "hang" for failure in self._real_failures) else runs

    def plain(self, side: Side) -> Subject:
        return Subject(self.builds[side])

    def with_files(self, host: Side, label: str, files: Mapping[str, bytes | None]) -> Subject:
        wheel = self.changes.wheels[host]
        differing = {path: content for path, content in files.items() if content != wheel.get(path)}
        return self._subject(host, Overlay(label, files=differing))

    def with_pins(self, host: Side, label: str, pins: Mapping[str, str | None]) -> Subject:
        return self._subject(host, Overlay(label, pins=pins))

    def acts_as(self, subject: Subject) -> Side | None:
        """None for one that cannot run, or fails in another way."""
        verdict = self._judge.settle(subject)
        if verdict == "fail" and not self.is_lookalike(subject):
            return self.failing
        return self.passing if verdict == "pass" else None

    def stays(self, subject: Subject, side: Side) -> bool:
        """Whether it acts as this side, beyond luck."""
        return (self._insist(subject) if side == self.passing else self.acts_as(subject)) == side

    def has_run(self, subject: Subject) -> bool:
        return bool(self._judge.history(subject))

    def is_lookalike(self, subject: Subject) -> bool:
        """Whether it matches `expect` without showing the real build's failure."""
        seen = self._failures(subject)
        if not (subject.overlay and seen and self._real_failures):
            return False
        if all(trial.observation.outcome == "unusable" for trial in self._judge.history(subject)):
            return True  # the build itself cannot be imported, so the overlay was never tried
        return not any(same_failure(real, failure) for real in self._real_failures for failure in seen)

    def controls(self, hosts: Sequence[Side], foreign: Callable[[Side], Subject]) -> Controls:
        """Try each build in turn with what `foreign` gives it of the other, until one flips."""
        seen: dict[Side, Side | None] = {}
        for host in hosts:
            seen[host] = self.acts_as(foreign(host))
            if seen[host] == host.other:
                break
        if seen.get(self.passing) == self.passing and seen.get(self.failing) != self.failing:
            seen[self.passing] = self._insist(foreign(self.passing))
        flipped = [host for host in (self.passing, self.failing) if seen.get(host) == host.other]
        return Controls(next(iter(flipped), None), frozenset(host for host in seen if seen[host] == host))

    def search(self, subjects: Sequence[Subject]) -> Finding:
        """The search that finds dates, with its confirmation and its turn to statistics when runs disagree."""
        return self.investigation.hunt(_Experiments(subjects, self), self.direction)

    def confirms(self, host: Side, flipped: Subject) -> bool:
        pair = [self.plain(host), flipped]
        conclusion = self.search(pair if host == Side.BEFORE else pair[::-1]).conclusion
        if conclusion.reason == "budget" and self.investigation.cancel:
            raise CancelledError
        return conclusion.status == "found"

    def _insist(self, subject: Subject) -> Side | None:
        """A pass may be luck, so one that the answer rests on is tried as often as a bad end would be."""
        while self.acts_as(subject) == self.passing and len(self._judge.history(subject)) < FAILING_END_TRIES:
            self._judge.observe([subject])
        side = self.acts_as(subject)
        self._judge.is_flaky |= side == self.failing and self._judge.criterion.metric is None
        return side

    def _subject(self, host: Side, overlay: Overlay) -> Subject:
        """One subject for one content, whatever it is called, so that each run is made and counted once."""
        if not (overlay.files or overlay.pins):
            return self.plain(host)
        content = (host, frozenset(overlay.files.items()), frozenset(overlay.pins.items()))
        return self._subjects.setdefault(content, Subject(self.builds[host], overlay))

    def _failures(self, subject: Subject) -> list[Failure]:
        criterion = self._judge.criterion
        trials = [] if criterion.metric else self._judge.history(subject)
        return list(filter(None, (criterion.sought_in(trial.observation) for trial in trials)))


class _Experiments(Line):
    def __init__(self, subjects: Sequence[Subject], lab: Lab) -> None:
        super().__init__(subjects)
        self._lab = lab

    def why_excluded(self, subject: Subject) -> str | None:
        return "its failure is not that of the real build" if self._lab.is_lookalike(subject) else None
