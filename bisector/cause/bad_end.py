"""Rule 11 for a cause: check that it is still what makes the bad end fail."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial

from bisector.cause.changes import FileChanges
from bisector.cause.diff import is_undone, undo
from bisector.git.history import Commit, Reverts
from bisector.index.contents import WheelFiles
from bisector.model.build import Build, Candidate, Patch
from bisector.model.errors import UnusableBuildError
from bisector.oracle import Finding, Oracle
from bisector.oracle.bisect import go_on_from, halve

_MOST_REVERTS = 3  # each costs a few downloads


def after_reverts(
    oracle: Oracle,
    finding: Finding,
    suspects: Sequence[Commit],
    later: Sequence[Commit],
    commit_of: Callable[[Build], str | None],
) -> Finding:
    """Run the first build that has each suspect's revert. `later` are the commits from the boundary to the bad end."""
    timeline, (failing, bad_end) = finding.timeline, finding.failing_stretch
    positions = {commit.sha: at for at, commit in enumerate(later)}
    found = Reverts([*suspects, *later]).revert_of
    reverts = [found[each.sha] for each in suspects if each.sha in found and found[each.sha].sha in positions]

    def has(revert: Commit, at: int) -> bool | None:
        sha = commit_of(timeline[at].build)
        return None if sha is None else positions.get(sha, -1) >= positions[revert.sha]

    for revert in reverts[:_MOST_REVERTS]:
        first = halve(timeline, failing, bad_end, partial(has, revert))[1]
        if oracle.verdict(timeline[first]) == "pass":
            return go_on_from(oracle, finding, first)
        finding = finding.noting(
            f"{revert.sha[:12]} reverts a suspect, and {timeline[first].label}, which has it, does not pass."
        )
    return finding


def without_the_cause(
    oracle: Oracle,
    finding: Finding,
    cause: FileChanges,
    open_wheel: Callable[[Build], AbstractContextManager[WheelFiles]],
    *,
    is_costly: bool,
) -> Finding:
    """Undo the cause on the bad end. If that still fails, find the first build that does, and look before it.

    Where that `is_costly`, it is done only if the bad end has the old lines back.
    """
    timeline, (failing, bad_end) = finding.timeline, finding.failing_stretch

    @cache
    def files_of(at: int) -> dict[str, bytes | None]:
        with open_wheel(timeline[at].build) as wheel:
            return {path: wheel.get(path) for path in cause}

    def without_cause(at: int) -> Candidate:
        undone = {path: undo(content, *cause[path]) for path, content in files_of(at).items()}
        patch = Patch({path: content for path, content in undone.items() if content != files_of(at)[path]})
        return replace(timeline[at], patch=patch, experiment="the cause undone") if patch else timeline[at]

    def still_fails(at: int) -> bool | None:
        with suppress(UnusableBuildError):
            return {"fail": True, "pass": False}.get(oracle.verdict(without_cause(at)))
        return None

    answer = still_fails(bad_end)
    if answer is None:
        return finding.noting(
            f"{timeline[bad_end].label} gives no verdict with the cause undone, so that is unchecked."
        )
    if not answer:
        return finding
    was_undone = all(is_undone(content, *cause[path]) for path, content in files_of(bad_end).items())
    if is_costly and not was_undone:
        label = timeline[bad_end].label
        if without_cause(bad_end).patch:
            return finding.noting(f"On {label}, undoing this change is not enough: something else fails the same way.")
        return finding.noting(f"The cause's lines were rewritten by {label}, so it is not checked against that build.")
    last, first = halve(timeline, failing, bad_end, still_fails)
    if last != failing and oracle.verdict(timeline[last]) == "pass":
        return go_on_from(oracle, finding, last)
    label = timeline[first].label
    if was_undone:
        note = f"What broke {timeline[failing].label} was undone later. Another change, by {label}, fails the same way."
        return finding.as_range(reaching=first).noting(note)
    if last == failing and still_fails(failing):  # halving took it that undoing works there
        label = timeline[failing].label
        return finding.noting(f"Undoing this change is not enough: something else in {label} fails the same way.")
    if without_cause(first).patch:
        return finding.noting(f"From {label} on, undoing this change is not enough: something else fails the same way.")
    return finding.noting(f"The cause's lines were rewritten by {label}, so it is not checked against later builds.")
