"""Runs the search against a made-up history, and counts what it cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from bisector.search import Ask, Conclusion, Probe, Problem, next_step

World = Callable[[int], Probe]
BUILDS = 60


@dataclass(frozen=True)
class Trial:
    conclusion: Conclusion
    runs: list[Probe]
    asks: list[Ask]

    @property
    def installs(self) -> int:
        return len({run.position for run in self.runs})


def simulate(problem: Problem, world: World, stored: Iterable[Probe] = ()) -> Trial:
    """Play a search to its end. A position costs no install once it has been run."""
    runs, asks = list(stored), []
    costs = dict(problem.install_costs)
    problem = replace(problem, install_costs=costs)
    while isinstance(step := next_step(problem, runs), Ask):
        asks.append(step)
        for position in step.positions:
            runs.append(world(position))
            costs.pop(position, None)
    return Trial(step, runs, asks)


def grade(conclusion: Conclusion, first_changed: int | None) -> str:
    """One of right, wrong, range and inconclusive. Without a step in the history, every `found` is wrong."""
    if conclusion.status == "found":
        return "right" if conclusion.after == first_changed else "wrong"
    return conclusion.status


def summary(trials: Sequence[tuple[Trial, int | None]]) -> list[object]:
    """The cells for SUMMARY_COLUMNS."""
    grades = Counter(grade(trial.conclusion, truth) for trial, truth in trials)
    return [*(grades[name] for name in SUMMARY_COLUMNS[:-1]), f"{fmean(len(trial.runs) for trial, _ in trials):.1f}"]


SUMMARY_COLUMNS = ("right", "wrong", "range", "inconclusive", "runs")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
