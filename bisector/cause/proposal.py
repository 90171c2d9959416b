"""A proposed change, from a patch file, a pull request or a commit: the build with it and without it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.cause.diff import patch_file
from bisector.git.command import RepositoryError
from bisector.git.history import Edit
from bisector.git.patches import Diff
from bisector.git.repository import Repository
from bisector.index.contents import WheelFiles
from bisector.model.build import Candidate, Patch
from bisector.model.cancel import Cancel
from bisector.model.errors import UsageError
from bisector.model.observation import Run, Verdict
from bisector.oracle import Oracle
from bisector.projects import Layout
from bisector.projects.files import is_compiler_input
from bisector.report.text import first_few
from bisector.repro.files import read_text

_LARGEST_PATCH = 50 * 2**20
_SOURCE_FOLDER = re.compile(r"^(?:.*(?:site|dist)-packages/|src/|python/|lib/)")
_BUILD_IT = "build a wheel with the change, and give its path as the BUILD"
_DOES: dict[Verdict, str] = {
    "pass": "passes",
    "fail": "fails",
    "other_failure": "fails in another way",
    "unusable": "cannot be tested",
}


@dataclass(frozen=True)
class Proposal:
    name: str
    diff: Diff
    paths: Sequence[str]  # all that it changes; the diff may lack those that are not in a wheel


@dataclass(frozen=True)
class Pair:
    name: str  # of the change
    without: Candidate
    with_it: Candidate
    files: Sequence[str]  # of the wheel
    native: Sequence[str]  # the paths that were not applied, and may matter
    notes: Sequence[str] = ()


def from_file(file: Path, layout: Layout, cancel: Cancel) -> Proposal:
    text = (read_text(file, _LARGEST_PATCH).removesuffix("\n") + "\n").encode()
    readings, trouble = [], None
    for strip in (1, 0):
        try:
            diff = Diff(text, cancel, strip)
            readings.append(Proposal(file.name, diff, diff.paths()))
        except RepositoryError as error:
            trouble = trouble or error
    if not readings:
        raise UsageError(f"{file} cannot be read as a patch: {trouble}. Give the output of `git diff` or `diff -u`.")
    return max(readings, key=lambda each: len(_members(each.paths, layout)))


def from_edits(
    name: str, edits: Mapping[str, Edit], repository: Repository, layout: Layout, cancel: Cancel
) -> Proposal:
    shipped = {path: edits[path] for path in _members(list(edits), layout) if edits[path].old != edits[path].new}
    texts = repository.files({blob for edit in shipped.values() for blob in (edit.old, edit.new) if blob})
    files = {path: (texts.get(edit.old or ""), texts.get(edit.new or "")) for path, edit in shipped.items()}
    return Proposal(name, Diff(patch_file(files), cancel), list(edits))


def with_and_without(proposal: Proposal, build: Candidate, wheel: WheelFiles, layout: Layout) -> Pair:
    name, members = proposal.name, _members(proposal.paths, layout)
    native = [path for path in proposal.paths if path not in members and layout.is_native_source(path)]
    if not members:
        what = f"native code ({first_few(native)}), which cannot be applied to a wheel. To try it, {_BUILD_IT}"
        other = f"files that are not in {build.build.package}'s wheel ({first_few(list(proposal.paths))})"
        raise UsageError(f"Nothing was run: {name} changes only {what if native else other}.")
    own = {path: wheel.get(member) for path, member in members.items()}

    def pair(*options: str, note: str | None = None) -> Pair:
        changed = {members[path]: new for path, new in proposal.diff.applied(own, *options).items() if new != own[path]}
        if not changed:
            raise UsageError(f"Nothing was run: {name} leaves the files of {build.label} as they are.")
        is_reversed = "--reverse" in options
        other = replace(build, patch=Patch(changed), experiment=f"{name} undone" if is_reversed else name)
        without, with_it = (other, build) if is_reversed else (build, other)
        return Pair(name, without, with_it, list(changed), native, [note] if note else [])

    with suppress(RepositoryError):
        return pair()
    with suppress(RepositoryError):
        return pair("--reverse", note=f"{build.label} has {name} already, so it is undone for the run without it.")
    try:
        return pair("-C1", note=f"{name} fits {build.label} only loosely: the lines around its changes differ.")
    except RepositoryError as error:
        raise UsageError(
            f"{name} does not apply to {build.label}: {error}. Try it on a build from the days when it was written."
        ) from None


def outcome(oracle: Oracle, pair: Pair) -> str:
    """What the change does, in a sentence. That it makes a difference is confirmed as a boundary is."""
    sides, subject = (pair.without, pair.with_it), pair.name
    build = pair.without.build.version
    if pair.native:
        subject = f"the Python part of {pair.name}"
    verdicts = [oracle.verdict(side) for side in sides]
    if oracle.truth == pair.without and verdicts[1] in ("pass", "fail"):  # that may be the very output which is wrong
        does = "changes" if verdicts[1] == "fail" else "does not change"
        return f"On {build}, {subject} {does} the output. To learn which is right, name a good build with --good."
    if set(verdicts) == {"pass", "fail"} or (oracle.criterion.metric and "unusable" not in verdicts):
        finding = oracle.confirm(*sides, "regression" if verdicts[1] == "fail" else "fix")
        if finding.status == "found" and finding.levels:
            return (
                f"With {subject}, the metric on {build} goes from {finding.levels[0]:.4g} to {finding.levels[1]:.4g}."
            )
        if finding.status == "found":
            did = "fixes it" if finding.direction == "fix" else "breaks it"
            return f"On {build}, {subject} {did}: it {_DOES[verdicts[0]]} without, and {_DOES[verdicts[1]]} with it."
        if oracle.criterion.metric:
            return f"On {build}, {subject} does not measurably improve the metric."
        return f"On {build}, the failure comes and goes, and the runs do not show that {subject} changes that."
    if verdicts[0] == verdicts[1]:
        return f"{build} {_DOES[verdicts[0]]} both with {subject} and without it."
    return f"{build} {_DOES[verdicts[0]]} without {subject}, and {_DOES[verdicts[1]]} with it."


def caveats(pair: Pair, runs: Sequence[Run]) -> list[str]:
    """`runs` are those with the change."""
    notes = list(pair.notes)
    if pair.native:
        notes.append(
            f"{pair.name} also changes native code, which was not applied: {first_few(list(pair.native))}. "
            f"To try all of it, {_BUILD_IT}."
        )
    loaded = {module for run in runs for module in run.observation.modules}
    if loaded and loaded.isdisjoint(pair.files) and all(path.endswith(".py") for path in pair.files):
        notes.append(f"The repro was not seen to import any file that {pair.name} changes.")
    return notes


def _members(paths: Sequence[str], layout: Layout) -> dict[str, str]:
    """Those that a wheel holds or would hold, each with its place there."""
    places = ((path, place) for path in paths for place in (_SOURCE_FOLDER.sub("", path), path))
    return {path: place for path, place in places if layout.is_swappable(place) and not is_compiler_input(path)}
