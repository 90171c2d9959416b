"""The search for the step at which a noisy measurement changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from bisector.model.result import Reason
from bisector.search.problem import Ask, Conclusion, MetricGoal, Probe, Problem, Purpose
from bisector.search.robust import is_timeout, rank_score, shift
from bisector.search.samples import MissingSampleError, Samples, UntestableError

Sides = dict[int, list[float]]  # samples of two positions taken in turn, the worse position first

FEWEST_END_PAIRS, ENOUGH_END_PAIRS, MOST_PAIRS = 4, 10, 20
FEWEST_CONFIRMING_PAIRS = 3
MOST_SAMPLES_OF_A_CUT = 10
REFERENCE_SAMPLES = 5  # the latest samples of the better end say how fast the machine is now
SIGNIFICANT = 3.0  # standard errors
SIGNIFICANT_STEP = 3.5  # stricter, because a build is blamed on it
SIGNIFICANT_BY_RANK = 2.6  # five pairs without overlap reach it
DECISIVE_LOG_ODDS = 5.0
ATTEMPTS = 2
FLAT = 0.05  # a position within this share of the whole change from an end lies outside a gradual drift


class MetricSearch:
    def __init__(self, problem: Problem, goal: MetricGoal, runs: Sequence[Probe]) -> None:
        self.problem = problem
        self.samples = Samples(problem, goal, runs)
        self.whole_window = (0, problem.size - 1)
        self.better_end, self.worse_end = problem.sides(*self.whole_window)
        self.ends: Sides = {self.worse_end: [], self.better_end: []}
        self.change = 0.0  # from the better end to the worse one
        self.purpose: Purpose = "end"
        self.window = self.whole_window
        self.supported = self.whole_window  # like `window`, but narrowed by clear results only

    def next_step(self) -> Ask | Conclusion:
        try:
            return self._search()
        except UntestableError as end:
            return Conclusion("inconclusive", end.record.reason_as_end)
        except MissingSampleError as missing:
            return self._ask(missing.position)

    def best_so_far(self) -> Conclusion:
        """For an unfinished search whose ends differ."""
        self.next_step()
        return Conclusion("range", "budget", *self.supported, levels=self.samples.levels(self.ends))

    def _ask(self, position: int) -> Ask:
        terrain = self.samples.terrain
        cuts = terrain.splits(*self.window)
        ahead = list(self.ends) if self.purpose == "end" else []
        ahead += cuts
        likely_next = tuple(other for other in ahead if other != position and other not in self.samples.values)
        end_runs_left = max(2 * FEWEST_END_PAIRS - sum(map(len, self.ends.values())), 0)
        runs_left = end_runs_left + 3 * terrain.halvings(*self.window) + 2 * FEWEST_CONFIRMING_PAIRS
        return Ask((position,), self.purpose, *self.window, runs_left, likely_next)

    def _search(self) -> Conclusion:
        doubt: Reason = "gradual"
        for care in range(1, ATTEMPTS + 1):
            if reason := self._compare_ends(FEWEST_END_PAIRS * care):
                return Conclusion("inconclusive", reason, levels=self.samples.levels(self.ends))
            outcome = self._find_step(care)
            if isinstance(outcome, Conclusion):
                return outcome
            doubt = outcome
            self.window = self.supported = self.whole_window
        return self._without_step(doubt)

    def _compare_ends(self, fewest_pairs: int) -> Reason | None:
        """None when the worse end really is worse."""
        worse, better = self.ends.values()
        threshold = self.samples.threshold
        while True:
            self.samples.take_pair(self.ends)
            pairs = len(worse)
            if pairs < fewest_pairs:
                continue
            self.change, noise = shift(better, worse), self.samples.noise
            error = noise.error(pairs, pairs)
            differ = abs(self.change) > SIGNIFICANT * error
            alike = abs(self.change) <= error and pairs >= ENOUGH_END_PAIRS
            placed = threshold is None or all(
                abs(median(end) - threshold) >= 2 * noise.error(pairs) for end in (worse, better)
            )
            if ((differ or alike) and placed) or pairs >= MOST_PAIRS:
                return self._objection(differ)

    def _objection(self, ends_differ: bool) -> Reason | None:
        worse_is_bad, better_is_bad = (self._is_bad(median(end)) for end in self.ends.values())
        if worse_is_bad and better_is_bad:
            return "both_fail"
        if not ends_differ or (self.samples.threshold is not None and not worse_is_bad and not better_is_bad):
            return "both_pass"
        return None if self.change > 0 else "ends_swapped"

    def _is_bad(self, level: float) -> bool:
        threshold = self.samples.threshold
        return level > 0 and is_timeout(level) if threshold is None else level > threshold

    def _find_step(self, care: int) -> Conclusion | Reason:
        while True:
            self._narrow(lambda: self._reference() + self.change / 2, care)
            try:
                return self._confirm(*self.window, care)
            except UntestableError as side:
                if side.position in self.ends:
                    raise

    def _reference(self) -> float:
        return median(self.samples.values[self.better_end][-REFERENCE_SAMPLES:])

    def _narrow(self, cutoff: Callable[[], float], care: int) -> None:
        """Halve the window until it encloses the place where the metric crosses `cutoff`."""
        self.purpose = "narrow"
        self.window = self.supported = self.whole_window
        while cuts := self.samples.terrain.splits(*self.window):
            try:
                is_worse, clear = self._place(cuts[0], cutoff, care)
            except UntestableError as error:
                if error.position in self.ends:
                    raise
                continue
            trusted = clear and self.supported == self.window
            is_later = is_worse == (self.problem.direction == "regression")
            self.window = (self.window[0], cuts[0]) if is_later else (cuts[0], self.window[1])
            if trusted:
                self.supported = self.window

    def _place(self, position: int, cutoff: Callable[[], float], care: int) -> tuple[bool, bool]:
        """Whether a position lies beyond the cutoff, and whether that is clear: a sequential test."""
        values: list[float] = []
        limit = self.change / 2
        while True:
            if len(values) % 2:
                self.samples.take(self.better_end)
            values.append(self.samples.take(position))
            level = cutoff()
            # A disturbance makes a run worse, hardly ever better, so one good sample can be enough.
            votes = 1 if care == 1 and max(values) < level else 2 * care
            lean = sum(max(min(value - level, limit), -limit) for value in values)
            lead = sum(1 if (value >= level) == (lean >= 0) else -1 for value in values)
            clear = lead >= votes and abs(lean) * self.change >= DECISIVE_LOG_ODDS * self.samples.noise.sigma**2
            if clear or len(values) >= MOST_SAMPLES_OF_A_CUT:
                return lean >= 0, clear

    def _confirm(self, low: int, high: int, care: int) -> Conclusion | Reason:
        """Measure the two sides afresh. They must differ by half the whole change, and by more than noise."""
        self.purpose = "confirm"
        sides: Sides = {position: [] for position in reversed(self.problem.sides(low, high))}
        worse, better = sides.values()
        fewest = max(FEWEST_CONFIRMING_PAIRS * care, self.problem.confirm_passing, self.problem.confirm_failing)
        while True:
            self.samples.take_pair(sides)
            pairs = len(worse)
            if pairs < fewest:
                continue
            step, noise = shift(better, worse), self.samples.noise
            surplus, error = step - self.change / 2, noise.error(pairs, pairs)
            holds_by_rank = not noise.wild or rank_score(better, worse) >= SIGNIFICANT_BY_RANK
            significant = step > SIGNIFICANT_STEP * error and holds_by_rank
            last_chance = pairs >= MOST_PAIRS
            if significant and surplus >= (0 if last_chance else 1.5 * error):
                if not self._straddles_threshold(sides):
                    return "gradual"
                return replace(Conclusion.at_boundary(low, high), levels=self.samples.levels(sides))
            if surplus < -2 * error or (significant and last_chance):
                return "gradual"
            if last_chance:
                return "budget"

    def _straddles_threshold(self, sides: Sides) -> bool:
        """False only when a side is clearly on the wrong side of the threshold."""
        threshold = self.samples.threshold
        if threshold is None:
            return True
        worse, better = sides.values()
        slack = SIGNIFICANT * self.samples.noise.error(len(worse))
        return median(better) - slack <= threshold < median(worse) + slack

    def _without_step(self, doubt: Reason) -> Conclusion:
        threshold = self.samples.threshold
        if doubt == "budget":
            notes = ["The metric is too noisy to tell in which step it changed."]
        elif threshold is None:
            notes = ["No single step was found that holds half of the whole change."]
        else:
            self._narrow(lambda: threshold, care=1)
            notes = [
                "No single step was found that crosses the threshold and holds half of the whole change.",
                f"The metric crosses the threshold between {{{self.supported[0]}}} and {{{self.supported[1]}}}.",
            ]
        return Conclusion("range", doubt, *self._drift(), levels=self.samples.levels(self.ends), notes=tuple(notes))

    def _drift(self) -> tuple[int, int]:
        """The window, less the stretches at either end that are shown to be flat."""
        noise, values = self.samples.noise, self.samples.values

        def flat_until(line: list[int]) -> int:
            end = reached = line[0]
            for position in line[1:-1]:
                error = noise.error(len(values[end]), len(values[position]))
                off = abs(shift(values[end], values[position])) + 2 * error
                crossed = self._is_bad(median(values[position])) != self._is_bad(median(values[end]))
                if crossed or off > FLAT * self.change:
                    break
                reached = position
            return reached

        line = sorted(values.keys() - self.samples.terrain.walls)
        low, high = flat_until(line), flat_until(line[::-1])
        return (low, high) if low < high else self.whole_window
