"""The verdict in one sentence. Pure."""

import re
from collections.abc import Sequence

from bisector.model.observation import IN_WORDS
from bisector.model.result import Obstacle, Result
from bisector.model.units import format_confidence
from bisector.report.outline import place_of_cause
from bisector.report.text import counted
from bisector.repro import Repro


def verdict_sentence(result: Result, untested: Sequence[str], repro: Repro) -> str:
    if result.before and result.after:
        return _found(result) if result.status == "found" else _range(result)
    sentence = _inconclusive(result, repro)
    if untested and result.reason in ("both_pass", "both_fail"):
        # Rule 7: a coarser test cannot show that there is no change.
        return f"{untested[0]} {sentence}"
    return sentence


def _found(result: Result) -> str:
    assert result.before and result.after
    before, after = result.before.version, result.after.version
    kind = "nightly" if result.after.date else "build" if re.search(r"\d(?:a|b|rc)\d|\+git", after) else "release"
    if result.metric:
        change = f"{result.metric.name} goes from {result.metric.before:.4g} to {result.metric.after:.4g}"
        quality = "better" if result.direction == "fix" else "worse"
        sentence = f"{after} is the first {quality} {kind}: after {before}, {change}"
    elif (difference := result.difference) and result.direction != "fix":
        what = result.failure.type if result.failure else "the output"
        if difference.rtol is None and difference.atol is None:
            sentence = f"The step from {before} to {after} makes most of the difference in {what}"
        else:
            sentence = f"{after} is the first {kind} whose {what} is beyond the tolerance; {before} is within it"
    elif result.direction == "fix":
        sentence = f"{after} is the first {kind} with the fix; {before} still fails"
    else:
        sentence = f"{after} is the first failing {kind}; {before} passes"
    if result.unavailable:
        sentence += f"; no wheel is available for the {counted(len(result.unavailable), 'day')} between them"
    where = f"in {place}" if (place := place_of_cause(result)) else ""
    if result.culprit:
        sentence += f", and the change is commit {result.culprit.commit[:12]}" + (where and f", {where}")
    elif where:
        sentence += f", and the change is {where}"
    return sentence + (f" (confidence {format_confidence(result.confidence)})." if result.confidence else ".")


def _range(result: Result) -> str:
    assert result.before and result.after
    what = "fix" if result.direction == "fix" else "change"
    span = f"The {what} came after {result.before.version} and by {result.after.version}"
    if result.reason == "budget":
        return f"{span}; the budget ran out before that could be narrowed and confirmed."
    if result.reason == "gradual":
        return f"{span}, gradually: no one build makes half of it."
    if len(result.untestable) == 1 and result.obstacles:
        return f"{span}; between them, {_did(result.obstacles[0])}."
    if result.untestable:
        return f"{span}; the {len(result.untestable)} builds between them give no verdict."
    return f"{span}, but it cannot be pinned on one build (see the notes)."


def _inconclusive(result: Result, repro: Repro) -> str:
    first, last = result.timeline[0], result.timeline[-1]
    good, bad = (first, last) if result.direction == "regression" else (last, first)
    scan = repro.call("try", f"{first.partition('+')[0]}..{last.partition('+')[0]}")
    if result.reason == "both_pass" and first == last:
        return f"The bad build {bad} passes, so there is nothing to bisect."
    if result.reason == "both_pass" and result.metric:
        levels = f"{result.metric.before:.4g} on {first} and {result.metric.after:.4g} on {last}"
        return f"The two ends cannot be told apart: {result.metric.name} is {levels}."
    if result.reason == "both_pass":
        return f"Both {first} and {last} pass; a bug that came and went in between would show with `{scan}`."
    if result.reason == "both_fail" and first == last:
        return f"The repro fails on {bad}, and no older build could be tried; give one that passes with --good."
    blocked = [each for each in result.obstacles if good in each.versions and each.verdict != "fail"]
    if result.reason == "both_fail" and not (blocked or any(each.verdict == "fail" for each in result.obstacles)):
        return (
            f"The failure comes and goes on {good} too, no less often than on {bad}; give an older build with --good."
        )
    if result.reason == "both_fail" and blocked:
        return f"No build back to {good} was found to pass, and that one gives no verdict; give one with --good."
    if result.reason == "both_fail":
        return f"No build was found that passes: {good} and {bad} both fail, so give another with --good."
    if result.reason == "ends_swapped":
        return f"The ends are the other way round: {good} is the bad one and {bad} the good one, so swap them."
    if result.reason == "budget":
        return "The budget ran out before both ends were checked."
    wrong = [each for each in result.obstacles if each.verdict in ("other_failure", "unusable")]
    return f"Nothing was bisected, because {_did(wrong[0]) if wrong else 'an end gives no verdict'}."


def _did(obstacle: Obstacle) -> str:
    return f"{obstacle.versions[0]} {IN_WORDS[obstacle.verdict]}: {obstacle.detail.rstrip('.')}"
