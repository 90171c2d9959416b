"""Where a flaky bug begins, with unknown failure rates on both sides.

The usable positions form a line from the passing end to the failing end. Hypothesis `k` says that `line[k]` is the
first with the bug. So hypothesis 0 says that nothing changed: every position fails at one rate.
"""

import numpy as np
from numpy.typing import NDArray

from bisector.search.evidence import Evidence

Floats = NDArray[np.float64]

GOOD_RATES = np.array([0.0005, 0.01, 0.03, 0.08, 0.16, 0.3])
GOOD_PRIOR = np.array([0.70, 0.16, 0.07, 0.04, 0.02, 0.01])
BAD_RATES = np.array([0.02, 0.05, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98])
BAD_PRIOR = np.array([0.02, 0.04, 0.07, 0.08, 0.09, 0.09, 0.09, 0.09, 0.08, 0.08, 0.08, 0.08, 0.11])
NO_CHANGE_PRIOR = 0.1
LEAST_CONTRAST = 3  # a bug makes failures at least this many times as common
# An untestable stretch is likelier by its length, but never so likely that its sides need no runs.
HEAVIEST_GAP = 20
LONGEST_BURST = 16
BURSTS = np.array([1, 2, 4, 8, LONGEST_BURST])

RATE_PRIOR = GOOD_PRIOR[:, None] * (GOOD_RATES[:, None] * LEAST_CONTRAST <= BAD_RATES)
RATE_PRIOR *= BAD_PRIOR / RATE_PRIOR.sum(axis=0)
_GOOD_LOGS = np.log([1 - GOOD_RATES, GOOD_RATES])
_BAD_LOGS = np.log([1 - BAD_RATES, BAD_RATES])
_GOOD_STREAKS = (1 - GOOD_RATES[:, None]) ** np.arange(LONGEST_BURST + 1)
_BAD_STREAKS = (1 - BAD_RATES[:, None]) ** np.arange(LONGEST_BURST + 1)
_TINY = 1e-300


class Posterior:
    def __init__(self, evidence: Evidence) -> None:
        self.line = evidence.terrain.usable(-1, evidence.last + 1)
        if evidence.passing_end:
            self.line.reverse()
        counts = np.zeros((evidence.last + 1, 2))
        for position in evidence.tested:
            record = evidence[position]
            counts[position] = record.passes, record.fails
        self.counts = counts[self.line]
        gaps = np.minimum(np.abs(np.diff(self.line)), HEAVIEST_GAP)
        self._log_prior = np.log(np.append(NO_CHANGE_PRIOR, gaps * ((1 - NO_CHANGE_PRIOR) / gaps.sum())))
        self._update()

    def suppose(self, index: int, failed: bool) -> None:
        """Add a run that has not been made, to plan the runs beside it."""
        self.counts[index, int(failed)] += 1
        self._update()

    def _update(self) -> None:
        before = self.counts.cumsum(axis=0) - self.counts
        log_good, log_bad = before @ _GOOD_LOGS, (self.counts.sum(axis=0) - before) @ _BAD_LOGS
        top_good, top_bad = log_good.max(axis=1), log_bad.max(axis=1)
        good, bad = np.exp(log_good - top_good[:, None]), np.exp(log_bad - top_bad[:, None])
        good, bad = good * (bad @ RATE_PRIOR.T), bad * (good @ RATE_PRIOR)
        total = bad.sum(axis=1) + _TINY
        log_mass = self._log_prior + top_good + top_bad + np.log(total)
        mass = np.exp(log_mass - log_mass.max())
        self.mass: Floats = mass / mass.sum()
        # [k, n]: under hypothesis k, the chance of n passes in a row without the bug, and with it.
        self._good_streaks: Floats = good @ _GOOD_STREAKS / total[:, None]
        self._bad_streaks: Floats = bad @ _BAD_STREAKS / total[:, None]

    @property
    def bug_rate(self) -> float:
        return float(1 - self.mass @ self._bad_streaks[:, 1])

    @property
    def entropy(self) -> float:
        return float(-self.mass @ np.log(self.mass + _TINY))

    def failure_chance(self, index: int) -> float:
        return float(1 - self._expected(self._good_streaks, self._bad_streaks)[index, 1])

    def bursts(self) -> tuple[Floats, Floats]:
        """The information gained and the runs spent by running each position until it fails, for each of BURSTS."""
        streaks = self._expected(self._good_streaks, self._bad_streaks)
        unexplained = self._expected(_entropy(self._good_streaks[:, BURSTS]), _entropy(self._bad_streaks[:, BURSTS]))
        return _entropy(streaks[:, BURSTS]) - unexplained, streaks.cumsum(axis=1)[:, BURSTS - 1]

    def _expected(self, if_good: Floats, if_bad: Floats) -> Floats:
        """For each position, the mean over the hypotheses: it has the bug under those up to its own index."""
        expected: Floats = self.mass @ if_good + (self.mass[:, None] * (if_bad - if_good)).cumsum(axis=0)
        return expected

    def sides(self, first: int, last: int) -> tuple[int, int]:
        """The positions, in order of time, that enclose the hypotheses from `first` to `last`."""
        low, high = sorted((self.line[first - 1], self.line[last]))
        return low, high

    def credible(self, share: float) -> tuple[tuple[int, int], float]:
        """The central interval that holds this share of a change, if there is one, and the chance that it holds one."""
        running = self.mass[1:].cumsum()
        tail = running[-1] * (1 - share) / 2
        first, last = (int(index) + 1 for index in running.searchsorted([tail, running[-1] - tail]))
        return self.sides(first, last), min(float(self.mass[first : last + 1].sum()), 1.0)


def _entropy(chance: Floats) -> Floats:
    chance = chance.clip(1e-12, 1 - 1e-12)
    entropy: Floats = -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
    return entropy
