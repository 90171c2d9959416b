"""From a boundary between releases into the nightlies between their branch points."""

import dataclasses
import datetime as dt
from collections.abc import Iterator

from bisector.judge.hunt import Finding, Line
from bisector.model.build import Build, BuildSpec, Subject
from bisector.model.errors import CancelledError, MachineError
from bisector.model.result import Direction
from bisector.projects.torch.history import branch_cut
from bisector.search import Conclusion
from bisector.window.finder import MOST_DAYS_MOVED, End
from bisector.window.investigation import Investigation

_CUT_BEFORE_BUMP = dt.timedelta(days=30)  # a branch is cut up to this long before nightlies take the next version


def has_nightlies_within(finding: Finding) -> bool:
    """Patch releases are not on main, so nothing lies between two of one series."""
    if finding.boundary is None or finding.conclusion.reason in ("budget", "gradual"):
        return False
    before, after = (subject.build for subject in finding.boundary)
    return not (before.date and after.date) and bool(before.date or after.date or before.series != after.series)


def descend(investigation: Investigation, finding: Finding) -> Finding | None:
    """The finding among nightlies, or None, with a note, where the coarser one has to stand."""
    assert finding.boundary
    before, after = (subject.build for subject in finding.boundary)
    reason = "they cannot be had"
    try:
        newer = _upper_end(investigation, before, after)
        for older in _lower_ends(investigation, before, after) if newer else ():
            if newer and older.date and newer.date and older.date < newer.date:
                deeper = _hunt_inward(investigation, investigation.timeline(older, newer), finding.direction)
                if deeper.boundary:
                    return deeper
                if deeper.conclusion.reason == "budget":
                    raise CancelledError
                reason = f"{older.version} and {newer.version}, the outermost that can be had, do not show the change"
    except CancelledError:
        reason = "the budget ran out"
    except MachineError as error:
        reason = str(error).split(". ")[0].rstrip(".")
    investigation.note(f"The nightlies between {before.version} and {after.version} gave no closer answer: {reason}.")
    return None


def without_false_neighbours(investigation: Investigation, finding: Finding) -> Finding:
    """Untested nightlies lie between a release and a nightly, so that pair is a range: the tightest that was seen."""
    if finding.boundary is None or (finding.boundary[0].build.date is None) == (finding.boundary[1].build.date is None):
        return finding
    judge, (before, after) = investigation.judge, finding.boundary
    nightly = before if before.build.date else after
    alike = [
        trial.subject
        for trial in judge.trials
        if trial.subject.build.date
        and before.build.public <= trial.subject.build.public <= after.build.public
        and {judge.verdict(each) for each in judge.history(trial.subject)}
        == {judge.verdict(judge.history(nightly)[-1])}
    ]
    by_date = sorted({nightly, *alike}, key=lambda subject: subject.build.public)
    pair: list[Subject] = [by_date[-1], after] if nightly is before else [before, by_date[0]]
    reason = finding.conclusion.reason or "untestable"
    line = Line([pair[0], *finding.between, pair[1]])
    return dataclasses.replace(finding, conclusion=Conclusion("range", reason, 0, len(line.subjects) - 1), line=line)


def _hunt_inward(investigation: Investigation, line: Line, direction: Direction) -> Finding:
    """These ends are our choice and not the user's, so one that gives no verdict makes way for its neighbour."""
    judge = investigation.judge
    finding = investigation.hunt(line, direction)
    for _ in range(MOST_DAYS_MOVED):
        if finding.conclusion.reason not in ("end_unusable", "wrong_failure") or len(line.subjects) < 3:
            break
        verdicts = {judge.verdict(trial) for trial in judge.history(line.subjects[0])}
        is_blocked = line.why_excluded(line.subjects[0]) or (verdicts and not verdicts & {"pass", "fail"})
        del line.subjects[0 if is_blocked else -1]
        while line.locate([0, len(line.subjects) - 1]):
            pass
        if len(line.subjects) < 2:
            break
        finding = investigation.hunt(line, direction)
    return finding


def _upper_end(investigation: Investigation, before: Build, after: Build) -> Build | None:
    if after.date:
        return after
    known = _known_nightlies(investigation)
    within = [build for build in known if before.series < build.series <= after.series]
    is_whole = within and within[-1] is not known[-1]  # the index lists the day on which the version was raised
    cut = branch_cut(after.series)
    guessed = _unlisted(investigation, cut[1], 1) if cut and not is_whole else None
    return guessed or (within[-1] if within else None)


def _lower_ends(investigation: Investigation, before: Build, after: Build) -> Iterator[Build]:
    if before.date:
        yield before
        return
    known = _known_nightlies(investigation)
    own = [build for build in known if build.series == before.series]
    if own and own[-1].date:
        yield own[-1]
        early = [build for build in own[:-1] if build.date and build.date <= own[-1].date - _CUT_BEFORE_BUMP]
        yield from early[-1:] or own[:-1][:1]
        return
    cut = branch_cut(before.series)
    guessed = _unlisted(investigation, cut[0], -1) if cut else None
    yield from [guessed] if guessed else [build for build in known if before.series < build.series <= after.series][:1]


def _known_nightlies(investigation: Investigation) -> list[Build]:
    finder = investigation.finder
    lists = map(finder.sources.nightlies.all_known, finder.targets.each(finder.sources.nightlies.index))
    return next(filter(None, lists), [])


def _unlisted(investigation: Investigation, day: dt.date, outward: int) -> Build | None:
    if not investigation.finder.sources.nightlies.index.hides_old_files or day > dt.date.today():
        return None
    found = investigation.finder.on_one_target([End(BuildSpec(day), outward)])
    return found[0] if found else None
