"""Rank the commits of a range, and say why. Pure."""

import shlex
from collections.abc import Iterator, Sequence

from bisector.cause.changes import Explanation
from bisector.cause.experiments import Clues
from bisector.git.history import Commit, History
from bisector.model.result import Direction
from bisector.projects import Layout
from bisector.report.text import first_few

_MOST_GUESSES = 20
_NEAR_THE_FAILURE = (
    (8, "changes {}, which is in the traceback"),
    (5, "changes {}, which the repro loads, beside a file of the traceback"),
    (4, "changes {}, which the repro loads"),
    (1, "changes {}, which the repro was not seen to load"),
)

_Ground = tuple[int, str]  # its weight, and its words


def rank(history: History, layout: Layout, clues: Clues, found: Explanation) -> list[tuple[Commit, str]]:
    """The likeliest first. Those that an experiment points at are all listed; mere guesses are cut short."""
    scored, flipping = [], set(found.flipping)
    for commit in history.commits:
        shown = list(_shown(commit, layout, found, flipping))
        guessed = list(_guessed(commit, layout, clues)) if found.kind in ("python", "unknown") else []
        if grounds := shown or guessed:
            grounds = [*grounds, *(guessed[:1] if shown and not found.files else []), *_fate(commit, history)]
            why = "; ".join(dict.fromkeys(words for _, words in grounds))
            scored.append((sum(weight for weight, _ in grounds), bool(shown), commit, f"It {why}."))
    scored.sort(key=lambda each: -each[0])
    return [(commit, why) for at, (_, is_shown, commit, why) in enumerate(scored) if is_shown or at < _MOST_GUESSES]


def native_paths(commit: Commit, layout: Layout) -> list[str]:
    return [path for path, edit in commit.edits.items() if edit.is_submodule or layout.is_native_source(path)]


def native_folders(history: History, layout: Layout) -> list[str]:
    """A package's own folder holds its Python too, so there the level below is named."""
    paths = (path.split("/") for commit in history.commits for path in native_paths(commit, layout))
    return sorted({"/".join(parts[: 2 if layout.member_of(f"{parts[0]}/__init__.py") else 1]) for parts in paths})


def git_bisect_lines(old: str, new: str, direction: Direction, paths: list[str], build: Sequence[str]) -> list[str]:
    """For a person who goes on from source. With `paths`, git steps only through the commits that touch them."""
    terms, verdicts = [], "good or bad"
    if direction == "fix":
        terms, verdicts = ["--term-old=broken", "--term-new=fixed"], "broken or fixed"
    return [
        shlex.join(["git", "bisect", "start", *terms, new, old, *(["--", *paths] if paths else [])]),
        f"# At each step: build, run the repro, and tell git bisect {verdicts}.",
        *build,
    ]


def _shown(commit: Commit, layout: Layout, found: Explanation, flipping: set[str]) -> Iterator[_Ground]:
    """What experiments say of it."""
    if commit.sha == found.culprit:
        yield 1000, "flips the verdict"
    elif commit.sha in found.partners:
        yield 100, "changes a file that the culprit needs"
    elif commit.sha in flipping and not found.culprit:
        yield 100, "is where the Python flips the verdict" if len(flipping) == 1 else "is not ruled out by a run"
    if commit.sha in found.touching:
        yield 40, f"changes {first_few([each.name for each in found.functions], 3) or 'the code'} or what that needs"
    if deciding := [member for member in _members(commit, layout) if member in found.files]:
        yield 50, f"changes {first_few(deciding, 3)}, which the verdict depends on"
    if found.binaries_matter and native_paths(commit, layout):
        yield 30 if found.kind == "native" else 3, _native_words(commit, layout)
    if found.kind == "dependency" and found.dependency:
        stem = found.dependency.name.removeprefix("nvidia-").removeprefix("pytorch-").partition("-")[0]
        if any(stem in text.lower() for text in (commit.title, *native_paths(commit, layout))):
            yield 30, f"names {stem} in its title or its files"


def _guessed(commit: Commit, layout: Layout, clues: Clues) -> Iterator[_Ground]:
    if paths := clues.likeliest_first(_members(commit, layout)):
        weight, words = _NEAR_THE_FAILURE[clues.distance(paths[0])]
        yield weight, words.format(paths[0])
    elif native_paths(commit, layout):
        yield 2, _native_words(commit, layout)


def _fate(commit: Commit, history: History) -> Iterator[_Ground]:
    """A commit and its revert cancel out."""
    if revert := history.reverts.revert_of.get(commit.sha):
        yield -20, f"was reverted by {revert.sha[:12]} before the build"
    if undone := history.reverts.reverted_by.get(commit.sha):
        yield -20, f"only undoes {undone.sha[:12]}"
    if commit.sha in history.reverts.relands:
        yield 0, "lands again after a revert"


def _members(commit: Commit, layout: Layout) -> list[str]:
    return list(filter(None, map(layout.member_of, commit.edits)))


def _native_words(commit: Commit, layout: Layout) -> str:
    if submodules := [path for path, edit in commit.edits.items() if edit.is_submodule]:
        return f"moves the submodule {first_few(submodules, 2)}"
    return f"changes native code or the build ({first_few(native_paths(commit, layout), 2)})"
