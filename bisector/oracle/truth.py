"""For `compare`: the good end's output is the truth, and repeated runs show what varies anyway."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bisector.model.build import Candidate
from bisector.model.failure import Failure
from bisector.model.observation import Observation, Run
from bisector.model.output import Output
from bisector.model.units import format_share

if TYPE_CHECKING:
    from bisector.outputs import Comparison

MOST = 0.499  # of a difference. One of two equal steps counts.
_DETOUR = 1.25
_RUNS_OF_STEADY_OUTPUT, _RUNS_OF_NOISY_OUTPUT, _RUNS_OF_A_FLAKY_DIFFERENCE = 3, 5, 12

Outputs = tuple[Output, ...]


@dataclass(frozen=True)
class Compare:
    """The part of a criterion that judges a run by its output."""

    names: tuple[str, ...]
    rtol: float | None = None
    atol: float | None = None
    cut: float = MOST  # without a tolerance, a run fails if it has more than this share of the bad end's difference
    comparison: "Comparison | None" = None  # once both ends have run

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def failure(self, observation: Observation) -> Failure | None:
        comparison, outputs = self.comparison, observation.outputs
        if comparison is None or observation.outcome != "passed" or not (place := comparison.mismatch(outputs)):
            return None
        if not self.has_tolerance and comparison.share(outputs) <= self.cut:
            return None
        now, before = comparison.show(place, outputs), comparison.show(place)
        message = f'{comparison.where(place, outputs)} is "{now}", not "{before}"'
        return Failure(kind="difference", type=", ".join(self.names), message=message)

    def lack(self, outputs: Outputs) -> str | None:
        """Why this output is no pass, though none of it differs."""
        if self.comparison is None or not (place := self.comparison.lacking(outputs)):
            return None
        where, before = self.comparison.where(place, outputs), self.comparison.show(place)
        return f'its output has nothing to compare with "{before}" ({where})'

    def detail(self, observation: Observation) -> str | None:
        if failure := self.failure(observation):
            return failure.message
        if lack := self.lack(observation.outputs):
            return lack
        largest = self.comparison.largest(observation.outputs) if self.comparison else 0.0
        return f"differs by up to {format_share(largest)}" if largest else None

    def is_nearer_to_bad(self, ours: Sequence[Outputs], bad: Sequence[Outputs], good: Sequence[Outputs]) -> bool:
        """True where there is nothing to tell by."""
        if not (self.comparison and ours and bad and good):
            return True
        share = self.comparison.share
        return any(2 * share(one, other) <= share(good[0], other) for one in ours for other in bad)

    def lies_between(self, ours: Sequence[Outputs], bad: Sequence[Outputs]) -> bool:
        """Between the truth and `bad`. True where there is nothing to tell by."""
        if not (self.comparison and ours and bad):
            return True
        share = self.comparison.share
        one, end = max(ours, key=share), max(bad, key=share)
        return share(one) + share(one, end) <= _DETOUR * share(end)


class Truth:
    """Whose output is right, and which builds it is set against to learn where to look."""

    def __init__(self, runs: Callable[[Candidate], Sequence[Run]]) -> None:
        self.good: Candidate | None = None
        self.others: tuple[Candidate, ...] = ()
        self.cut: float | None = None
        self.is_pinned = False  # until then, each search takes its own ends
        self.learned_by = -math.inf  # the latest run that chose where to look, which no boundary may count as proof
        self._runs = runs
        self._learned: tuple[object, Comparison | None] = ((), None)

    def outputs(self, candidate: Candidate) -> list[Outputs]:
        return [run.observation.outputs for run in self._runs(candidate) if run.observation.outcome == "passed"]

    def finishes(self, candidate: Candidate) -> bool:
        """As a rule."""
        return 2 * len(self.outputs(candidate)) >= len(self._runs(candidate)) > 0

    def applied_to(self, compare: Compare, *, flaky: bool) -> Compare:
        ends = [self.good, *self.others] if self.good else []
        if self._learned[0] != (state := (flaky, [[run.id for run in self._runs(end)] for end in ends])):
            runs, comparison = list(map(self.outputs, ends)), None
            if runs and runs[0] and any(runs[1:]):
                from bisector.outputs import Comparison

                comparison = Comparison(runs[0], runs[1:], compare.rtol, compare.atol, flaky=flaky)
            self._learned = state, comparison
        return replace(compare, comparison=self._learned[1], cut=compare.cut if self.cut is None else self.cut)

    def settle(self, passing: Candidate, failing: Candidate) -> None:
        """After the first boundary, finer searches and experiments ask which of its two sides a run is nearer to."""
        comparison, self.is_pinned = self._learned[1], True
        if self.cut is None and comparison:
            low, high = (max(map(comparison.share, self.outputs(side)), default=0.0) for side in (passing, failing))
            self.cut = (low + min(high, 1.0)) / 2 if low < high else MOST

    def owed(self, comparison: "Comparison | None", *, is_flaky: bool) -> list[Candidate]:
        """The builds that need one more run. They take turns, so that what drifts with time shows as noise."""
        ends = list(dict.fromkeys([self.good, *self.others])) if self.good else []
        if unseen := [end for end in ends if not self._runs(end)]:
            return unseen
        if not ends or not self.finishes(ends[0]):
            return []
        is_noisy = comparison is not None and comparison.is_noisy
        alike = {*self.outputs(ends[0])}
        unlike = [
            each for each in ends[1:] if self.finishes(each) and (is_flaky or len({*alike, *self.outputs(each)}) > 1)
        ]
        wanted = _RUNS_OF_NOISY_OUTPUT if is_noisy else _RUNS_OF_STEADY_OUTPUT
        wanted = _RUNS_OF_A_FLAKY_DIFFERENCE if is_flaky else wanted
        owed = [each for each in (ends[0], *unlike) if unlike and len(self.outputs(each)) < wanted]
        # Stored runs of each build may be from a time of their own.
        return owed or [
            each for each in (ends[0], *unlike) if unlike and is_noisy and all(run.stored for run in self._runs(each))
        ]
