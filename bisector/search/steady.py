"""Binary search, for a repro that has given the same verdict each time on each position."""

from bisector.search.evidence import Evidence, in_turn
from bisector.search.guesses import guessed_positions
from bisector.search.problem import Ask, Conclusion

REPEATABLE = 4  # runs that agree before a result out of order counts as a second change, not as flakiness


def next_step(evidence: Evidence) -> Ask | Conclusion:
    problem, terrain = evidence.problem, evidence.terrain
    low, high = window = _change(evidence)
    confirmation = problem.confirm_passing + problem.confirm_failing
    if repeats := _repeats_due(evidence, low, high):
        return evidence.ask(repeats, "narrow", window, terrain.halvings(low, high) + confirmation)
    if guessed := guessed_positions(evidence, low, high):
        return evidence.ask(guessed, "narrow", window, confirmation, guessed)
    if cuts := terrain.splits(low, high, max(problem.jobs, 1)):
        runs_after = max(terrain.halvings(low, high) - len(cuts), 0) + confirmation
        return evidence.ask(cuts, "narrow", window, runs_after)
    if retries := evidence.retries(low, high):
        return evidence.ask(retries, "narrow", window, confirmation)
    if due := evidence.confirmations_due(low, high):
        return evidence.ask(due, "confirm", window)
    return evidence.conclude(low, high, _out_of_order(evidence, low, high))


def best_so_far(evidence: Evidence) -> Conclusion:
    low, high = _change(evidence)
    if _repeats_due(evidence, low, high):  # it may be flaky, and then one run proves little
        low, high = 0, evidence.last
    return Conclusion("range", "budget", low, high, notes=("The two sides of this range are not confirmed.",))


def _change(evidence: Evidence) -> tuple[int, int]:
    """The one nearest the failing end: a failure that went away again does not explain that end."""
    inward = sorted(evidence.tested, key=lambda position: abs(position - evidence.failing_end))
    passing = next(index for index, position in enumerate(inward) if not evidence[position].fails)
    low, high = sorted(inward[passing - 1 : passing + 1])
    return low, high


def _out_of_order(evidence: Evidence, low: int, high: int) -> int | None:
    """The best-tested position that fails although it lies on the passing side."""
    passing, failing = evidence.problem.sides(low, high)
    beyond = (at for at in evidence.tested if abs(at - passing) < abs(at - failing) and evidence[at].fails)
    return max(beyond, key=lambda position: evidence[position].verdicts, default=None)


def _repeats_due(evidence: Evidence, low: int, high: int) -> list[int]:
    """Either of the two results that disagree may be chance."""
    witness = _out_of_order(evidence, low, high)
    pair = () if witness is None else (evidence.problem.sides(low, high)[0], witness)
    return in_turn((position, REPEATABLE - evidence[position].verdicts) for position in pair)
