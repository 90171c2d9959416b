"""Builds as they are named on a command line: one, or FROM..TO."""

from collections.abc import Sequence

from bisector.model.build import Build, BuildSpec
from bisector.model.errors import UsageError
from bisector.repro import parse_build_spec
from bisector.window.ends import concrete, find_ends, find_one
from bisector.window.finder import Finder
from bisector.window.timeline import Timeline

Selection = tuple[BuildSpec, ...]  # one build, or the two ends of a stretch


def parse_selection(text: str) -> Selection:
    first, dots, last = text.partition("..")
    try:
        return (parse_build_spec(first), parse_build_spec(last or "latest")) if dots else (parse_build_spec(text),)
    except ValueError as error:
        raise UsageError(f"BUILD: {error}") from None


def select(finder: Finder, selections: Sequence[Selection]) -> list[Build]:
    """In the order given, each once; a stretch from its oldest build on."""
    builds: list[Build] = []
    for selection in selections:
        if len(selection) == 1 or concrete(finder, *selection) == concrete(finder, *reversed(selection)):
            builds.append(find_one(finder, concrete(finder, selection[0], selection[-1] if selection[1:] else None)))
            continue
        ends = find_ends(finder, *selection)
        timeline = Timeline(finder, ends.older, ends.newer)
        timeline.locate(range(len(timeline.subjects)))
        builds += [subject.build for subject in timeline.subjects]
    return list(dict.fromkeys(builds))


def everything(finder: Finder, *, nightly: bool) -> list[Build]:
    """All that the index lists, for the Python and variant of the newest where it can be."""
    newest = find_one(finder, finder.latest(nightly=nightly))
    if nightly:
        return finder.sources.nightlies.all_known(finder.target_of(newest))
    return [finder.release(version, [newest]) for version in finder.release_versions()]
