"""Reducing a set of changes to those that flip the verdict."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class _OutOfBudgetError(Exception):
    pass


class _Trials(Generic[T]):
    """Tries each subset, given as ranks, at most once, and keeps the smallest that flipped."""

    def __init__(self, items: Sequence[T], flips: Callable[[Sequence[T]], bool | None], budget: int) -> None:
        self.items, self.flips, self.budget = items, flips, budget
        self.best = tuple(range(len(items)))
        self.seen: dict[tuple[int, ...], bool | None] = {(): False, self.best: True}

    def __call__(self, ranks: Sequence[int]) -> bool | None:
        subset = tuple(sorted(ranks))
        if subset not in self.seen:
            if self.budget <= 0:
                raise _OutOfBudgetError
            self.budget -= 1
            self.seen[subset] = self.flips([self.items[rank] for rank in subset])
        if self.seen[subset] and len(subset) < len(self.best):
            self.best = subset
        return self.seen[subset]


def reduce(items: Sequence[T], flips: Callable[[Sequence[T]], bool | None], budget: int) -> tuple[list[T], bool]:
    """A subset that flips the verdict, and whether it was shown that no single item can be left out of it.

    All of `items`, likeliest first, flip the verdict and none of them do not. `flips` is called at most `budget`
    times, and answers None for a mixture that failed in another way; such a mixture counts as not flipping.
    """
    trials = _Trials(items, flips, budget)
    try:
        _collect_needed(trials)
        _drop_spares(trials)
    except _OutOfBudgetError:
        minimal = False
    else:
        minimal = True
    return [items[rank] for rank in trials.best], minimal


def _collect_needed(trials: _Trials[T]) -> None:
    """The last item of the shortest flipping prefix is needed. Keep it, and search again among those before it."""
    needed: list[int] = []
    length = len(trials.items)
    while length and not trials(needed):
        length = _shortest_prefix(trials, needed, length) - 1
        needed.append(length)
        # Items that only keep a mixture working look needed too, and can hide one that is enough alone.
        if None in trials.seen.values() and trials([length]):
            return


def _shortest_prefix(trials: _Trials[T], needed: list[int], flipping: int) -> int:
    """Halve the odds, not the count: an item's odds are taken to fall as one over its rank."""
    too_short = 0
    while flipping - too_short > 1:
        middle = int(((too_short + 0.5) * (flipping + 0.5)) ** 0.5)
        middle = min(max(middle, too_short + 1), flipping - 1)
        if trials([*range(middle), *needed]):
            flipping = middle
        else:
            too_short = middle
    return flipping


def _drop_spares(trials: _Trials[T]) -> None:
    """Mixtures that fail in another way can leave spare items, so each is left out once more."""
    while any(trials([rank for rank in trials.best if rank != spare]) for spare in reversed(trials.best)):
        pass
