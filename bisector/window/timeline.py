"""The builds between two ends. Releases go by version and nightlies by date; the two are never interleaved."""

import datetime as dt
from collections.abc import Sequence

from packaging.version import Version

from bisector.index.catalog import Target
from bisector.judge.hunt import Line
from bisector.model.build import Build, BuildSpec, Subject
from bisector.window.finder import Finder


class Timeline(Line):
    """A nightly that the index no longer lists stands in it without a wheel, until the search asks for that day."""

    def __init__(self, finder: Finder, older: Build, newer: Build, skip: Sequence[BuildSpec] = ()) -> None:
        self._finder = finder
        self._skip = skip
        self._targets = self._nightly_targets(older, newer) if older.date and newer.date else []
        super().__init__([Subject(build) for build in (older, *self._between(older, newer), newer)])

    def why_excluded(self, subject: Subject) -> str | None:
        build = subject.build
        if is_named(build, self._skip):
            return "left out with --skip"
        if build.wheel is None and build.date is None:
            return "it has no wheel for a Python and a variant that can be used here"
        return None

    def locate(self, positions: Sequence[int]) -> bool:
        builds = (self.subjects[at].build for at in positions)
        days = {build.date for build in builds if build.date and build.wheel is None}
        found = {day: self._find(day) for day in days}
        replaced = (found.get(each.build.date, each.build) if each.build.date else each.build for each in self.subjects)
        self.subjects = [Subject(build) for build in replaced if build]
        return bool(days)

    def _between(self, older: Build, newer: Build) -> list[Build]:
        if older.date and newer.date:
            days = (older.date + dt.timedelta(days=step) for step in range(1, (newer.date - older.date).days))
            return list(filter(None, map(self._listed_or_hoped_for, days)))
        versions = [each for each in self._finder.release_versions() if older.public < each < newer.public]
        return [self._finder.release(version, (older, newer)) for version in versions]

    def _nightly_targets(self, older: Build, newer: Build) -> list[Target]:
        own = list(dict.fromkeys(map(self._finder.target_of, (newer, older))))
        if len(own) == 1:
            return own
        # No one Python and variant spans the window, so its middle may need a third.
        others = self._finder.targets.each(self._finder.sources.nightlies.index)
        return own + [each for each in others if each not in own and each.python in (older.python, newer.python)]

    def _listed_or_hoped_for(self, day: dt.date) -> Build | None:
        nightlies = self._finder.sources.nightlies
        listed = next(filter(None, (nightlies.known(day, target) for target in self._targets)), None)
        if listed or not any(nightlies.may_be_unlisted(day, target) for target in self._targets):
            return listed
        return Build(f"dev{day:%Y%m%d}", self._targets[0].python, self._targets[0].variant, day)

    def _find(self, day: dt.date) -> Build | None:
        nightlies = self._finder.sources.nightlies
        targets = [target for target in self._targets if nightlies.may_be_unlisted(day, target)][:2]
        with self._finder.reaching(nightly=True):
            found = next(filter(None, (nightlies.find(day, target) for target in targets)), None)
        return found or next(filter(None, (nightlies.known(day, target) for target in self._targets)), None)


def is_named(build: Build, specs: Sequence[BuildSpec]) -> bool:
    return any(
        spec.date == build.date if spec.date else spec.is_release and Version(str(spec.version)) == build.public
        for spec in specs
    )
