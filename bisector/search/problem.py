"""The terms of a search. Positions count from the oldest, 0, to the newest, `size - 1`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bisector.model.observation import Verdict
from bisector.model.result import Direction, Reason

Purpose = Literal["end", "narrow", "confirm"]


@dataclass(frozen=True)
class MetricGoal:
    worse: Literal["higher", "lower"] = "higher"
    threshold: float | None = None  # a value beyond this is bad; None compares the two ends


@dataclass(frozen=True)
class Problem:
    size: int
    direction: Direction = "regression"  # a regression fails at the newest end, a fix at the oldest
    flaky: bool = False
    metric: MetricGoal | None = None
    confirm_passing: int = 3
    confirm_failing: int = 2
    confirm_from: int = 0  # runs before this index never count as confirmation
    jobs: int = 1
    excluded: frozenset[int] = frozenset()  # known to be untestable without a run
    run_cost: float = 1.0
    install_costs: Mapping[int, float] = field(default_factory=dict, hash=False)  # on top of a run; absent: none
    guess: tuple[int, int] | None = None  # where the change may lie: these two are run before the window is halved

    def sides(self, low: int, high: int) -> tuple[int, int]:
        """The passing and the failing side of a boundary."""
        return (low, high) if self.direction == "regression" else (high, low)


@dataclass(frozen=True, slots=True)
class Probe:
    position: int
    verdict: Verdict
    # With a metric, a finished run is a "pass" with its value, and a timeout is a "fail" with none.
    value: float | None = None


@dataclass(frozen=True)
class Ask:
    """Run each of these positions once. At most `jobs` of them, which may run side by side and may repeat."""

    positions: tuple[int, ...]
    purpose: Purpose
    low: int  # the change is thought to lie between `low` and `high`
    high: int
    steps_left: int  # an estimate, in runs
    likely_next: tuple[int, ...] = ()  # worth fetching meanwhile, the most useful first


@dataclass(frozen=True)
class Conclusion:
    status: Literal["found", "range", "inconclusive"]
    reason: Reason | None = None
    before: int | None = None  # in order of time; both None when inconclusive
    after: int | None = None
    confidence: float | None = None
    levels: tuple[float, float] | None = None  # a metric's typical value before and after (or at the two ends)
    notes: tuple[str, ...] = ()  # whole sentences; "{12}" stands for the name of position 12

    @staticmethod
    def at_boundary(low: int, high: int) -> "Conclusion":
        """For two confirmed sides with nothing testable between them."""
        if high - low == 1:
            return Conclusion("found", None, low, high)
        return Conclusion("range", "untestable", low, high)
