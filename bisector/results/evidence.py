"""The runs as rows of a report, and the builds that did something other than was said or sought."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bisector.failure import same_failure
from bisector.failure.runners import skipped_tests
from bisector.model.observation import Run
from bisector.model.result import Obstacle, ProbeRow
from bisector.model.units import format_duration
from bisector.oracle import Criterion, Finding, Oracle
from bisector.report.text import counted


def write_logs(run: Run, folder: Path, number: str | None = None) -> dict[str, str]:
    """Returns each log's path below `folder`. `number` is what a report calls the run, such as "probe-3"."""
    name = re.sub(r"[^\w.+-]+", "_", run.candidate.label)[:100]
    paths = {log: f"logs/{number or run.id}-{name}/{log}.log" for log in run.observation.logs}
    for log, path in paths.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(run.observation.logs[log], encoding="utf-8", errors="replace")
    return paths


def probe_row(run: Run, criterion: Criterion, logs: dict[str, str]) -> ProbeRow:
    observation = run.observation
    return ProbeRow(
        version=run.candidate.label,
        verdict=criterion.verdict(observation),
        seconds=round(observation.seconds, 2),
        cached=run.stored,
        detail=criterion.detail(observation),
        metric=criterion.value(observation),
        host=observation.host or None,
        logs=logs,
    )


def notes_on_runs(runs: Sequence[Run], timeout: float) -> list[str]:
    notes = []
    if slow := [run for run in runs if run.observation.overran and run.observation.outcome == "passed"]:
        notes.append(
            f"{slow[0].candidate.label} is slower, but does not hang: it passed in "
            f"{format_duration(slow[0].observation.seconds)} when given more than the timeout of "
            f"{format_duration(timeout)}. To find a slowdown, set `metric: seconds` and a longer `timeout`."
        )
    if stored := [run.observation.time for run in runs if run.stored]:
        oldest = f"of {stored[0]:%Y-%m-%d %H:%M} UTC" if stored[0] else "from before torch-bisector was upgraded"
        notes.append(
            f"Reused from earlier commands: {len(stored)} of {counted(len(runs), 'run')}, the oldest {oldest}. "
            "--fresh runs them again."
        )
    return notes


def note_on_skipped_tests(finding: Finding, oracle: Oracle) -> str | None:
    """A suite also passes where the test that fails is skipped."""
    assert finding.boundary
    passing, failing = sides = finding.sides(finding.boundary)
    ours, theirs = (
        sum(skipped_tests(log) for run in oracle.runs(side)[-1:] for log in run.observation.logs.values())
        for side in sides
    )
    if ours <= theirs:
        return None
    return (
        f"{passing.label} skipped {counted(ours - theirs, 'test')} more than {failing.label}, so the one that fails "
        "may not have run there. To make sure, name only that test."
    )


def obstacles_of(finding: Finding, oracle: Oracle) -> list[Obstacle]:
    """For a range, what hides the boundary; with no boundary, the ends that were not as the user said."""
    if finding.span:
        found = (_obstacle(at, finding, oracle) for at in finding.between)
        return _stretches(each for each in found if each and each.verdict in ("other_failure", "unusable"))
    said = dict(zip(finding.sides(finding.window), ("pass", "fail"), strict=True))
    ends = ((_obstacle(at, finding, oracle), verdict) for at, verdict in reversed(said.items()))
    return [each for each, verdict in ends if each and each.verdict != verdict]


def _obstacle(at: int, finding: Finding, oracle: Oracle) -> Obstacle | None:
    candidate = finding.timeline[at]
    if reason := finding.timeline.why_excluded(at):
        return Obstacle(versions=[candidate.label], verdict="unusable", detail=reason)
    runs = oracle.runs(candidate)
    if not runs:
        return None
    verdicts = list(map(oracle.verdict_of, runs))
    typical = max(reversed(verdicts), key=verdicts.count)
    observation = runs[verdicts.index(typical)].observation
    detail = oracle.criterion.detail(observation) or f"it passed {verdicts.count('pass')} of {len(runs)} runs"
    failure = next(iter(observation.failures), None)
    return Obstacle(versions=[candidate.label], verdict=typical, detail=detail, failure=failure)


def _stretches(obstacles: Iterable[Obstacle]) -> list[Obstacle]:
    merged: list[Obstacle] = []
    for obstacle in obstacles:
        if merged and _is_alike(merged[-1], obstacle):
            merged[-1].versions += obstacle.versions
        else:
            merged.append(obstacle)
    return merged


def _is_alike(one: Obstacle, other: Obstacle) -> bool:
    if one.failure and other.failure:
        return one.verdict == other.verdict and same_failure(one.failure, other.failure)
    return (one.verdict, one.detail) == (other.verdict, other.detail)
