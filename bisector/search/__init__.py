"""Positions, outcomes and costs in; the next probes or the conclusion out. No state is kept but the runs."""

from collections.abc import Sequence

from bisector.search import steady
from bisector.search.ends import check_ends
from bisector.search.evidence import Evidence
from bisector.search.problem import Ask, Conclusion, MetricGoal, Problem, Run
from bisector.search.reduce import smallest_flipping_set

__all__ = ["Ask", "Conclusion", "MetricGoal", "Problem", "Run", "best_so_far", "next_step", "smallest_flipping_set"]


def next_step(problem: Problem, runs: Sequence[Run]) -> Ask | Conclusion:
    """What to run next, or the answer. `runs` are in the order in which they happened."""
    evidence = Evidence(problem, runs)
    return check_ends(evidence) or steady.next_step(evidence)


def best_so_far(problem: Problem, runs: Sequence[Run]) -> Conclusion:
    """The answer for a search that has to stop now."""
    step = next_step(problem, runs)
    if isinstance(step, Conclusion):
        return step
    if step.purpose == "end":
        return Conclusion("inconclusive", "budget")
    return steady.best_so_far(Evidence(problem, runs))
