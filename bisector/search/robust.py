"""Statistics of a metric's samples that a few wild ones do not move. Higher is worse throughout."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from statistics import median

TIMEOUT = 1e100  # worse than any measurement, yet finite, so that two timeouts are equal
CLIPPED_JUMP_IN_SIGMAS = 0.95  # for normal noise, the mean jump between samples, clipped at its upper quartile
WILD_JUMP_IN_SIGMAS = 6
ROUNDING = 1e-9


class Noise:
    """Estimated from the jumps between successive samples of one position, which a slow drift hardly widens."""

    def __init__(self) -> None:
        self._jumps: list[float] = []  # sorted
        self._rounding = 0.0
        self._timeouts_come_and_go = False

    def add(self, earlier: float, later: float) -> None:
        if is_timeout(earlier) or is_timeout(later):
            self._timeouts_come_and_go |= earlier != later
        else:
            insort(self._jumps, abs(later - earlier))
            self._rounding = self._rounding or ROUNDING * abs(later)

    @property
    def sigma(self) -> float:
        jumps = self._jumps
        if not jumps:
            return 0.0
        middle, quartile = jumps[len(jumps) // 2], jumps[len(jumps) * 3 // 4]
        clip = min(quartile, 2.5 * middle) if middle else quartile  # a coarse metric mostly repeats itself
        below = bisect_left(jumps, clip)
        clipped_mean = (sum(jumps[:below]) + clip * (len(jumps) - below)) / len(jumps)
        return max(clipped_mean / CLIPPED_JUMP_IN_SIGMAS, self._rounding)

    @property
    def wild(self) -> bool:
        """Whether some sample lay too far from the one before it for normal noise."""
        return self._timeouts_come_and_go or max(self._jumps, default=0) > WILD_JUMP_IN_SIGMAS * self.sigma

    def error(self, *sample_sizes: int) -> float:
        """The standard error of a level, or of the difference of two, widened while the noise is little known."""
        return self.sigma * math.sqrt(sum(1 / size for size in sample_sizes)) * (1.05 + 2 / max(len(self._jumps), 1))


def shift(better: Sequence[float], worse: Sequence[float]) -> float:
    """How much higher `worse` lies: the Hodges-Lehmann estimate."""
    return median(high - low for high in worse for low in better)


def rank_score(better: Sequence[float], worse: Sequence[float]) -> float:
    """In standard errors, how much more often `worse` is the higher of two: the Mann-Whitney test."""
    lead = sum((high > low) - (high < low) for high in worse for low in better)
    return lead / math.sqrt(len(better) * len(worse) * (len(better) + len(worse) + 1) / 3)


def is_timeout(level: float) -> bool:
    return abs(level) > TIMEOUT / 4
