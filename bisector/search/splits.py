"""Where to cut a window: evenly, away from untestable builds, and on installed ones where that is free."""

from collections.abc import Sequence
from itertools import pairwise

from bisector.search.evidence import Evidence

# Untestable builds come in stretches, so what lies between two of them is probably untestable too.
ENCLOSED_WEIGHT = 0.25


def choose_splits(evidence: Evidence, low: int, high: int, count: int) -> list[int]:
    """Up to `count` usable positions between `low` and `high`; none when there are none."""
    walls = [low, *sorted(wall for wall in evidence.blocked & evidence.records.keys() if low < wall < high), high]
    gaps = [evidence.usable(left, right) for left, right in pairwise(walls)]
    weights = [len(gap) * (1 if index in (0, len(gaps) - 1) else ENCLOSED_WEIGHT) for index, gap in enumerate(gaps)]
    shares = [0] * len(gaps)
    for _ in range(min(count, sum(map(len, gaps)))):
        with_room = (index for index, gap in enumerate(gaps) if shares[index] < len(gap))
        shares[max(with_room, key=lambda index: weights[index] / (shares[index] + 1))] += 1
    return [cut for gap, share in zip(gaps, shares, strict=True) if share for cut in _cut(evidence, gap, share)]


def following_splits(evidence: Evidence, low: int, high: int, cuts: Sequence[int]) -> list[int]:
    """The next cut for each way in which the present ones can turn out, the widest part first."""
    parts = sorted(pairwise([low, *sorted(cuts), high]), key=lambda part: part[0] - part[1])
    return [cut for part in parts for cut in choose_splits(evidence, *part, count=1)]


def halvings(evidence: Evidence, low: int, high: int) -> int:
    return len(evidence.usable(low, high)).bit_length()


def _cut(evidence: Evidence, gap: Sequence[int], count: int) -> list[int]:
    """Cut into `count + 1` parts. A cut moves to a cheaper position only if the worst case needs no more rounds."""
    total = len(gap) + 1
    widest = 1
    while widest * (count + 1) < total:
        widest *= count + 1
    cuts: list[int] = []
    done = 0
    for parts_after in range(count, 0, -1):
        even = done + (total - done) // (parts_after + 1)
        allowed = range(max(done + 1, total - parts_after * widest), min(done + widest, total - parts_after) + 1)
        bargain = evidence.install_cost(gap[even - 1]) / 2
        cheaper = [(evidence.install_cost(gap[rank - 1]), abs(rank - even), rank) for rank in allowed]
        done = min((option for option in cheaper if option[0] < bargain), default=(0, 0, even))[2]
        cuts.append(gap[done - 1])
    return cuts
