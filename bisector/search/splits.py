"""Where to cut a window: evenly, away from untestable builds, and on installed ones where that is free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

# Untestable builds come in stretches, so what lies between two of them is probably untestable too.
ENCLOSED_WEIGHT = 0.25


@dataclass(frozen=True)
class Terrain:
    """Which positions can be run, and at what cost."""

    excluded: frozenset[int]
    walls: set[int] = field(default_factory=set)  # were run, and gave no verdict
    install_costs: Mapping[int, float] = field(default_factory=dict)

    def is_usable(self, position: int) -> bool:
        return position not in self.walls and position not in self.excluded

    def usable(self, low: int, high: int) -> list[int]:
        """The positions strictly between two others that are not known to be untestable."""
        return [position for position in range(low + 1, high) if self.is_usable(position)]

    def install_cost(self, position: int) -> float:
        return self.install_costs.get(position, 0.0)

    def halvings(self, low: int, high: int) -> int:
        return len(self.usable(low, high)).bit_length()

    def splits(self, low: int, high: int, count: int = 1) -> list[int]:
        """Up to `count` usable positions between `low` and `high`; none when there are none."""
        edges = [low, *sorted(wall for wall in self.walls if low < wall < high), high]
        gaps, weights = [], []
        for left, right in pairwise(edges):
            if right - left > 1 and (gap := self.usable(left, right)):
                gaps.append(gap)
                weights.append(len(gap) * (1 if left == low or right == high else ENCLOSED_WEIGHT))
        shares = [0] * len(gaps)
        for _ in range(min(count, sum(map(len, gaps)))):
            with_room = (index for index, gap in enumerate(gaps) if shares[index] < len(gap))
            shares[max(with_room, key=lambda index: weights[index] / (shares[index] + 1))] += 1
        return [cut for gap, share in zip(gaps, shares, strict=True) if share for cut in self._cut(gap, share)]

    def _cut(self, gap: Sequence[int], count: int) -> list[int]:
        """Cut into `count + 1` parts. A cut moves to a cheaper position if the worst case needs no more rounds."""
        total = len(gap) + 1
        widest = 1
        while widest * (count + 1) < total:
            widest *= count + 1
        cuts: list[int] = []
        done = 0
        for parts_after in range(count, 0, -1):
            even = done + (total - done) // (parts_after + 1)
            allowed = range(max(done + 1, total - parts_after * widest), min(done + widest, total - parts_after) + 1)
            bargain = self.install_cost(gap[even - 1]) / 2
            options = [(self.install_cost(gap[rank - 1]), abs(rank - even), rank) for rank in allowed]
            done = min((option for option in options if option[0] < bargain), default=(0, 0, even))[2]
            cuts.append(gap[done - 1])
        return cuts
