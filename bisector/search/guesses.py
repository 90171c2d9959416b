"""What a guess at the boundary may cost, and which positions it has run. It is never evidence."""

import math
from statistics import fmean

from bisector.search.evidence import Evidence
from bisector.search.problem import Problem

_SHARE = 0.25  # of the time of plain halving: the most that is lost where no guess comes of it
_MOST_WALLS = 2  # beside a guessed side, before halving takes over


def runs_for_a_guess(problem: Problem, low: int, high: int) -> int:
    """How many runs on these two are worth spending to learn where between them to look."""
    inner = [at for at in range(low + 1, high) if at not in problem.excluded]
    if not inner:
        return 0
    run, install = problem.run_cost, fmean(problem.install_costs.get(at, 0.0) for at in inner)
    rounds = math.log(len(inner) + 1, problem.jobs + 1)
    saved_rounds = rounds - math.ceil(2 / problem.jobs)
    # An end that only stored runs speak for has to be fetched again.
    reinstalls = problem.install_costs.get(low, 0.0) + problem.install_costs.get(high, 0.0)
    if saved_rounds * install - reinstalls < run:
        return 0
    halving = (2 + rounds) * (install + run) + (problem.confirm_passing + problem.confirm_failing) * run / problem.jobs
    return max(int((min(_SHARE * halving, saved_rounds * (install + run)) - reinstalls) / run), 0)


def guessed_positions(evidence: Evidence, low: int, high: int) -> list[int]:
    """The guess's two sides, or the nearest that can be run. None once a run has put the change elsewhere."""
    guess, terrain = evidence.problem.guess, evidence.terrain
    if guess is None or guess[0] >= high or guess[1] <= low:
        return []
    found = []
    for outward in (range(guess[1], high), range(guess[0], low, -1)):
        found += list(
            filter(terrain.is_usable, [at for at in outward if at not in terrain.excluded][: _MOST_WALLS + 1])
        )[:1]
    return found
