"""Rank the commits of a range, and say why. Pure."""

from collections.abc import Iterator

from bisector.culprit.casebook import Casebook
from bisector.culprit.clues import Clues
from bisector.culprit.history import History, Landing
from bisector.projects.torch.paths import is_swappable
from bisector.report.text import first_few

_MOST_GUESSES = 20
_NEAR_THE_FAILURE = (
    (8, "changes {}, which is in the traceback"),
    (5, "changes {}, which the repro loads, beside a file of the traceback"),
    (4, "changes {}, which the repro loads"),
    (1, "changes {}, which the repro was not seen to load"),
)

Reason = tuple[int, str]  # its weight, and its words


def rank(history: History, clues: Clues, book: Casebook) -> list[tuple[Landing, str]]:
    """The likeliest first. Those that an experiment points at are all listed; mere guesses are cut short."""
    scored = []
    for landing in history.landings:
        shown = list(_shown(landing, book))
        guessed = list(_guessed(landing, clues)) if book.explanation.kind in ("python", "unknown") else []
        if reasons := shown or guessed:
            reasons = [*reasons, *(guessed[:1] if shown and not book.explanation.files else [])]
            reasons += _fate(landing, history)
            why = "; ".join(dict.fromkeys(words for _, words in reasons))
            scored.append((sum(weight for weight, _ in reasons), bool(shown), landing, f"It {why}."))
    scored.sort(key=lambda each: -each[0])
    return [(landing, why) for at, (_, is_shown, landing, why) in enumerate(scored) if is_shown or at < _MOST_GUESSES]


def _shown(landing: Landing, book: Casebook) -> Iterator[Reason]:
    """What experiments say of it."""
    kind = book.explanation.kind
    if landing.sha == book.culprit:
        yield 1000, "flips the verdict"
    elif landing.sha in book.partners:
        yield 100, "changes a file that the culprit needs"
    elif landing.sha in book.cornered and not book.culprit:
        yield 100, "is where the Python flips the verdict" if len(book.cornered) == 1 else "is not ruled out by a run"
    if deciding := [path for path in book.explanation.files if path in landing.edits]:
        yield 50, f"changes {first_few(deciding, 3)}, which the verdict depends on"
    if book.binaries_matter and landing.native_paths:
        yield 30 if kind == "native" else 3, _native_words(landing)
    if kind == "dependency" and book.explanation.dependency:
        stem = book.explanation.dependency.name.removeprefix("nvidia-").removeprefix("pytorch-").partition("-")[0]
        if any(stem in text.lower() for text in (landing.title, *landing.native_paths)):
            yield 30, f"names {stem} in its title or its files"


def _guessed(landing: Landing, clues: Clues) -> Iterator[Reason]:
    if paths := clues.likeliest_first(filter(is_swappable, landing.edits)):
        weight, words = _NEAR_THE_FAILURE[clues.distance(paths[0])]
        yield weight, words.format(paths[0])
    elif landing.native_paths:
        yield 2, _native_words(landing)


def _fate(landing: Landing, history: History) -> Iterator[Reason]:
    """A landing and its revert cancel out."""
    if revert := history.revert_of(landing):
        yield -20, f"was reverted by {revert.sha[:12]} before the build"
    if undone := history.reverted_by(landing):
        yield -20, f"only undoes {undone.sha[:12]}"
    if history.is_reland(landing):
        yield 0, "lands again after a revert"


def _native_words(landing: Landing) -> str:
    if submodules := [path for path, edit in landing.edits.items() if edit.is_submodule]:
        return f"moves the submodule {first_few(submodules, 2)}"
    return f"changes native code or the build ({first_few(landing.native_paths, 2)})"
