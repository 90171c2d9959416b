"""The cost and accuracy of the search on flaky bugs, beside git-bayesect, and the rounds that --jobs saves.

pip install git-bayesect    # in a scratch environment; without it, its columns stay empty
python -m benchmarks.simulate_flaky
"""

import argparse
import importlib.util
import random
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from benchmarks.simulation import BUILDS, SUMMARY_COLUMNS, Trial, World, print_head, print_row, simulate, summary
from bisector.search import Probe, Problem

INSTALL_COST = 5.0  # in runs
EDGE = 3  # no boundary lies within this many builds of an end
BASELINE_CONFIDENCE = 0.99
BASELINE_MOST_RUNS = 3000


@dataclass(frozen=True)
class Case:
    bug_rate: float
    background: float = 0.0
    declared: bool = True

    def __str__(self) -> str:
        if self.bug_rate == self.background:
            return f"no change, {self.background:.0%} of all runs fail" + ("" if self.declared else ", not declared")
        background = f", {self.background:.0%} background" if self.background else ""
        return f"{self.bug_rate:.0%}{background}" + ("" if self.declared else ", not declared")

    def history(self, seed: int) -> tuple[World, int]:
        chance = random.Random(seed)
        first_bad = chance.randrange(EDGE + 1, BUILDS - EDGE)

        def world(position: int) -> Probe:
            rate = self.bug_rate if position >= first_bad else self.background
            return Probe(position, "fail" if chance.random() < rate else "pass")

        return world, first_bad

    def search(self, seed: int) -> tuple[Trial, int | None]:
        world, first_bad = self.history(seed)
        problem = Problem(BUILDS, flaky=self.declared, install_costs=dict.fromkeys(range(BUILDS), INSTALL_COST))
        return simulate(problem, world), first_bad if self.bug_rate > self.background else None


COMPARED = [Case(0.2), Case(0.5), Case(0.9), Case(0.2, 0.01), Case(0.5, 0.01), Case(0.9, 0.01)]
ALONE = [Case(0.5, declared=False), Case(0.7, declared=False), Case(0.3, 0.3), Case(0.3, 0.3, declared=False)]


def bayesect(world: World, first_bad: int) -> tuple[float, bool]:
    """The cost of the loop of `git bayesect run`, and whether it was right. Its index 0 is the newest build."""
    from git_bayesect import Bisector

    bisector, positions = Bisector(np.ones(BUILDS)), []
    with np.errstate(all="ignore"):
        while bisector.distribution.max() < BASELINE_CONFIDENCE and len(positions) < BASELINE_MOST_RUNS:
            index = bisector.select()
            positions.append(BUILDS - 1 - index)
            bisector.record(index, world(positions[-1]).verdict == "fail")
    return len(positions) + INSTALL_COST * len(set(positions)), BUILDS - 1 - bisector.distribution.argmax() == first_bad


def report_case(case: Case, seeds: range, compare: bool) -> None:
    trials = [case.search(seed) for seed in seeds]
    cost = fmean(len(trial.runs) + INSTALL_COST * trial.installs for trial, _ in trials)
    baseline: list[object] = ["", "", ""]
    if compare:
        costs, right = zip(*(bayesect(*case.history(seed)) for seed in seeds), strict=True)
        baseline = [sum(right), f"{fmean(costs):.1f}", f"{cost / fmean(costs):.2f}"]
    print_row(case, *summary(trials), f"{cost:.1f}", *baseline)


def mean_rounds(jobs: int) -> float:
    """Over every boundary of a steady bug."""

    def rounds(first_bad: int) -> int:
        return len(
            simulate(Problem(BUILDS, jobs=jobs), lambda at: Probe(at, "pass" if at < first_bad else "fail")).asks
        )

    return fmean(map(rounds, range(1, BUILDS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.trials)
    has_baseline = importlib.util.find_spec("git_bayesect") is not None
    print_head("bug shows in", *SUMMARY_COLUMNS, "cost", "git-bayesect right", "its cost", "ratio")
    for case in COMPARED + ALONE:
        report_case(case, seeds, compare=has_baseline and case in COMPARED)
    print_head("jobs", "rounds", "ratio")
    for jobs in (1, 2, 4, 8):
        print_row(jobs, f"{mean_rounds(jobs):.1f}", f"{mean_rounds(jobs) / mean_rounds(1):.2f}")


if __name__ == "__main__":
    main()
