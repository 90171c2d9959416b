"""Bayesian search, for a bug that shows only on some runs."""

import math
from dataclasses import replace

import numpy as np

from bisector.search.evidence import Evidence
from bisector.search.posterior import Floats, Posterior
from bisector.search.problem import Ask, Conclusion

CONFIDENCE = 0.995
NO_CHANGE_CONFIDENCE = 0.98
MOST_RUNS = 600
USABLE_BESIDE_WALL = 0.2  # the chance of a verdict right next to an untestable position
IMPLAUSIBLE = 1e-3


def next_step(evidence: Evidence) -> Ask | Conclusion:
    posterior = Posterior(evidence)
    likeliest = int(posterior.mass.argmax())
    mass = float(posterior.mass[likeliest])
    if likeliest and mass >= CONFIDENCE:
        return _confirm(evidence, *posterior.sides(likeliest, likeliest), mass)
    if not likeliest and mass >= NO_CHANGE_CONFIDENCE and evidence[evidence.passing_end].fails:
        note = f"About {posterior.bug_rate:.0%} of the runs fail, on old and new builds alike."
        return Conclusion("inconclusive", "both_fail", notes=(note,))
    spent = sum(run.verdict in ("pass", "fail") for run in evidence.runs[evidence.problem.confirm_from :])
    if spent < MOST_RUNS:
        return _ask(evidence, posterior)
    note = f"{spent} runs were not enough to tell where the failure becomes more common."
    if posterior.mass[0] > 0.5:
        return Conclusion("inconclusive", "budget", notes=(note,))
    return replace(best_so_far(evidence), notes=(note,))


def best_so_far(evidence: Evidence) -> Conclusion:
    (low, high), mass = Posterior(evidence).credible(CONFIDENCE)
    return Conclusion("range", "budget", low, high, confidence=mass)


def _confirm(evidence: Evidence, low: int, high: int, mass: float) -> Ask | Conclusion:
    if retries := evidence.retries(low, high):
        return evidence.ask(retries, "narrow", (low, high))
    if due := evidence.confirmations_due(low, high):
        return evidence.ask(due, "confirm", (low, high))
    passing, failing = evidence.problem.sides(low, high)
    conclusion = evidence.conclude(low, high, _unexplained(evidence, passing, failing), mass)
    note = (
        f"The failure showed in {evidence[failing].fails} of {evidence[failing].verdicts} runs on {{{failing}}}, "
        f"and in {evidence[passing].fails} of {evidence[passing].verdicts} on {{{passing}}}."
    )
    return replace(conclusion, notes=(note, *conclusion.notes))


def _unexplained(evidence: Evidence, passing: int, failing: int) -> int | None:
    """A position whose runs all go against its side of the boundary, too many of them for chance."""
    for position in evidence.tested:
        record = evidence[position]
        if abs(position - failing) < abs(position - passing):
            contrary, usual, side = record.passes, evidence[failing].passes, evidence[failing]
        else:
            contrary, usual, side = record.fails, evidence[passing].fails, evidence[passing]
        # The chance of that many in a row, at a rate known only from the runs on the boundary's side.
        chance = math.prod((usual + 0.5 + run) / (side.verdicts + 1 + run) for run in range(contrary))
        if contrary == record.verdicts and chance < IMPLAUSIBLE:
            return position
    return None


def _ask(evidence: Evidence, posterior: Posterior) -> Ask:
    window, _ = posterior.credible(0.9)
    runs_left = math.ceil((2 * posterior.entropy + 2) / posterior.bug_rate)
    installs = np.array([evidence.terrain.install_cost(position) for position in posterior.line], dtype=float)
    usable = _chance_of_verdict(evidence, posterior.line)
    chosen: list[int] = []
    while True:
        information, runs = posterior.bursts()
        seconds = installs[:, None] + max(evidence.problem.run_cost, 1e-6) * runs
        worth = usable * (information / seconds).max(axis=1)
        index = int(worth.argmax())
        chosen.append(posterior.line[index])
        installs[index] = 0
        if len(chosen) >= evidence.problem.jobs:
            break
        posterior.suppose(index, failed=posterior.failure_chance(index) > 0.5)
    # Only a position that is nearly as good as the chosen one is worth a download on speculation.
    fetchable = np.where(installs > 0, worth, 0.0)
    runner_up = [posterior.line[int(fetchable.argmax())]] if fetchable.max() > worth[index] / 2 else []
    return evidence.ask(chosen, "narrow", window, runs_left, runner_up)


def _chance_of_verdict(evidence: Evidence, line: list[int]) -> Floats:
    known = sorted(evidence.records)
    chances = [USABLE_BESIDE_WALL if position in evidence.terrain.walls else 1.0 for position in known]
    return np.interp(line, known, chances)
