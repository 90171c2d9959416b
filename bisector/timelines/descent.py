"""From a boundary between releases into the nightlies between them."""

from dataclasses import replace

from bisector.model.errors import CancelledError, MachineError
from bisector.model.events import Notes
from bisector.model.result import Direction
from bisector.oracle import Finding, Oracle, Timeline, bisect
from bisector.timelines.finder import MOST_DAYS_MOVED

_NONE = "the index no longer has them"
_TURNED_OFF = "--nightly-index is `none`"


def has_nightlies_within(finding: Finding) -> bool:
    """Patch releases are not on main, so nothing lies between two of one series."""
    if finding.boundary is None or finding.reason in ("budget", "gradual"):
        return False
    before, after = (candidate.build for candidate in finding.boundary)
    return not (before.date and after.date) and bool(before.date or after.date or before.series != after.series)


def descend(oracle: Oracle, finding: Finding, notes: Notes, *, has_index: bool) -> Finding:
    """The finding on a finer timeline; or this one, with a note, where it has to stand."""
    assert finding.span and finding.boundary
    reason = _NONE if has_index else _TURNED_OFF
    try:
        for timeline in finding.timeline.finer(finding.span):
            deeper = _bisect_inward(oracle, timeline, finding.direction)
            if deeper.boundary:
                return deeper
            if deeper.reason == "budget":
                raise CancelledError
            older, newer = timeline[0].label, timeline[-1].label
            reason = f"{older} and {newer}, the oldest and newest available, do not show the change"
    except CancelledError:
        reason = "the budget ran out"
    except MachineError as error:
        reason = str(error).split(". ")[0].rstrip(".")
    before, after = finding.boundary
    if reason in (_NONE, _TURNED_OFF) and before.build.package != "torch":
        return finding  # most packages have none
    notes.add(f"The nightlies between {before.label} and {after.label} gave no closer answer: {reason}.")
    return finding


def without_false_neighbours(oracle: Oracle, finding: Finding) -> Finding:
    """Untested nightlies lie between a release and a nightly, so that pair is a range: the tightest that was seen."""
    if finding.boundary is None or (finding.boundary[0].build.date is None) == (finding.boundary[1].build.date is None):
        return finding
    before, after = finding.boundary
    if before.build.is_own or after.build.is_own:
        return finding  # it has no place among the nightlies
    nightly = before if before.build.date else after
    verdict = oracle.verdict_of(oracle.runs(nightly)[-1])
    alike = [
        run.candidate
        for run in oracle.all_runs()
        if run.candidate.build.date
        and before.build.public <= run.candidate.build.public <= after.build.public
        and set(map(oracle.verdict_of, oracle.runs(run.candidate))) == {verdict}
    ]
    by_date = sorted({nightly, *alike}, key=lambda candidate: candidate.build.public)
    pair = (by_date[-1], after) if nightly is before else (before, by_date[0])
    timeline = Timeline([pair[0], *(finding.timeline[at] for at in finding.between), pair[1]])
    whole = 0, len(timeline) - 1
    return replace(finding, timeline=timeline, window=whole, span=whole).as_range(finding.reason or "untestable")


def _bisect_inward(oracle: Oracle, timeline: Timeline, direction: Direction) -> Finding:
    """These ends are our choice and not the user's, so one that gives no verdict makes way for its neighbour."""
    finding = bisect(oracle, timeline, direction)
    left = list(range(len(timeline)))
    for _ in range(MOST_DAYS_MOVED):
        if finding.reason not in ("end_unusable", "wrong_failure"):
            break
        verdicts = set(map(oracle.verdict_of, oracle.runs(timeline[left[0]])))
        side = 0 if timeline.why_excluded(left[0]) or (verdicts and not verdicts & {"pass", "fail"}) else -1
        del left[side]
        while timeline.load([left[side]]) and timeline.is_absent(left[side]):
            del left[side]
        if len(left) < 2:
            break
        finding = bisect(oracle, timeline, direction, (left[0], left[-1]))
    return finding
