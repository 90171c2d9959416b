"""Learn from repeated runs where other builds differ from the good one, and measure any run at those places.

A number differs only if all the runs of one build lie apart from all of the other's, by much more than they vary.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bisector.model.output import Output
from bisector.outputs.lines import varying_words
from bisector.outputs.tables import Key, Numbers, Table, read_tables

Outputs = tuple[Output, ...]
Tables = dict[Key, Table]
Mask = NDArray[np.bool_]

_GAP = 3.0  # between two builds' ranges, in widths of a range
_BAND = 2.0  # round the good build's value, in the same widths
_NEIGHBOURS = 2  # a few runs can agree by chance, so a number is taken to vary as much as those beside it
_FEW_LINES = 8  # so few alike need not be one quantity, and seldom agree by chance
_FAR = 10.0  # from the good build's value, in widths of its own range: then it does not matter how the other varies
_RUNS_TO_BE_STEADY = 5


@dataclass(frozen=True)
class Mismatch:
    """A number of a table, or with no `index` the table itself: lines or a tensor that one side lacks."""

    key: Key
    index: int | None = None


@dataclass(frozen=True)
class _Numbers:
    """What is known of one table. The arrays have its shape."""

    truth: Numbers
    differs: Mask
    noise: Numbers
    allowed: Numbers  # by the tolerance
    scale: Numbers
    erratic: Mask  # steady, or nearly, on the good build alone, so that any other value is the whole difference

    def gaps(self, one: Numbers, other: Numbers) -> Numbers:
        gaps = _apart(one, other)
        return np.where(self.differs & (gaps > _BAND * self.noise), gaps, 0.0)

    def beyond(self, values: Numbers) -> Mask:
        return self.gaps(values, self.truth) > self.allowed

    def relative(self, one: Numbers, other: Numbers) -> Numbers:
        gaps = self.gaps(one, other)
        with np.errstate(all="ignore"):
            sizes = np.minimum(gaps / self.scale, 1e6)
        return np.where(gaps == 0, 0.0, np.where(self.erratic | np.isinf(gaps), 1.0, sizes))


class Comparison:
    def __init__(
        self,
        good: Sequence[Outputs],
        others: Sequence[Sequence[Outputs]],
        rtol: float | None = None,
        atol: float | None = None,
        *,
        flaky: bool = False,
    ) -> None:
        """The runs of the good build, and of each other. With `flaky`, a difference need not show in every run."""
        self._rtol, self._atol, self._flaky = rtol or 0.0, atol or 0.0, flaky
        self._patterns = varying_words(["\n".join(output.text for output in run) for run in good])
        self._unordered: frozenset[Key] = frozenset()
        self._unordered = frozenset(key for runs in (good, *others) for key in _shuffled(self._read_all(runs)))
        self._good, self._others = self._read_all(good), [self._read_all(runs) for runs in others if runs]
        self._is_steady = len(good) >= _RUNS_TO_BE_STEADY
        self._reference = self._good[0]
        self._numbers: dict[Key, _Numbers] = {}
        self._found: dict[Outputs, Mismatch | None] = {}
        self._distances: dict[tuple[Outputs, Outputs | None], float] = {}
        self.compared = self.varying = 0  # how many numbers
        self.has_erratic = False  # some number is steady on the good build, and on another is so only at times
        steady = [key for key in self._reference if len({_count(run, key) for run in self._good}) == 1]
        self.varying_lines = sum(map(len, self._reference.values())) - sum(len(self._reference[key]) for key in steady)
        for key in steady:
            self._learn(key)
        self._missing = [key for key in steady if any(self._shows(runs, key, fewer=True) for runs in self._others)]
        self._added: list[Key] = []
        self._order: list[Key] = []
        for runs in self._others:
            self._learn_words(runs, steady)
        self.all_varies = bool(self._reference) and not (steady or self._added)  # so nothing can be compared

    @property
    def is_empty(self) -> bool:
        return not any(run for runs in (self._good, *self._others) for run in runs)

    @property
    def is_noisy(self) -> bool:
        counts = [[{key: len(run[key]) for key in run} for run in runs] for runs in (self._good, *self._others)]
        return bool(self.varying or self._patterns) or any(each != runs[0] for runs in counts for each in runs)

    @cached_property
    def whole(self) -> float:
        """The other builds' distance from the good one."""
        return min(filter(None, (self._distance(run, None) for run in self._runs_of_others())), default=0.0)

    def mismatch(self, outputs: Outputs) -> Mismatch | None:
        """The first place that is beyond the noise and the tolerance."""
        if outputs not in self._found:
            run = self._read(outputs)
            places = [*self._first_numbers(run), *map(Mismatch, self._changed_tables(run, self._reference))]
            names = list(dict.fromkeys(name for name, _ in (*self._reference, *run)))

            def order(place: Mismatch) -> tuple[int, int]:
                return names.index(place.key[0]), self._table(place.key, run).order(place.index)

            self._found[outputs] = min(places, key=order, default=None)
        return self._found[outputs]

    def lacking(self, outputs: Outputs) -> Mismatch | None:
        """The first number that tells the builds apart, and that this run does not have at all."""
        run = self._read(outputs)
        for key, each in self._numbers.items():
            beyond_its_end = (at for at in np.flatnonzero(each.differs) if key not in run or at >= run[key].values.size)
            if _count(run, key) < len(self._reference[key]) and (at := next(beyond_its_end, None)) is not None:
                return Mismatch(key, int(at))
        return None

    def first_number(self, outputs: Outputs) -> Mismatch | None:
        """The same, leaving words aside."""
        return next(iter(self._first_numbers(self._read(outputs))), None)

    def share(self, outputs: Outputs, other: Outputs | None = None) -> float:
        """The distance from the other run, or from the good build, as a part of the whole."""
        if (outputs, other) not in self._distances:
            theirs = None if other is None else self._read(other)
            self._distances[outputs, other] = self._distance(self._read(outputs), theirs)
        return self._distances[outputs, other] / self.whole if self.whole else 0.0

    def differ(self, one: Outputs, other: Outputs) -> bool:
        """Whether two runs are further apart than the noise and the tolerance."""
        ours, theirs = self._read(one), self._read(other)
        return bool(self._changed_tables(ours, theirs)) or any(
            (each.gaps(self._values(ours, key), self._values(theirs, key)) > each.allowed).any()
            for key, each in self._numbers.items()
        )

    def largest(self, outputs: Outputs) -> float:
        """The largest difference from the good build, relative to the usual size of that quantity."""
        run = self._read(outputs)
        sizes = [float(each.relative(self._values(run, key), each.truth).max()) for key, each in self._numbers.items()]
        return max([*sizes, float(bool(self._changed_tables(run, self._reference)))])

    def where(self, place: Mismatch, outputs: Outputs) -> str:
        return self._table(place.key, self._read(outputs)).where(place.index)

    def show(self, place: Mismatch, outputs: Outputs | None = None) -> str:
        """What this run has there, or the good build."""
        run = self._reference if outputs is None else self._read(outputs)
        table, ours = run.get(place.key), self._reference.get(place.key)
        if table is None:
            instead = self._in_place_of(ours, run) if ours else None
            return "nothing" if instead is None else instead.show(None)
        if place.index is not None:
            return table.show(place.index) if place.index < table.values.size else "nothing"
        if place.key in self._order:
            return f"{table.show(None)} (line {table.order(None) + 1})"
        counts = {len(each[place.key]) for each in (*self._good, *self._runs_of_others()) if place.key in each}
        return table.show(None) + (f" ({len(table)} such line{'s' * (len(table) > 1)})" if len(counts) > 1 else "")

    def _read(self, outputs: Outputs) -> Tables:
        return read_tables(outputs, self._patterns, self._unordered)

    def _read_all(self, runs: Sequence[Outputs]) -> list[Tables]:
        return list(map(self._read, dict.fromkeys(runs)))

    def _runs_of_others(self) -> list[Tables]:
        return [run for runs in self._others for run in runs]

    def _table(self, key: Key, run: Tables) -> Table:
        return self._reference[key] if key in self._reference else run[key]

    def _in_place_of(self, lacking: Table, run: Tables) -> Table | None:
        new = [table for key, table in run.items() if key not in self._reference and key[0] == lacking.output.name]
        if lacking.tensor:
            return next((each for each in new if each.tensor and each.tensor.name == lacking.tensor.name), None)
        lines = [each for each in new if each.lines]
        return min(lines, key=lambda each: abs(each.order(None) - lacking.order(None)), default=None)

    def _values(self, run: Tables, key: Key) -> Numbers:
        """In the shape of the good build's. Lines that the run lacks are counted elsewhere."""
        ours = self._reference[key].values
        theirs = run[key].values[: len(ours)] if key in run else ours[:0]
        return theirs if len(theirs) == len(ours) else np.concatenate([theirs, ours[len(theirs) :]])

    def _learn(self, key: Key) -> None:
        table = self._reference[key]
        if not table.values.size:
            return
        good, *others = (np.stack([self._values(run, key) for run in runs]) for runs in (self._good, *self._others))
        self.compared += table.values.size
        if all(len(runs) == 1 and not _apart(runs, good).any() for runs in (good, *others)):
            return
        is_list = "[" in key[1]  # of a printed tensor, whose elements are one quantity
        truth = np.sort(good, axis=0)[len(good) // 2]
        own, *widths = map(_width, (good, *others))
        self.varying += int((np.maximum.reduce([own, *widths]) > 0).sum())
        differs, erratic = np.zeros(truth.shape, bool), np.zeros(truth.shape, bool)
        pooled = partial(_pooled, is_list=is_list, is_few=not is_list and 0 < len(table.lines) <= _FEW_LINES)
        noise, own = pooled(np.maximum.reduce([own, *widths])), pooled(own)
        is_fixed = self._is_steady & (own == 0)
        for runs in others:
            is_apart = np.minimum.reduce([_apart(runs, run).min(axis=0) for run in good]) > _GAP * noise
            is_off = _apart(runs, truth) > _FAR * own
            at_times, always = is_fixed & is_off.any(axis=0), self._is_steady & is_off.all(axis=0)
            differs |= is_apart
            erratic |= (always | (at_times & self._flaky)) & ~is_apart
            self.has_erratic |= bool((at_times & ~always).any())
        if (differs | erratic).any():
            scale = np.maximum.reduce([_size(runs[0], is_list=is_list) for runs in (good, *others)])
            allowed = self._atol + self._rtol * np.abs(np.where(np.isfinite(truth), truth, 0.0))
            noise = np.where(erratic, _GAP * own, noise)
            self._numbers[key] = _Numbers(truth, differs | erratic, noise, allowed, scale, erratic)

    def _learn_words(self, runs: Sequence[Tables], steady: Sequence[Key]) -> None:
        """Newer libraries print more, which must not hide what the repro is about. So that counts only by itself."""
        lacks_lines = any(self._shows(runs, key, fewer=True) for key in self._missing)
        is_otherwise_alike = not lacks_lines and not any(map(self._first_numbers, runs))
        tables = {key: table for run in runs for key, table in run.items() if is_otherwise_alike or table.tensor}
        added = [key for key in tables if self._shows(runs, key, fewer=False)]
        self._added = list(dict.fromkeys([*self._added, *added]))
        if is_otherwise_alike and not (added or self._order):
            self._order = self._changed_order(runs, steady)

    def _shows(self, runs: Sequence[Tables], key: Key, *, fewer: bool) -> bool:
        """Whether this build steadily has fewer, or more, of these lines than the good one."""
        (count, *more), counts = ({_count(run, key) for run in each} for each in (self._good, runs))
        is_telling = len(counts) == 1 or (self._is_steady and (self._flaky or count not in counts))
        return not more and is_telling and (min(counts) < count if fewer else max(counts) > count)

    def _changed_order(self, runs: Sequence[Tables], steady: Sequence[Key]) -> list[Key]:
        """Two kinds of line that change places."""
        keys = {key for key in steady if self._reference[key].lines}
        ours, theirs = ({tuple(filter(keys.__contains__, run)) for run in each} for each in (self._good, runs))
        pairs = zip(min(ours), min(theirs), strict=False) if len(ours) == len(theirs) == 1 else ()
        return next((list(pair) for pair in pairs if pair[0] != pair[1]), [])

    def _first_numbers(self, run: Tables) -> list[Mismatch]:
        """Of each table."""
        beyond = ((key, each.beyond(self._values(run, key))) for key, each in self._numbers.items())
        return [Mismatch(key, int(mask.argmax())) for key, mask in beyond if mask.any()]

    def _changed_tables(self, run: Tables, other: Tables) -> list[Key]:
        changed = [key for key in (*self._missing, *self._added) if _count(run, key) != _count(other, key)]
        orders = {tuple(filter(self._order.__contains__, each)) for each in (run, other)} if self._order else set()
        return changed + (self._order[:1] if len(orders) > 1 else [])

    def _distance(self, run: Tables, other: Tables | None) -> float:
        """Each quantity weighs the same, and a change of words as much as a number that doubles."""
        total = float(len(self._changed_tables(run, self._reference if other is None else other)))
        for key, each in self._numbers.items():
            theirs = each.truth if other is None else self._values(other, key)
            sizes = each.relative(self._values(run, key), theirs)
            total += float(sizes.mean() if "[" in key[1] else sizes.mean(axis=0).sum())
        return total


def _count(run: Tables, key: Key) -> int:
    return len(run[key]) if key in run else 0


def _shuffled(runs: Sequence[Tables]) -> Iterable[Key]:
    """Lines that one build prints in another order each time, as several processes do."""
    for key, table in runs[0].items() if len(runs) > 1 else ():
        orders = {tuple(line.values for line in run[key].lines) for run in runs if key in run}
        if table.lines and len(orders) > 1 and len({tuple(sorted(order)) for order in orders}) == 1:
            yield key


def _apart(one: Numbers, other: Numbers) -> Numbers:
    """NaN equals NaN, and is infinitely far from all else."""
    with np.errstate(all="ignore"):
        gaps = np.abs(one - other)
    return np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0.0, np.where(np.isnan(gaps), np.inf, gaps))


def _width(runs: Numbers) -> Numbers:
    return _apart(np.sort(runs, axis=0)[-1], np.sort(runs, axis=0)[0])


def _pooled(widths: Numbers, *, is_list: bool, is_few: bool) -> Numbers:
    """The widest of each number's neighbours, and in a column that varies at all, no less than its narrowest."""
    columns = widths.reshape(-1, 1) if is_list else widths
    finite = np.where(np.isinf(columns), 0.0, columns)
    padded = np.pad(finite, ((_NEIGHBOURS, _NEIGHBOURS), (0, 0)))
    near = np.maximum.reduce([padded[at : at + len(columns)] for at in range(2 * _NEIGHBOURS + 1)])
    least = np.where(finite > 0, finite, np.inf).min(axis=0)
    pooled: Numbers = np.maximum(np.maximum(columns, near), np.where(np.isinf(least), 0.0, least))
    return np.where(is_few & (widths == 0), 0.0, pooled.reshape(widths.shape))


def _size(values: Numbers, *, is_list: bool) -> Numbers:
    """The mean size of each column, so that a value near zero does not outweigh the rest."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0.0))
    with np.errstate(over="ignore"):
        return np.broadcast_to(sizes.mean(axis=None if is_list else 0), values.shape)
