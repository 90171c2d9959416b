"""The cost and accuracy of the search on a noisy metric.

python -m benchmarks.simulate_metric
"""

import argparse
import itertools
import random
from dataclasses import dataclass

from benchmarks.simulation import BUILDS, SUMMARY_COLUMNS, Trial, print_head, print_row, simulate, summary
from bisector.search import MetricGoal, Probe, Problem


@dataclass(frozen=True)
class Case:
    slowdown: float = 0.2
    noise: float = 0.05
    outliers: float = 0.0  # this share of the runs takes 1.5 to 3 times as long
    drift: float = 0.0  # the machine loses this share of its speed with every run
    gradual: bool = False
    threshold: float | None = None

    def search(self, seed: int) -> tuple[Trial, int | None]:
        chance, clock = random.Random(seed), itertools.count()
        first_slow = chance.randrange(1, BUILDS)

        def world(position: int) -> Probe:
            share = position / (BUILDS - 1) if self.gradual else position >= first_slow
            value = 100 * (1 + self.slowdown * share) * (1 + self.drift * next(clock)) * chance.gauss(1, self.noise)
            return Probe(position, "pass", value * (chance.uniform(1.5, 3) if chance.random() < self.outliers else 1))

        trial = simulate(Problem(BUILDS, metric=MetricGoal(threshold=self.threshold)), world)
        return trial, first_slow if self.slowdown and not self.gradual else None


CASES = {
    "20% slower": Case(),
    "20% slower, 5% outliers": Case(outliers=0.05),
    "20% slower, the machine slows by 0.5% a run": Case(drift=0.005),
    "20% slower, threshold half way": Case(threshold=110),
    "10% slower": Case(slowdown=0.1),
    "20% slower, evenly over all builds": Case(gradual=True),
    "no change": Case(slowdown=0),
    "no change, 5% outliers": Case(slowdown=0, outliers=0.05),
    "no change, the machine slows by 0.5% a run": Case(slowdown=0, drift=0.005),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.trials)
    print_head("history, under 5% noise", *SUMMARY_COLUMNS)
    for name, case in CASES.items():
        print_row(name, *summary([case.search(seed) for seed in seeds]))


if __name__ == "__main__":
    main()
