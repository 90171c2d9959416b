"""Checking that the two ends behave as was said."""

from collections.abc import Sequence

from bisector.search.evidence import Evidence, in_turn
from bisector.search.problem import Ask, Conclusion

FAILING_END_TRIES = 7  # rule 4
FLAKY_FAILING_END_TRIES = 30  # misses a bug that shows in 20% of runs once in 800 searches
PASSING_END_TRIES = 2
FLAKY_PASSING_END_TRIES = 7


def check_ends(evidence: Evidence) -> Ask | Conclusion | None:
    """None once the failing end has been seen to fail and the passing end to pass."""
    if obstacle := _check_usable(evidence):
        return obstacle
    failing, passing = evidence[evidence.failing_end], evidence[evidence.passing_end]
    if failing.fails and passing.passes:
        return None
    flaky = evidence.is_flaky
    failing_tries = FLAKY_FAILING_END_TRIES if flaky else FAILING_END_TRIES
    passing_tries = FLAKY_PASSING_END_TRIES if flaky else PASSING_END_TRIES
    passing_end_settled = passing.passes and (failing.fails or not flaky)  # else the bug may be at this end
    owed = [
        (evidence.failing_end, 0 if failing.fails else failing_tries - failing.passes),
        (evidence.passing_end, 0 if passing_end_settled else passing_tries - passing.verdicts),
    ]
    unseen = [end for end, _ in owed if not evidence[end].verdicts]
    if wanted := unseen or in_turn(owed):
        return _ask_ends(evidence, wanted[: max(evidence.problem.jobs, len(unseen))])
    if failing.fails:
        return Conclusion("inconclusive", "both_fail")
    note = f"{{{evidence.failing_end}}} passed in all of its {failing.passes} runs."
    return Conclusion("inconclusive", "ends_swapped" if passing.fails > 1 else "both_pass", notes=(note,))


def _check_usable(evidence: Evidence) -> Ask | Conclusion | None:
    """None while both ends can give a verdict."""
    blocked = [end for end in (evidence.failing_end, evidence.passing_end) if not evidence.terrain.is_usable(end)]
    for end in blocked:
        if not evidence[end].deserves_retry:
            return Conclusion("inconclusive", evidence[end].reason_as_end)
    return _ask_ends(evidence, blocked) if blocked else None


def _ask_ends(evidence: Evidence, wanted: Sequence[int]) -> Ask:
    problem, window = evidence.problem, (0, evidence.last)
    runs_after = evidence.terrain.halvings(*window) + problem.confirm_passing + problem.confirm_failing
    unseen = [end for end in (evidence.failing_end, evidence.passing_end) if end not in evidence.records]
    return evidence.ask(wanted, "end", window, runs_after, unseen + evidence.terrain.splits(*window, problem.jobs))
