"""Run a repro on every build of a list, and see where its behaviour changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisector.failure import same_failure
from bisector.judge.judge import Judge, MachineFaultError
from bisector.model.build import Subject
from bisector.model.observation import Verdict
from bisector.runner.runner import Trial


@dataclass(frozen=True)
class Scanned:
    trial: Trial  # one that shows the verdict
    verdict: Verdict
    changed_from: Subject | None  # the nearest testable build before it, if that behaves otherwise


def scan(judge: Judge, subjects: Sequence[Subject]) -> list[Scanned]:
    pending, jobs = [subject for subject in subjects if not judge.history(subject)], judge.prober.jobs
    for start in range(0, len(pending), jobs):
        try:
            judge.observe(pending[start : start + jobs], pending[start + jobs : start + 2 * jobs])
        except MachineFaultError:
            # A later build may pass, and can then serve as the control.
            if start + jobs >= len(pending) or any(each.observation.outcome == "passed" for each in judge.trials):
                raise
    rows: list[Scanned] = []
    for subject in subjects:
        verdict = judge.settle(subject)
        trial = next(each for each in reversed(judge.history(subject)) if judge.verdict(each) == verdict)
        last = next((row for row in reversed(rows) if row.verdict != "unusable"), None)
        has_changed = last and verdict != "unusable" and not _is_alike(last, trial, verdict)
        rows.append(Scanned(trial, verdict, last.trial.subject if last and has_changed else None))
    return rows


def _is_alike(row: Scanned, trial: Trial, verdict: Verdict) -> bool:
    ours, theirs = row.trial.observation.failures, trial.observation.failures
    same = any(same_failure(one, other) for one in ours for other in theirs) or not (ours or theirs)
    return row.verdict == verdict and same
