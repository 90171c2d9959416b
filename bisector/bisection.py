"""The whole flow: the window, the boundary, the nightlies within it, the cause."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from bisector.judge.hunt import Finding
from bisector.model.build import BuildSpec, Subject
from bisector.model.errors import CancelledError, MachineError, UnusableBuildError
from bisector.model.result import NewestCheck, Result
from bisector.model.settings import Settings
from bisector.repro import Repro
from bisector.runner.pool import WorkerPool
from bisector.summary.record import Record, without_a_home
from bisector.window.descent import descend, has_nightlies_within, without_false_neighbours
from bisector.window.ends import find_one
from bisector.window.investigation import Investigation, Options, investigate
from bisector.window.like_for_like import on_equal_terms
from bisector.window.plan import make_plan
from bisector.window.walk_back import walk_back


def bisect(
    repro: Repro, options: Options, opening: AbstractContextManager[WorkerPool], settings: Settings
) -> tuple[Result, Path]:
    """The result, and the folder with its reports. Trouble with the machine is a result too: `environment`."""
    try:
        with opening as bench, ExitStack() as stack:
            record, investigation = Record(bench.depot, options), None
            try:
                investigation = stack.enter_context(investigate(bench, repro, options))
                conclude(investigation, _search(investigation), record)
            except MachineError as error:
                record.stopped(error)
            return record.save(investigation), record.folder
    except MachineError as error:
        return without_a_home(error, settings, options)
    except OSError as error:
        return without_a_home(MachineError.from_os_error(error), settings, options)


def conclude(investigation: Investigation, finding: Finding, record: Record) -> None:
    """Record a finding, and go as deep as was asked and the evidence allows. The caller saves the last state."""
    depth = investigation.options.depth
    finding = on_equal_terms(investigation, finding)
    if has_nightlies_within(finding) and depth != "release":
        _announce(investigation, without_false_neighbours(investigation, finding), record)
        deeper = descend(investigation, finding)
        finding = on_equal_terms(investigation, deeper) if deeper else finding
    finding = without_false_neighbours(investigation, finding)
    if depth == "commit" and _are_close_neighbours(finding):
        _announce(investigation, finding, record)
        _optional(investigation, "The search for the commit", lambda: _name_cause(investigation, finding, record))
    else:
        record.found(investigation, finding)
    if investigation.options.check_newest and finding.boundary:
        _optional(investigation, "The run on the newest build", lambda: _check_newest(investigation, record))


def _search(investigation: Investigation) -> Finding:
    plan = make_plan(investigation)
    for sentence in plan.sentences:
        investigation.bench.depot.note(sentence)
    if plan.timeline is None:
        finding = walk_back(investigation, plan.newest)
    else:
        finding = investigation.hunt(plan.timeline, plan.direction)
    if finding.conclusion.reason == "end_unusable":
        investigation.require_served([finding.line.subjects[0], finding.line.subjects[-1]])
    return finding


def _announce(investigation: Investigation, finding: Finding, record: Record) -> None:
    record.found(investigation, finding)
    investigation.bench.depot.note(record.save(investigation).message)


def _are_close_neighbours(finding: Finding) -> bool:
    """Two nightlies or two patch releases: near enough for one's Python to run on the other's binaries."""
    return finding.conclusion.status == "found" and not has_nightlies_within(finding)


def _name_cause(investigation: Investigation, finding: Finding, record: Record) -> None:
    from bisector.culprit import narrow

    assert finding.boundary and record.result.before and record.result.after
    narrowing = narrow(investigation, finding.boundary[0].build, finding.boundary[1].build, finding.direction)
    for ref, commit in zip((record.result.before, record.result.after), narrowing.commits, strict=True):
        ref.commit = commit or ref.commit
    record.update(cause=narrowing.cause, culprit=narrowing.culprit, suspects=narrowing.suspects)
    if narrowing.culprit:
        record.update(level="commit")


def _check_newest(investigation: Investigation, record: Record) -> None:
    try:
        newest = find_one(investigation.finder, BuildSpec())
    except MachineError:
        newest = find_one(investigation.finder, investigation.finder.latest(nightly=False))
    record.update(newest=NewestCheck(version=newest.version, verdict=investigation.judge.settle(Subject(newest))))


def _optional(investigation: Investigation, what: str, step: Callable[[], None]) -> None:
    """A failure here never costs the answer that is already known."""
    try:
        step()
    except CancelledError:
        investigation.note(f"{what} stopped, because the budget ran out.")
    except (MachineError, UnusableBuildError, OSError) as error:
        investigation.note(f"{what} stopped: {error}")
