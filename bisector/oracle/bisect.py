"""Find the change that explains the bad end, on any timeline."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bisector.failure import may_have_moved, place_of, same_place
from bisector.model.errors import CancelledError
from bisector.model.result import Direction
from bisector.oracle.equal_terms import on_equal_terms
from bisector.oracle.oracle import Oracle
from bisector.oracle.steps import weigh_steps
from bisector.oracle.timeline import Finding, Span, Timeline

_MOST_NAMED = 8
_IMPLAUSIBLE = 1e-3


def bisect(oracle: Oracle, timeline: Timeline, direction: Direction, window: Span | None = None) -> Finding:
    finding = oracle.narrow(timeline, direction, window)
    try:
        if finding.status == "inconclusive" and finding.reason != "budget" and oracle.overturns_stored(finding.ends):
            return bisect(oracle, timeline, direction, window)
        if finding.span and finding.reason != "budget":
            finding = _explaining_the_bad_end(oracle, finding)
    except CancelledError:
        if finding.span is None:
            return replace(finding, reason="budget")
        return finding.as_range("budget", reaching=finding.failing_stretch[1])
    finding = on_equal_terms(oracle, finding, lambda: bisect(oracle, timeline, direction, window))
    finding = weigh_steps(oracle, finding)
    if finding.span and (left_out := ", ".join(timeline.left_out(finding.span))):
        note = f"The change may have come with a release that is yanked or has no wheel, and was not run: {left_out}."
        return finding if note in finding.notes else finding.noting(note)
    return finding


def go_on_from(oracle: Oracle, finding: Finding, passing: int) -> Finding:
    """Rule 11: the failure that was found is gone again at this position, so the search goes on from there."""
    failing, bad_end = finding.failing_stretch
    later = bisect(oracle, finding.timeline, finding.direction, finding.sides((passing, bad_end)))
    if later.span is None:  # that pass was luck, or the budget ran out
        whole = oracle.narrow(finding.timeline, finding.direction, finding.window)
        return whole.as_range(later.reason or "untestable", bad_end) if whole.span == finding.span else whole
    first, gone = finding.timeline[failing].label, finding.timeline[passing].label
    note = f"The window holds more than one change: {first} fails too, but {gone} passes, so that does not explain"
    return replace(later, window=finding.window).noting(f"{note} {finding.timeline[bad_end].label}.")


def halve(timeline: Timeline, start: int, end: int, is_like_end: Callable[[int], bool | None]) -> Span:
    """The last position from `start` on that is not like `end`, and the next. None is the answer for "cannot tell"."""
    step = 1 if start < end else -1
    left = [at for at in range(start + step, end, step) if not timeline.why_excluded(at)]
    spare = len(left).bit_length() + 1  # for those that cannot tell
    while left and spare:
        middle = len(left) // 2
        at = left[middle]
        timeline.load([at])
        answer = None if timeline.is_absent(at) else is_like_end(at)
        if answer is None:
            del left[middle]
            spare -= not timeline.is_absent(at)
        elif answer:
            end, left = at, left[:middle]
        else:
            start, left = at, left[middle + 1 :]
    return start, end


def what_was_seen_beyond(oracle: Oracle, finding: Finding) -> str | None:
    """Halving cannot see a fix and a second break that both lie between two of its runs, so the report says this."""
    failing, bad_end = finding.failing_stretch
    timeline, step = finding.timeline, 1 if failing < bad_end else -1
    beyond = [timeline[at] for at in range(failing + step, bad_end + step, step) if not timeline.is_absent(at)]
    unseen = [each for each in beyond if not oracle.runs(each)]
    seen = [each.label for each in beyond if "fail" in map(oracle.verdict_of, oracle.runs(each))]
    if not (unseen and seen):
        return None
    names = seen if len(seen) <= _MOST_NAMED else [*seen[: _MOST_NAMED - 1], seen[-1]]
    which = "Later" if step > 0 else "Earlier"
    rest = "The one between them was" if len(unseen) == 1 else f"The {len(unseen)} between them were"
    return f"{which} builds that were seen failing: {', '.join(names)}. {rest} not run, and could hide a second change."


def _explaining_the_bad_end(oracle: Oracle, finding: Finding) -> Finding:
    """Rule 11: where the failure arises elsewhere than on the bad end, look for a pass between the two places."""
    timeline, (failing, bad_end) = finding.timeline, finding.failing_stretch

    def arises_as(model: int, at: int) -> bool | None:
        verdict = oracle.verdict(timeline[at])
        if verdict != "fail":
            return False if verdict == "pass" else None
        ours, theirs = oracle.failures(timeline[at]), oracle.failures(timeline[model])
        return not (ours and theirs) or any(same_place(one, other) for one in ours for other in theirs)

    if oracle.criterion.metric:
        return finding
    if (passing := _known_pass_beyond(oracle, finding)) is not None:
        return go_on_from(oracle, finding, passing)
    if (passing := _pass_after_a_detour(oracle, finding)) is not None:
        return go_on_from(oracle, finding, passing)
    model = bad_end
    moves: list[Span] = []
    while arises_as(model, failing) is False:
        last, first = halve(timeline, failing, model, partial(arises_as, model))
        if oracle.verdict(timeline[last]) == "pass":
            return go_on_from(oracle, finding, last)
        model, moves = last, [*moves, (last, first)]
    for last, first in moves:
        old, new = (oracle.failures(timeline[at])[0] for at in (last, first))
        places = f"On {timeline[last].label} the failure arises at {place_of(old)}, and on {timeline[first].label} at"
        if abs(first - last) > 1 and not all(map(timeline.is_absent, range(min(last, first) + 1, max(last, first)))):
            return finding.as_range(reaching=first).noting(f"{places} {place_of(new)}; those between give no verdict.")
        if not may_have_moved(old, new):
            note = f"{places} {place_of(new)}. No build between them passes, so it may be one bug or two."
            return finding.as_range(reaching=first).noting(note)
        finding = finding.noting(f"{places} {place_of(new)}, with no pass between them.")
    return finding


def _pass_after_a_detour(oracle: Oracle, finding: Finding) -> int | None:
    """For `compare`: output that is wrong in another way than the bad end's may have been mended before that came."""
    timeline, (failing, bad_end) = finding.timeline, finding.failing_stretch

    def is_like_end(at: int) -> bool | None:
        verdict = oracle.verdict(timeline[at])
        if verdict != "fail":
            return False if verdict == "pass" else None
        return oracle.is_on_the_way(timeline[at], timeline[bad_end])

    if failing == bad_end or oracle.is_on_the_way(timeline[failing], timeline[bad_end]):
        return None
    last = halve(timeline, failing, bad_end, is_like_end)[0]
    return last if oracle.verdict(timeline[last]) == "pass" else None


def _known_pass_beyond(oracle: Oracle, finding: Finding) -> int | None:
    """The statistics of a flaky search assume one change, and can settle on a boundary in spite of such a pass."""
    failing, bad_end = finding.failing_stretch
    verdicts = [oracle.verdict_of(run) for run in oracle.runs(finding.timeline[failing])]
    miss = (verdicts.count("pass") + 1) / (len(verdicts) + 2)
    for at in range(bad_end, failing, 1 if bad_end < failing else -1):
        seen = [oracle.verdict_of(run) for run in oracle.runs(finding.timeline[at])]
        if "fail" not in seen and miss ** seen.count("pass") < _IMPLAUSIBLE:
            return at
    return None
