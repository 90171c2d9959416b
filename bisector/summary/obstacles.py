"""Builds that did something other than was said or sought."""

from collections.abc import Iterable

from bisector.failure import same_failure
from bisector.judge.hunt import Finding, passing_and_failing
from bisector.judge.judge import Judge
from bisector.model.build import Subject
from bisector.model.result import Obstacle


def obstacles_of(finding: Finding, judge: Judge) -> list[Obstacle]:
    """For a range, what hides the boundary; with no boundary, the ends that were not as the user said."""
    if finding.boundary:
        found = (_obstacle(subject, finding, judge) for subject in finding.between)
        return _stretches(each for each in found if each and each.verdict in ("other_failure", "unusable"))
    passing, failing = passing_and_failing(finding.line.subjects, finding.direction)
    said = {passing: "pass", failing: "fail"}
    ends = ((_obstacle(subject, finding, judge), verdict) for subject, verdict in reversed(said.items()))
    return [each for each, verdict in ends if each and each.verdict != verdict]


def _obstacle(subject: Subject, finding: Finding, judge: Judge) -> Obstacle | None:
    if reason := finding.line.why_excluded(subject):
        return Obstacle(versions=[subject.label], verdict="unusable", detail=reason)
    trials = judge.history(subject)
    if not trials:
        return None
    verdicts = [judge.verdict(trial) for trial in trials]
    typical = max(reversed(verdicts), key=verdicts.count)
    observation = trials[verdicts.index(typical)].observation
    detail = judge.criterion.detail(observation) or f"it passed {verdicts.count('pass')} of {len(trials)} runs"
    return Obstacle(
        versions=[subject.label], verdict=typical, detail=detail, failure=next(iter(observation.failures), None)
    )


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
