"""Statistics of a metric's samples that a few wild ones do not move. Higher is worse throughout."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

TIMEOUT = 1e100  # worse than any measurement, yet finite, so that two timeouts are equal
CLIPPED_JUMP_IN_SIGMAS = 0.95  # for normal noise, the mean jump between samples, clipped at its upper quartile
ROUNDING = 1e-9


@dataclass(frozen=True)
class Noise:
    sigma: float
    jumps: int  # how many differences it was estimated from

    @staticmethod
    def of(series: Iterable[Sequence[float]]) -> "Noise":
        """From the jumps between successive samples of one position, which a slow drift hardly widens."""
        finished = [[value for value in values if not is_timeout(value)] for values in series]
        jumps = sorted(abs(later - earlier) for values in finished for earlier, later in pairwise(values))
        if not jumps:
            return Noise(0.0, 0)
        quartile = jumps[len(jumps) * 3 // 4]
        sigma = fmean([min(jump, quartile) for jump in jumps]) / CLIPPED_JUMP_IN_SIGMAS
        rounding = ROUNDING * min(abs(value) for values in finished for value in values)
        return Noise(max(sigma, rounding), len(jumps))

    def error(self, *sample_sizes: int) -> float:
        """The standard error of a level, or of the difference of two, widened while the noise is little known."""
        return self.sigma * math.sqrt(sum(1 / size for size in sample_sizes)) * (1.05 + 2 / max(self.jumps, 1))


def shift(better: Sequence[float], worse: Sequence[float]) -> float:
    """How much higher `worse` lies: the Hodges-Lehmann estimate."""
    return median(high - low for high in worse for low in better)


def is_timeout(level: float) -> bool:
    return abs(level) > TIMEOUT / 4
