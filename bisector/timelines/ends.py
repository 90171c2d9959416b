"""The builds that a user names: the two ends of a window, one build, or FROM..TO."""

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from bisector.model.build import Build, BuildSpec
from bisector.model.errors import MachineError, UsageError
from bisector.model.result import Direction
from bisector.projects import Project
from bisector.repro import parse_build_spec
from bisector.repro.wheel_files import find_wheel
from bisector.timelines.builds import BuildTimeline
from bisector.timelines.finder import MOST_DAYS_MOVED, End, Finder


@dataclass(frozen=True)
class Ends:
    older: Build
    newer: Build
    direction: Direction = "regression"


def concrete(finder: Finder, spec: BuildSpec, other: BuildSpec | None) -> BuildSpec:
    """`latest` is the newest release when the other end is a release, else the newest nightly."""
    if spec.is_latest:
        is_release = other.is_release if other else not _has_current_nightlies(finder)
        return finder.latest(nightly=not is_release)
    if spec.date and not spec.file and spec.date > dt.date.today() + dt.timedelta(days=1):
        with suppress(MachineError):  # the machine's clock may be behind
            if spec.date <= (finder.newest(nightly=True).date or dt.date.min):
                return spec
        raise UsageError(f"{spec} is in the future, so the window holds no such build. Use `latest`.")
    return spec


def find_one(finder: Finder, spec: BuildSpec, outward: int = 0) -> Build:
    end = _end(finder, concrete(finder, spec, None), outward)
    (build,) = finder.locate([end])
    _note_move(finder, end, build)
    return build


def find_ends(finder: Finder, good: BuildSpec, bad: BuildSpec) -> Ends:
    good, bad = concrete(finder, good, bad), concrete(finder, bad, good)
    if good.file or bad.file:
        return _with_an_own_wheel(finder, good, bad)
    if not _is_older(finder.project, good, bad) and not _is_older(finder.project, bad, good):
        raise UsageError(f"The window is empty: good and bad are both {bad}. Give two different builds.")
    specs = (good, bad) if _is_older(finder.project, good, bad) else (bad, good)
    ends = [_end(finder, specs[0], -1), _end(finder, specs[1], 1)]
    older, newer = finder.locate(ends)
    if older.version == newer.version:
        raise UsageError(f"The window is empty: good and bad both come to {older.version}. Widen it.")
    _note_move(finder, ends[0], older)
    _note_move(finder, ends[1], newer)
    is_regression = specs[0] is good
    if (older.date is None) != (newer.date is None) and older.public > newer.public:  # only the wheels could tell
        older, newer, is_regression = newer, older, not is_regression
    return Ends(older, newer, "regression" if is_regression else "fix")


def _with_an_own_wheel(finder: Finder, good: BuildSpec, bad: BuildSpec) -> Ends:
    """A version such as 2.11.0a0 does not say when, among those of its series, a wheel was built."""
    passing, failing = finder.locate([End(good), End(bad)])
    is_known = passing.series != failing.series or bool(passing.date) == bool(failing.date)
    return Ends(failing, passing, "fix") if is_known and failing.public < passing.public else Ends(passing, failing)


def _has_current_nightlies(finder: Finder) -> bool:
    """A package may have given up its nightlies long ago, and gone on with releases."""
    if finder.project.nightlies.index.name == "none":
        return False
    if finder.project.name != "torch":
        with suppress(MachineError):
            (last,) = finder.locate([End(finder.newest(nightly=True))])
            if last.date and dt.date.today() - last.date > dt.timedelta(days=MOST_DAYS_MOVED):
                return all(release < last.public for release in finder.release_versions())
    return True


def _end(finder: Finder, spec: BuildSpec, outward: int) -> End:
    if spec.date and outward > 0 and dt.date.today() - spec.date <= dt.timedelta(days=MOST_DAYS_MOVED):
        newest = finder.newest(nightly=True).date
        if newest and newest < spec.date:  # its nightly is still to come
            return End(spec, -1)
    return End(spec, outward)


def _note_move(finder: Finder, end: End, build: Build) -> None:
    if build.date != end.spec.date:
        finder.notes.add(f"There is no nightly of {end.spec.date}, so that end moved to {build.date}.")


def _is_older(project: Project, one: BuildSpec, other: BuildSpec) -> bool:
    if one.date and other.date:
        return one.date < other.date
    if one.date:
        release = Version(str(other.version))
        if one.version:
            return Version(one.version) <= release
        cut = project.branch_cut((release.major, release.minor))
        return cut is None or one.date < cut[1]
    return not _is_older(project, other, one) if other.date else Version(str(one.version)) < Version(str(other.version))


Selection = tuple[BuildSpec, ...]  # one build, or the two ends of a stretch


def parse_selection(text: str, package: str) -> Selection:
    first, dots, last = text.partition("..")
    try:
        names = (first, last or "latest") if dots and not re.search(r"(?:^|/)\.\./", text) else (text,)
        return tuple(find_wheel(name, Path.cwd()) or parse_build_spec(name, package=package) for name in names)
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
        timeline = BuildTimeline(finder, ends.older, ends.newer)
        timeline.load(range(len(timeline)))
        builds += timeline.builds
    return list(dict.fromkeys(builds))


def everything(finder: Finder, *, nightly: bool) -> list[Build]:
    """All that the index lists, for the Python and variant of the newest where it can be."""
    newest = find_one(finder, finder.newest(nightly=nightly))
    if nightly:
        return finder.project.nightlies.all_known(finder.target_of(newest))
    return [finder.release(version, [newest]) for version in finder.release_versions()]
