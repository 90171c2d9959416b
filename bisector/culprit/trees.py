"""The Python of each commit, as far as it differs within the range. All other files stay as the wheel has them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from bisector.culprit.changes import Contents
from bisector.culprit.history import Edit, History, Landing
from bisector.projects.torch.paths import is_swappable

Files = dict[str, bytes | None]


@dataclass(frozen=True)
class Tree:
    sha: str
    files: Files  # the same paths in every tree of a range; None for one that is absent
    landing: Landing | None = None  # that made it; None for the first


def python_trees(
    history: History, wheels: tuple[Contents, Contents], read: Callable[[Collection[str]], Mapping[str, bytes]]
) -> list[Tree]:
    """The first, then one for each commit that changes the Python that is shipped."""
    steps = [history.detour, *(landing.edits for landing in history.landings)]
    spans = {path: span for path, span in _spans(steps).items() if _is_shipped(path, span, wheels)}
    blobs = {span.old for span in spans.values()} | {step[path].new for step in steps for path in step if path in spans}
    texts = read([blob for blob in blobs if blob])

    def content(path: str, blob: str | None) -> bytes | None:
        return texts[blob] if blob else _generated(path, spans[path], wheels)

    def edited(files: Files, edits: Mapping[str, Edit]) -> Files:
        return files | {path: content(path, edit.new) for path, edit in edits.items() if path in spans}

    oldest = {path: content(path, span.old) for path, span in spans.items()}
    trees = [Tree(history.start, edited(oldest, history.detour))]
    for landing in history.landings:
        if (files := edited(trees[-1].files, landing.edits)) != trees[-1].files:
            trees.append(Tree(landing.sha, files, landing))
    return trees


def differing(old: Tree, new: Tree) -> list[str]:
    return [path for path, content in new.files.items() if content != old.files[path]]


def _spans(steps: list[dict[str, Edit]]) -> dict[str, Edit]:
    """Each path that is touched, as the commits of the two builds have it."""
    spans: dict[str, Edit] = {}
    for step in steps:
        for path, edit in step.items():
            spans[path] = Edit(old=spans.get(path, edit).old, new=edit.new)
    return spans


def _is_shipped(path: str, span: Edit, wheels: tuple[Contents, Contents]) -> bool:
    """Examples and scripts are in a build's commit but not in its wheel. A file that came and went may be needed."""
    return is_swappable(path) and (any(path in wheel.stamps for wheel in wheels) or not (span.old or span.new))


def _generated(path: str, span: Edit, wheels: tuple[Contents, Contents]) -> bytes | None:
    """What a wheel has although its commit does not was written by the build, and stays."""
    made = (wheel.get(path) for wheel, blob in zip(wheels, (span.old, span.new), strict=True) if blob is None)
    return next((content for content in made if content is not None), None)
