"""Run a repro on every build of a list, and see where its behaviour changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisector.failure import same_failure
from bisector.model.build import Candidate
from bisector.model.errors import UsageError
from bisector.model.events import Notes
from bisector.model.observation import Run, Verdict
from bisector.oracle.oracle import Oracle
from bisector.oracle.runs import MachineFaultError


@dataclass(frozen=True)
class Scanned:
    run: Run  # one that shows the verdict
    verdict: Verdict
    changed_from: Candidate | None  # the nearest testable build before it, if that behaves otherwise


def compare_all(oracle: Oracle, good: Candidate | None, candidates: Sequence[Candidate], notes: Notes) -> None:
    """Before a scan with `compare`. Without a good build, the first that runs to its end is taken for it."""
    if good is None and len(set(candidates)) < 2:
        raise UsageError("One build has nothing to be compared with. Name a second one, or give --good.")
    truth = next((each for each in ([good] if good else candidates) if oracle.verdict(each) == "pass"), None)
    if truth:
        oracle.compare_with(truth, candidates, any_size=True)
        notes.add(f"The output of {truth.label} is taken as right.")
        if not any(any(oracle.outputs(each)) for each in (truth, *candidates)):
            raise UsageError("The repro prints nothing, so there is nothing to compare. Let it print its results.")
        if oracle.all_output_varies:
            raise UsageError(
                f"All of the output varies from run to run on {truth.label}, so nothing can be compared. Seed the "
                "repro, and let it print numbers or save tensors."
            )
    elif good:
        why = oracle.criterion.detail(oracle.runs(good)[-1].observation)
        raise UsageError(
            f"The good build {good.label} gives no output to compare with: {why}. Give another with --good."
        )


def scan(oracle: Oracle, candidates: Sequence[Candidate]) -> list[Scanned]:
    pending, jobs = [candidate for candidate in candidates if not oracle.runs(candidate)], oracle.jobs
    for start in range(0, len(pending), jobs):
        try:
            oracle.observe(pending[start : start + jobs], pending[start + jobs : start + 2 * jobs])
        except MachineFaultError:
            # A later build may pass, and can then serve as the control.
            if start + jobs >= len(pending) or any(each.observation.outcome == "passed" for each in oracle.all_runs()):
                raise
    for candidate in candidates:
        oracle.verdict(candidate)  # first of all, since a later pass can show an earlier timeout to be too short
    rows: list[Scanned] = []
    for candidate in candidates:
        verdict = oracle.verdict(candidate)
        run = next(each for each in reversed(oracle.runs(candidate)) if oracle.verdict_of(each) == verdict)
        last = next((row for row in reversed(rows) if row.verdict != "unusable"), None)
        has_changed = last and verdict != "unusable" and not _is_alike(oracle, last, run, verdict)
        rows.append(Scanned(run, verdict, last.run.candidate if last and has_changed else None))
    return rows


def _is_alike(oracle: Oracle, row: Scanned, run: Run, verdict: Verdict) -> bool:
    compare, (before, after) = oracle.criterion.compare, (row.run.observation, run.observation)
    if compare and compare.comparison and verdict == "fail" and before.outcome == after.outcome == "passed":
        return row.verdict == verdict and not compare.comparison.differ(before.outputs, after.outputs)
    ours, theirs = row.run.observation.failures, run.observation.failures
    same = any(same_failure(one, other) for one in ours for other in theirs) or not (ours or theirs)
    return row.verdict == verdict and same
