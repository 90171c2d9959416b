"""Binary search, for a repro that has given the same verdict each time on each position."""

from bisector.search.evidence import Evidence
from bisector.search.problem import Ask, Conclusion
from bisector.search.splits import choose_splits, following_splits, halvings

REPEATABLE = 4  # runs that agree before a result out of order counts as a second change, not as flakiness


def next_step(evidence: Evidence) -> Ask | Conclusion:
    problem = evidence.problem
    low, high = window = _earliest_change(evidence)
    confirmation = problem.confirm_passing + problem.confirm_failing
    witnesses = _out_of_order(evidence, high)
    if repeats := _repeats_due(evidence, witnesses):
        return evidence.ask(repeats, "narrow", window, halvings(evidence, low, high) + confirmation)
    if cuts := choose_splits(evidence, low, high, problem.jobs):
        runs_after = max(halvings(evidence, low, high) - len(cuts), 0) + confirmation
        return evidence.ask(cuts, "narrow", window, runs_after, following_splits(evidence, low, high, cuts))
    if retries := evidence.retries(low, high):
        return evidence.ask(retries, "narrow", window, confirmation)
    if due := evidence.confirmations_due(low, high):
        return evidence.ask(due, "confirm", window)
    notes = evidence.boundary_notes(low, high)
    if witnesses:
        notes += (several_changes_note(evidence, max(witnesses, key=lambda witness: evidence[witness].verdicts)),)
    if high - low == 1:
        return Conclusion("found", before=low, after=high, notes=notes)
    return Conclusion("range", "untestable", low, high, notes=notes)


def best_so_far(evidence: Evidence) -> Conclusion:
    low, high = _earliest_change(evidence)
    witnesses = _out_of_order(evidence, high)
    if _repeats_due(evidence, witnesses):  # it may be flaky, and then a single pass proves little
        failures = [position for position in evidence.tested if evidence[position].fails]
        nearest = min(failures, key=lambda position: abs(position - evidence.passing_end))
        low, high = sorted((evidence.passing_end, nearest))
    return Conclusion("range", "budget", low, high, notes=("The two sides of this range are not confirmed.",))


def several_changes_note(evidence: Evidence, witness: int) -> str:
    does = "fails" if evidence[witness].fails else "passes"
    return f"The window holds more than one change: {{{witness}}}, outside this boundary, {does} in every run."


def _has_changed(evidence: Evidence, position: int) -> bool:
    return bool(evidence[position].fails) == (evidence.problem.direction == "regression")


def _earliest_change(evidence: Evidence) -> tuple[int, int]:
    index = next(index for index, position in enumerate(evidence.tested) if _has_changed(evidence, position))
    return evidence.tested[index - 1], evidence.tested[index]


def _out_of_order(evidence: Evidence, high: int) -> list[int]:
    """Positions after the earliest change that behave as before it."""
    return [position for position in evidence.tested if position > high and not _has_changed(evidence, position)]


def _repeats_due(evidence: Evidence, witnesses: list[int]) -> list[int]:
    if not witnesses:
        return []
    witness = max(witnesses, key=lambda position: evidence[position].verdicts)
    return [witness] * (REPEATABLE - evidence[witness].verdicts)
