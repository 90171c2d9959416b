"""Run a search to its end: it asks, the judge observes. The same loop serves releases, nightlies and commits."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.judge.judge import Judge
from bisector.model.build import Build, Subject
from bisector.model.errors import CancelledError
from bisector.model.events import Window
from bisector.model.result import Direction
from bisector.search import Conclusion, MetricGoal, Problem, Run, best_so_far, next_step


@dataclass(frozen=True)
class Rules:
    confirm_passing: int = 3
    confirm_failing: int = 2
    confirm_afresh: bool = False  # stored runs guide the search, but do not confirm its answer

    @staticmethod
    def confirming(runs: int | None) -> "Rules":
        """With this many more runs on each side; None for the usual numbers."""
        return Rules() if runs is None else Rules(runs, runs)


class Line:
    """Subjects in order of time. The first and the last are the ends."""

    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.subjects = list(subjects)

    @staticmethod
    def of(builds: Sequence[Build]) -> "Line":
        return Line([Subject(build) for build in builds])

    def why_excluded(self, subject: Subject) -> str | None:
        """Why a subject is untestable without a run, if it is."""
        return None

    def locate(self, positions: Sequence[int]) -> bool:
        """Make sure that these exist. Returns whether `subjects` has changed."""
        return False


@dataclass(frozen=True)
class Finding:
    conclusion: Conclusion
    line: Line
    direction: Direction

    @property
    def boundary(self) -> tuple[Subject, Subject] | None:
        before, after = self.conclusion.before, self.conclusion.after
        return None if before is None or after is None else (self.line.subjects[before], self.line.subjects[after])

    @property
    def between(self) -> list[Subject]:
        before, after = self.conclusion.before, self.conclusion.after
        return [] if before is None or after is None else self.line.subjects[before + 1 : after]

    @property
    def notes(self) -> list[str]:
        labels = [subject.label for subject in self.line.subjects]
        return [note.format(*labels) for note in self.conclusion.notes]


def passing_and_failing(pair: Sequence[Subject], direction: Direction) -> tuple[Subject, Subject]:
    """Of subjects in order of time, the outermost two."""
    return (pair[0], pair[-1]) if direction == "regression" else (pair[-1], pair[0])


def hunt(judge: Judge, line: Line, direction: Direction, rules: Rules) -> Finding:
    """When the prober's `cancel` is raised, returns the range that was reached, with the reason `budget`."""
    passing, failing = passing_and_failing(line.subjects, direction)
    judge.said_to_pass = judge.said_to_pass or passing
    judge.learn_from(failing)
    while True:
        step = next_step(*_state(judge, line, direction, rules))
        if isinstance(step, Conclusion):
            # The answer may rest on stored runs of a wheel that has since been replaced under its name.
            if judge.forget_replaced(Finding(step, line, direction).boundary or (passing, failing)):
                continue
            break
        if line.locate([*step.positions, *step.likely_next]):
            continue
        subjects = line.subjects
        judge.listener(Window(tuple(subject.label for subject in subjects), step.low, step.high, step.steps_left))
        try:
            judge.prober.hold([subjects[step.low], subjects[step.high]])
            if step.purpose == "confirm":  # the report will describe the later side
                judge.prober.describer.start(subjects[step.high])
            judge.observe([subjects[at] for at in step.positions], [subjects[at] for at in step.likely_next])
        except CancelledError:
            step = best_so_far(*_state(judge, line, direction, rules))
            break
    judge.is_flaky |= step.confidence is not None and judge.criterion.metric is None
    if step.levels and step.before is not None and judge.criterion.cut is None:
        judge.criterion = dataclasses.replace(judge.criterion, cut=statistics.fmean(step.levels))
    return Finding(step, line, direction)


def _state(judge: Judge, line: Line, direction: Direction, rules: Rules) -> tuple[Problem, list[Run]]:
    placed = [(trial, at) for at, subject in enumerate(line.subjects) for trial in judge.history(subject)]
    placed.sort(key=lambda pair: pair[0].id)
    runs = []
    for trial, at in placed:
        value = judge.criterion.value(trial.observation)
        runs.append(Run(at, judge.verdict(trial) if value is None else "pass", value))
    times = [trial.observation.seconds for trial, _ in placed if trial.observation.outcome != "unusable"]
    metric = judge.criterion.metric
    problem = Problem(
        size=len(line.subjects),
        direction=direction,
        flaky=judge.is_flaky,
        metric=MetricGoal(metric.worse, metric.threshold) if metric else None,
        confirm_passing=rules.confirm_passing,
        confirm_failing=rules.confirm_failing,
        confirm_from=sum(trial.cached for trial, _ in placed) if rules.confirm_afresh else 0,
        jobs=judge.prober.jobs,
        excluded=frozenset(at for at, subject in enumerate(line.subjects) if line.why_excluded(subject)),
        run_cost=max(statistics.fmean(times or [1.0]), 0.01),
        install_costs=judge.prober.install_costs(line.subjects),
    )
    return problem, runs
