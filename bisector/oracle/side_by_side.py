"""Runs that share the machine although nobody asked for that. They count only while they show nothing odd."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bisector.model.observation import Run, Verdict
from bisector.search import Ask, Probe, Problem, next_step

Width = Callable[[float], int]  # how many runs of so many seconds the machine has room for just now


def widened(step: Ask, problem: Problem, probes: Sequence[Probe], width: Width) -> Ask | None:
    """The two ends, and a confirmation, need all their runs whatever each shows."""
    is_certain = step.purpose == "confirm" or not probes
    if not is_certain or problem.flaky or problem.metric:
        return None
    wider = next_step(replace(problem, jobs=width(problem.run_cost)), probes)
    return replace(wider, likely_next=()) if isinstance(wider, Ask) and len(wider.positions) > 1 else None


def may_have_collided(shared: Sequence[Run], runs: Sequence[Run], verdict_of: Callable[[Run], Verdict]) -> bool:
    """Two runs can meet at a port or a file. If the bad end's did, its failure is not the one that others show."""
    has_other_failure = any(verdict_of(run) == "other_failure" for run in runs)
    return has_other_failure or disagree(runs, verdict_of) or any(verdict_of(run) == "unusable" for run in shared)


def was_seen_apart(runs: Sequence[Run]) -> bool:
    """Company can do the same to a build every time, as when the repro asserts how long a step takes."""
    return any(not run.observation.side_by_side for run in runs)


def disagree(runs: Sequence[Run], verdict_of: Callable[[Run], Verdict]) -> bool:
    """Whether one candidate has both passed and failed."""
    seen = {(run.candidate, verdict_of(run)) for run in runs}
    return any(verdict == "pass" and (candidate, "fail") in seen for candidate, verdict in seen)
