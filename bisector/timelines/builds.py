"""The builds between two ends. Rule 6: releases go by version and nightlies by date, and are never interleaved."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from bisector.index.catalog import Target
from bisector.model.build import Build, BuildSpec, Candidate
from bisector.oracle.timeline import Span, Timeline
from bisector.timelines.finder import End, Finder

_CUT_BEFORE_BUMP = dt.timedelta(days=30)  # a branch is cut up to this long before nightlies take the next version


class BuildTimeline(Timeline):
    """A nightly that the index no longer lists has a placeholder, until the search asks for that day."""

    def __init__(self, finder: Finder, older: Build, newer: Build, skip: Sequence[BuildSpec] = ()) -> None:
        self._finder = finder
        self._project = finder.project
        self._skip = skip
        self._targets = self._nightly_targets(older, newer) if older.date and newer.date else []
        self._absent: set[int] = set()
        super().__init__([Candidate(older), *self._between(older, newer), Candidate(newer)])

    @property
    def builds(self) -> list[Build]:
        return [candidate.build for at, candidate in enumerate(self.candidates) if at not in self._absent]

    def load(self, positions: Iterable[int]) -> bool:
        wanted = [at for at in dict.fromkeys(positions) if self[at].placeholder and at not in self._absent]
        for at in wanted:
            if found := self._find(dt.date.fromisoformat(str(self[at].placeholder))):
                self.candidates[at] = Candidate(found)
            else:
                self._absent.add(at)
        return bool(wanted)

    def is_absent(self, at: int) -> bool:
        return at in self._absent

    def why_excluded(self, at: int) -> str | None:
        build = self[at].build
        if is_named(build, self._skip):
            return "left out with --skip"
        if build.wheel is None and build.date is None:
            return "it has no wheel for a Python and a variant that can be used here"
        return None

    def left_out(self, span: Span) -> list[str]:
        before, after = (self[at].build for at in span)
        if before.date or after.date:
            return []
        return [
            str(each)
            for each in self._project.releases.passed_over(after.variant)
            if before.public < each < after.public
        ]

    def on_one_target(self, span: Span) -> tuple[Candidate, Candidate] | None:
        if any(self[at].build.is_own for at in span):
            return None
        ends = [End(BuildSpec(self[at].build.date, self[at].build.public.base_version)) for at in span]
        found = self._finder.on_one_target(ends)
        return (Candidate(found[0]), Candidate(found[1])) if found else None

    def finer(self, span: Span) -> Iterator[Timeline]:
        """The nightlies between two releases' branch points."""
        before, after = (self[at].build for at in span)
        newer = self._upper_end(before, after)
        for older in self._lower_ends(before, after) if newer else ():
            if newer and older.date and newer.date and older.date < newer.date:
                yield BuildTimeline(self._finder, older, newer, self._skip)

    def _between(self, older: Build, newer: Build) -> list[Candidate]:
        if older.date and newer.date:
            days = (older.date + dt.timedelta(days=step) for step in range(1, (newer.date - older.date).days))
            return list(filter(None, map(self._listed_or_hoped_for, days)))
        versions = [each for each in self._finder.release_versions() if older.public < each < newer.public]
        return [Candidate(self._finder.release(version, (older, newer))) for version in versions]

    def _nightly_targets(self, older: Build, newer: Build) -> list[Target]:
        own = list(dict.fromkeys(map(self._finder.target_of, (newer, older))))
        if len(own) == 1:
            return own
        # No one Python and variant spans the window, so its middle may need a third.
        others = self._finder.targets.each(self._project.nightlies.index)
        return own + [each for each in others if each not in own and each.python in (older.python, newer.python)]

    def _listed_or_hoped_for(self, day: dt.date) -> Candidate | None:
        nightlies, first = self._project.nightlies, self._targets[0]
        if listed := next(filter(None, (nightlies.known(day, target) for target in self._targets)), None):
            return Candidate(listed)
        if not any(nightlies.may_be_unlisted(day, target) for target in self._targets):
            return None
        build = Build(f"dev{day:%Y%m%d}", first.python, first.variant, day, package=self._project.name)
        return Candidate(build, placeholder=day.isoformat())

    def _find(self, day: dt.date) -> Build | None:
        nightlies = self._project.nightlies
        targets = [target for target in self._targets if nightlies.may_be_unlisted(day, target)][:2]
        with self._finder.reaching(nightly=True):
            found = next(filter(None, (nightlies.find(day, target) for target in targets)), None)
        return found or next(filter(None, (nightlies.known(day, target) for target in self._targets)), None)

    def _upper_end(self, before: Build, after: Build) -> Build | None:
        if after.date:
            return after
        known = self._known_nightlies()
        within = [build for build in known if before.series < build.series <= after.series]
        if after.is_own and before.series == after.series:
            return next((build for build in reversed(known) if build.series == after.series), None)
        is_whole = within and within[-1] is not known[-1]  # the index lists the day on which the version was raised
        cut = self._project.branch_cut(after.series)
        guessed = self._unlisted(cut[1], 1) if cut and not is_whole else None
        return guessed or (within[-1] if within else None)

    def _lower_ends(self, before: Build, after: Build) -> Iterator[Build]:
        if before.date:
            yield before
            return
        known = self._known_nightlies()
        own = [build for build in known if build.series == before.series]
        if own and own[-1].date:
            yield own[-1]
            early = [build for build in own[:-1] if build.date and build.date <= own[-1].date - _CUT_BEFORE_BUMP]
            yield from early[-1:] or own[:-1][:1]
            return
        cut = self._project.branch_cut(before.series)
        guessed = self._unlisted(cut[0], -1) if cut else None
        yield from [guessed] if guessed else [each for each in known if before.series < each.series <= after.series][:1]

    def _known_nightlies(self) -> list[Build]:
        nightlies = self._project.nightlies
        return next(filter(None, map(nightlies.all_known, self._finder.targets.each(nightlies.index))), [])

    def _unlisted(self, day: dt.date, outward: int) -> Build | None:
        if not self._project.nightlies.index.hides_old_files or day > dt.date.today():
            return None
        found = self._finder.on_one_target([End(BuildSpec(day), outward)])
        return found[0] if found else None


def is_named(build: Build, specs: Sequence[BuildSpec]) -> bool:
    return any(
        spec.date == build.date if spec.date else spec.is_release and Version(str(spec.version)) == build.public
        for spec in specs
    )
