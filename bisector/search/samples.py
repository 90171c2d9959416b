"""Hands a metric search its samples.

The search is written as if it measured on demand. Each call plays it again from the start against the runs so far,
and the first sample that is missing becomes the next ask.
"""

import math
from collections.abc import Sequence
from statistics import median

from bisector.search.evidence import Record
from bisector.search.problem import MetricGoal, Probe, Problem
from bisector.search.robust import TIMEOUT, Noise, is_timeout
from bisector.search.splits import Terrain


class MissingSampleError(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


class UntestableError(Exception):
    def __init__(self, position: int, record: Record) -> None:
        self.position, self.record = position, record


class Samples:
    def __init__(self, problem: Problem, goal: MetricGoal, runs: Sequence[Probe]) -> None:
        self._sign = 1 if goal.worse == "higher" else -1
        self.threshold = None if goal.threshold is None else self._sign * goal.threshold
        # No costs: they change between calls, and the search must take the same path each time it is played.
        self.terrain = Terrain(problem.excluded)
        self.values: dict[int, list[float]] = {}
        self.noise = Noise()
        self._records: dict[int, Record] = {}
        self._runs = runs
        self._cursor = problem.confirm_from

    def take(self, position: int) -> float:
        """A sample made after all those taken so far, signed so that higher is worse."""
        record = self._records.setdefault(position, Record(first_run=self._cursor))
        while position not in self.terrain.excluded and (not record.blocked or record.deserves_retry):
            run = self._next_run(position)
            if run.verdict == "fail" or (run.verdict == "pass" and run.value is not None and not math.isnan(run.value)):
                record.add(self._cursor, "pass")
                value = TIMEOUT if run.value is None else max(min(self._sign * run.value, TIMEOUT), -TIMEOUT)
                if position in self.values:
                    self.noise.add(self.values[position][-1], value)
                self.values.setdefault(position, []).append(value)
                return value
            record.add(self._cursor, "unusable" if run.verdict == "unusable" else "other_failure")
        self.terrain.walls.add(position)
        raise UntestableError(position, record)

    def take_pair(self, sides: dict[int, list[float]]) -> None:
        """One more sample for each side, in an order that turns round each time, so that a drift cancels out."""
        order = list(sides)
        for position in order[::-1] if len(sides[order[0]]) % 2 else order:
            sides[position].append(self.take(position))

    def levels(self, sides: dict[int, list[float]]) -> tuple[float, float] | None:
        """The typical values of two sides, in order of time and as they were printed; None with a timeout."""
        before, after = (self._sign * median(sides[position]) for position in sorted(sides))
        return None if is_timeout(before) or is_timeout(after) else (before, after)

    def _next_run(self, position: int) -> Probe:
        for index in range(self._cursor, len(self._runs)):
            if self._runs[index].position == position:
                self._cursor = index + 1
                return self._runs[index]
        raise MissingSampleError(position)
