"""Experiments on the two builds of a boundary, and what each shows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import dirname
from typing import TypeVar

from bisector.cause.changes import Changes, Side
from bisector.failure import same_failure
from bisector.model.build import Candidate, Patch
from bisector.model.digest import digest
from bisector.model.errors import CancelledError
from bisector.model.failure import Failure
from bisector.model.observation import Trace
from bisector.model.result import Direction
from bisector.oracle import Finding, Oracle, Timeline, bisect, reduce

T = TypeVar("T")
Mixture = Callable[[Sequence[str]], Candidate]

_MOST_SUBSETS = 200  # those that need no run are not free either


@dataclass(frozen=True)
class Clues:
    """What the runs of the two builds say about which files matter. It orders guesses, and proves nothing."""

    traceback: tuple[str, ...] = ()  # paths below site-packages, the innermost first
    loaded: frozenset[str] = frozenset()

    def likeliest_first(self, paths: Iterable[str]) -> list[str]:
        return sorted(paths, key=lambda path: (self.distance(path), path))

    def distance(self, path: str) -> int:
        """0 for a file of the traceback, 1 for a loaded one beside such a file, 2 for any loaded one, else 3."""
        if path in self.traceback:
            return 0
        if path not in self.loaded:
            return 3
        return 1 if dirname(path) in map(dirname, self.traceback) else 2


@dataclass(frozen=True)
class Controls:
    """What each build did when it was given something of the other. One that is in neither field could not run it."""

    flipped: Side | None = None  # this build then behaved as the other
    unmoved: frozenset[Side] = frozenset()  # these behaved as ever


class Experiments:
    def __init__(
        self, oracle: Oracle, sides: tuple[Candidate, Candidate], direction: Direction, changes: Changes
    ) -> None:
        self.sides = sides
        self.changes = changes
        self.failing = Side.AFTER if direction == "regression" else Side.BEFORE
        self.passing = self.failing.other
        self._oracle = oracle
        self._direction: Direction = direction
        self._real_failures = [] if oracle.criterion.metric else oracle.failures(sides[self.failing])

    @property
    def clues(self) -> Clues:
        frames = [frame for failure in self._real_failures[:1] for frame in reversed(failure.frames)]
        runs = [run.observation for side in self.sides for run in self._oracle.runs(side)]
        return Clues(
            tuple(frame.file.rpartition("site-packages/")[2] for frame in frames),
            frozenset(module for run in runs for module in run.modules),
        )

    @property
    def real_failure(self) -> Failure | None:
        return next(iter(self._real_failures), None)

    @property
    def is_flaky(self) -> bool:
        return self._oracle.is_flaky

    @cached_property
    def traces(self) -> list[Trace]:
        return [self._oracle.trace(side) for side in self.sides]

    def flips_sentence(self, host: Side, what: str) -> str:
        return f"With only {what} taken from {self.name(host.other)}, {self.name(host)} behaves as that build does."

    def other_failure(self, candidate: Candidate) -> Failure | None:
        """How one failed that acts as neither side."""
        return next((each for run in self._oracle.runs(candidate) for each in run.observation.failures), None)

    def name(self, side: Side) -> str:
        return self.sides[side].label

    def with_files(self, host: Side, label: str, files: Mapping[str, bytes | None]) -> Candidate:
        wheel = self.changes.wheels[host]
        patch = Patch({path: content for path, content in files.items() if content != wheel.get(path)})
        return replace(self.sides[host], patch=patch, experiment=label) if patch else self.sides[host]

    def acts_as(self, candidate: Candidate) -> Side | None:
        """None for one that cannot run, or fails in another way."""
        verdict = self._oracle.verdict(candidate)
        if verdict == "fail" and not self.is_lookalike(candidate):
            return self.failing
        return self.passing if verdict == "pass" else None

    def stays(self, candidate: Candidate, side: Side) -> bool:
        """Whether it acts as this side, beyond luck."""
        if side == self.passing:
            self._oracle.firm_verdict(candidate)
        return self.acts_as(candidate) == side

    def has_run(self, candidate: Candidate) -> bool:
        return bool(self._oracle.runs(candidate))

    def is_lookalike(self, candidate: Candidate) -> bool:
        """Whether it matches `expect` without showing the real build's failure."""
        seen = self._oracle.failures(candidate)
        if not (candidate.experiment and seen and self._real_failures):
            return False
        if all(run.observation.outcome == "unusable" for run in self._oracle.runs(candidate)):
            return True  # the build itself cannot be imported, so the change was never tried
        if not self._oracle.has_output_of(candidate, self.sides[self.failing], self.sides[self.passing]):
            return True
        return not any(same_failure(real, failure) for real in self._real_failures for failure in seen)

    def controls(self, hosts: Sequence[Side], foreign: Callable[[Side], Candidate]) -> Controls:
        """Try each build in turn with what `foreign` gives it of the other, until one flips."""
        seen: dict[Side, Side | None] = {}
        for host in hosts:
            seen[host] = self.acts_as(foreign(host))
            if seen[host] == host.other:
                break
        if seen.get(self.passing) == self.passing and seen.get(self.failing) != self.failing:
            self._oracle.firm_verdict(foreign(self.passing))
            seen[self.passing] = self.acts_as(foreign(self.passing))
        flipped = [host for host in (self.passing, self.failing) if seen.get(host) == host.other]
        return Controls(next(iter(flipped), None), frozenset(host for host in seen if seen[host] == host))

    def search(self, timeline: Timeline, first: int = 0) -> Finding:
        return bisect(self._oracle, timeline, self._direction, (first, len(timeline) - 1))

    def confirms(self, host: Side, flipped: Candidate) -> bool:
        pair = (self.sides[host], flipped) if host == Side.BEFORE else (flipped, self.sides[host])
        finding = self._oracle.confirm(*pair, self._direction)
        if finding.reason == "budget":
            raise CancelledError
        return finding.status == "found" and not self.is_lookalike(flipped)

    def fewest(
        self,
        items: Sequence[T],
        mix: Callable[[Sequence[T]], Candidate | None],
        goal: Side,
        budget: int,
        on_fewer: Callable[[Sequence[T]], None] = lambda some: None,
    ) -> tuple[list[T], bool]:
        """The fewest items whose mixture acts as `goal`, and whether it was shown that each of them is needed."""
        best = len(items)
        tried: set[Candidate] = set()
        if any(failure.kind == "hang" for failure in self._real_failures):
            budget //= 2  # each costs a timeout

        def flips(some: Sequence[T]) -> bool | None:
            nonlocal best
            candidate = mix(some) if len(tried) <= budget else None
            tried.update([candidate] if candidate else [])
            side = self.acts_as(candidate) if candidate and len(tried) <= budget else None
            if side == goal and len(some) < best:
                best = len(some)
                on_fewer(some)
            return None if side is None else side == goal

        kept, is_minimal = reduce(items, flips, _MOST_SUBSETS)
        return kept, is_minimal and len(tried) <= budget


def label_for(paths: Sequence[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{len(paths)} files ({digest(sorted(paths))[:4]})"
