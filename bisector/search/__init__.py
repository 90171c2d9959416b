"""Positions, outcomes and costs in; the next probes or the conclusion out. No state is kept but the runs."""

from collections.abc import Sequence
from typing import Protocol

from bisector.search import steady
from bisector.search.ends import check_ends
from bisector.search.evidence import Evidence
from bisector.search.guesses import runs_for_a_guess
from bisector.search.metric import MetricSearch
from bisector.search.problem import Ask, Conclusion, MetricGoal, Probe, Problem
from bisector.search.reduction import reduce

__all__ = [
    "Ask",
    "Conclusion",
    "MetricGoal",
    "Probe",
    "Problem",
    "best_so_far",
    "next_step",
    "reduce",
    "runs_for_a_guess",
]


def next_step(problem: Problem, runs: Sequence[Probe]) -> Ask | Conclusion:
    """What to run next, or the answer. `runs` are in the order in which they happened."""
    if problem.metric:
        return MetricSearch(problem, problem.metric, runs).next_step()
    evidence = Evidence(problem, runs)
    return check_ends(evidence) or _strategy(evidence).next_step(evidence)


def best_so_far(problem: Problem, runs: Sequence[Probe]) -> Conclusion:
    """The answer for a search that has to stop now."""
    step = next_step(problem, runs)
    if isinstance(step, Conclusion):
        return step
    if step.purpose == "end":
        return Conclusion("inconclusive", "budget")
    if problem.metric:
        return MetricSearch(problem, problem.metric, runs).best_so_far()
    evidence = Evidence(problem, runs)
    return _strategy(evidence).best_so_far(evidence)


class _Strategy(Protocol):
    def next_step(self, evidence: Evidence) -> Ask | Conclusion: ...
    def best_so_far(self, evidence: Evidence) -> Conclusion: ...


def _strategy(evidence: Evidence) -> _Strategy:
    if not evidence.is_flaky:
        return steady
    from bisector.search import flaky  # loads numpy

    return flaky
