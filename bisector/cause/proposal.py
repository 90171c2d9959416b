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
from bisector.model.observation import IN_WORDS, Run
from bisector.oracle import Oracle
from bisector.projects import Layout
from bisector.projects.files import is_compiler_input
from bisector.report.text import first_few
from bisector.repro.encoding import read_text

_LARGEST_PATCH = 50 * 2**20
_SOURCE_FOLDER = re.compile(r"^(?:.*(?:site|dist)-packages/|src/|python/|lib/)")
_PADDED_HEADER = re.compile(r"(?m)^\+\+\+ .* $")  # a copy from a terminal has blanks at the end of every line
_BUILD_IT = "build a wheel with the change, and give its path as the BUILD"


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


@dataclass(frozen=True)
class Effect:
    sentence: str
    improves_metric: bool | None = None  # None where the verdict of the run with the change decides


def from_file(file: Path, layout: Layout, cancel: Cancel) -> Proposal:
    text = read_text(file, _LARGEST_PATCH).removesuffix("\n") + "\n"
    if _PADDED_HEADER.search(text):
        text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    readings, trouble = [], None
    for strip in (1, 0):
        try:
            diff = Diff(text.encode(), cancel, strip)
            readings.append(Proposal(file.name, diff, diff.paths()))
        except RepositoryError as error:
            trouble = trouble or str(error).partition(" (allow with")[0]  # a flag of git, not ours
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


def effect_of(oracle: Oracle, pair: Pair) -> Effect:
    """That the change makes a difference is confirmed as a boundary is."""
    sides, build, metric = (pair.without, pair.with_it), pair.without.build.version, oracle.criterion.metric
    subject = f"the Python part of {pair.name}" if pair.native else pair.name
    verdicts = [oracle.verdict(side) for side in sides]
    without, with_it = (IN_WORDS[verdict] for verdict in verdicts)
    if oracle.truth == pair.without and verdicts[1] in ("pass", "fail"):  # that may be the very output which is wrong
        does = "changes" if verdicts[1] == "fail" else "does not change"
        advice = "To learn which is right, name a good build with --good."
        return Effect(f"On {build}, {subject} {does} the output. {advice}")
    if metric and metric.threshold is None and set(verdicts) <= {"pass", "fail"}:
        return _effect_on_metric(oracle, sides, f"On {build}, {subject}", metric.name)
    if verdicts[0] == verdicts[1]:
        return Effect(f"{build} {without} both with {subject} and without it.")
    if set(verdicts) != {"pass", "fail"}:
        return Effect(f"{build} {without} without {subject}, and {with_it} with it.")
    finding = oracle.confirm(*sides, "regression" if verdicts[1] == "fail" else "fix")
    if finding.status != "found":
        return Effect(f"On {build}, the failure comes and goes, and the runs do not show that {subject} changes that.")
    did = "fixes it" if finding.direction == "fix" else "breaks it"
    return Effect(f"On {build}, {subject} {did}: it {without} without, and {with_it} with it.")


def _effect_on_metric(oracle: Oracle, sides: tuple[Candidate, Candidate], subject: str, name: str) -> Effect:
    """Without a threshold any value passes, so only a confirmed improvement counts as a fix."""
    finding = oracle.confirm(*sides, "fix")
    if finding.reason == "ends_swapped":
        finding = oracle.confirm(*sides, "regression")
    improves = finding.status == "found" and finding.direction == "fix"
    does = "improves" if improves else "worsens" if finding.status == "found" else "does not measurably improve"
    levels = f": {finding.levels[0]:.4g} without, and {finding.levels[1]:.4g} with it" if finding.levels else ""
    return Effect(f"{subject} {does} {name}{levels}.", improves)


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
