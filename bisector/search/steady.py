"""Binary search, for a repro that has given the same verdict each time on each position."""

from bisector.search.evidence import Evidence
from bisector.search.problem import Ask, Conclusion

REPEATABLE = 4  # runs that agree before a result out of order counts as a second change, not as flakiness


def next_step(evidence: Evidence) -> Ask | Conclusion:
    problem, terrain = evidence.problem, evidence.terrain
    low, high = window = _earliest_change(evidence)
    confirmation = problem.confirm_passing + problem.confirm_failing
    witness = _out_of_order(evidence, high)
    if repeats := _repeats_due(evidence, witness):
        return evidence.ask(repeats, "narrow", window, terrain.halvings(low, high) + confirmation)
    if cuts := terrain.splits(low, high, max(problem.jobs, 1)):
        runs_after = max(terrain.halvings(low, high) - len(cuts), 0) + confirmation
        return evidence.ask(cuts, "narrow", window, runs_after, terrain.following_splits(low, high, cuts))
    if retries := evidence.retries(low, high):
        return evidence.ask(retries, "narrow", window, confirmation)
    if due := evidence.confirmations_due(low, high):
        return evidence.ask(due, "confirm", window)
    return evidence.conclude(low, high, witness)


def best_so_far(evidence: Evidence) -> Conclusion:
    low, high = _earliest_change(evidence)
    if _repeats_due(evidence, _out_of_order(evidence, high)):  # it may be flaky, and then one run proves little
        low, high = 0, evidence.last
    return Conclusion("range", "budget", low, high, notes=("The two sides of this range are not confirmed.",))


def _has_changed(evidence: Evidence, position: int) -> bool:
    return bool(evidence[position].fails) == (evidence.problem.direction == "regression")


def _earliest_change(evidence: Evidence) -> tuple[int, int]:
    index = next(index for index, position in enumerate(evidence.tested) if _has_changed(evidence, position))
    return evidence.tested[index - 1], evidence.tested[index]


def _out_of_order(evidence: Evidence, high: int) -> int | None:
    """The best-tested position that lies after the earliest change and behaves as before it."""
    later = (position for position in evidence.tested if position > high and not _has_changed(evidence, position))
    return max(later, key=lambda position: evidence[position].verdicts, default=None)


def _repeats_due(evidence: Evidence, witness: int | None) -> list[int]:
    return [] if witness is None else [witness] * (REPEATABLE - evidence[witness].verdicts)
