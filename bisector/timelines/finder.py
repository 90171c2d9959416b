"""From the builds that a user names to wheels that this machine can run."""

import datetime as dt
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from packaging.version import Version

from bisector.index.catalog import Target
from bisector.index.indexes import Index
from bisector.index.names import numbers
from bisector.model.build import Build, BuildSpec
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.events import Notes
from bisector.projects import Project
from bisector.projects.torch.dynamo import USES_DYNAMO, has_dynamo
from bisector.projects.torch.history import KNOWN_PYTHONS
from bisector.projects.torch.variants import why_no_current_nightly
from bisector.repro import Repro
from bisector.runner.request import Device, Executor
from bisector.timelines.own_wheels import own_build
from bisector.timelines.targets import Targets, choose_device

T = TypeVar("T")
MOST_DAYS_MOVED = 7
_TARGETS_GUESSED = 3  # the first for every day within reach, the others for two days


Purpose = Literal["search", "try", "nightly check"]


class NoSuchBuildError(MachineError):
    """The index has no build under this name that can run here."""


class NoBuildForGpusError(NoSuchBuildError):
    def __init__(self, build: str, reason: str) -> None:
        super().__init__(
            f"{build} has no wheel that suits these GPUs: {reason}. Update the driver, choose an older build, or pass "
            "--device cpu."
        )
        self.reason = reason


@dataclass(frozen=True)
class End:
    spec: BuildSpec  # not `latest`
    outward: int = 0  # where to look if a nightly's day is missing: -1 earlier, 1 later, 0 nowhere

    def days(self) -> list[dt.date]:
        steps = range(MOST_DAYS_MOVED + 1 if self.outward else 1)
        return [self.spec.date + dt.timedelta(days=self.outward * step) for step in steps] if self.spec.date else []


class Finder:
    def __init__(
        self, project: Project, executor: Executor, repro: Repro, device: Device, notes: Notes, purpose: Purpose
    ) -> None:
        self.project = project
        self.targets = Targets(project, repro, executor, device)
        self.notes = notes
        self._executor = executor
        self._repro = repro
        self._purpose = purpose
        self._compiles = project.name == "torch" and any(map(USES_DYNAMO.search, repro.files.values()))
        self._guessed: dict[End, list[Target]] = {}

    def target_of(self, build: Build) -> Target:
        return Target(build.python, build.variant, self._executor.platform())

    def latest(self, *, nightly: bool) -> BuildSpec:
        """Rule 7: an old build may stand in for the latest to find a boundary, but never to show that all is well."""
        if nightly and self.targets.device == "cuda" and not self._repro.variant and self.project.name == "torch":
            with self.reaching(nightly=True):
                reason = why_no_current_nightly(self.project.nightlies, self._executor.accelerators)
            if reason and self._purpose != "search":
                raise MachineError(f"{reason} Update the driver, use other GPUs, or pass --device cpu.")
            if reason:
                self.notes.fall_back(reason)
        return self.newest(nightly=nightly)

    def newest(self, *, nightly: bool) -> BuildSpec:
        """The newest that has a wheel which could run here."""
        with self.reaching(nightly=nightly):
            index = self._index(nightly=nightly)
            if nightly:
                dates = {
                    day for variant in self.targets.variants(index) for day in self.project.nightlies.dates(variant)
                }
                specs = [BuildSpec(day) for day in sorted(dates, reverse=True)]
            else:
                specs = [BuildSpec(version=str(version)) for version in reversed(self.release_versions())]
            for spec in specs:
                if any(self._listed(spec, target) for target in self.targets.each(index)):
                    return spec
        kind = "nightly" if nightly else "release"
        raise NoSuchBuildError(f"{self._nothing_on(index, kind)} {self.remedy(nightly=nightly)}")

    def locate(self, ends: Sequence[End]) -> list[Build]:
        """On one Python and variant if any covers them all; else each on its own."""
        if own := {end: self._own(end.spec.file) for end in ends if end.spec.file}:
            return [own.get(end) or self.locate([end])[0] for end in ends]
        same_kind = len({end.spec.is_release for end in ends}) == 1
        builds = self.on_one_target(ends) if same_kind else None
        if builds is None and len(ends) == 1:
            raise self._why_not(ends[0])
        if builds is None:
            return [self.locate([end])[0] for end in ends]
        self.targets.favour(builds[0].python)
        return builds

    def on_one_target(self, ends: Sequence[End]) -> list[Build] | None:
        nightly = not ends[0].spec.is_release
        fallback = None
        with self.reaching(nightly=nightly):
            for target in self.targets.each(self._index(nightly=nightly)):
                if fallback and not self._executor.has_python(target.python):
                    break
                builds = self._on_target(ends, target)
                if builds is None or not self.targets.is_obtainable(target.python):
                    continue
                moved = [end for build, end in zip(builds, ends, strict=True) if build.date != end.spec.date]
                if not moved and not self._lacks_dynamo(builds):
                    return builds
                fallback = fallback or builds
                # Go on only if another Python has the very day.
                if moved and not any(end.spec.date in self.project.nightlies.dates(target.variant) for end in moved):
                    break
        return fallback

    def release_versions(self) -> list[Version]:
        """All of them, whether this machine's variants have them or not."""
        releases = self.project.releases
        everywhere = releases.index.covering_variants()
        variants = dict.fromkeys([*everywhere, *self.targets.variants(releases.index)[:2]])
        return sorted({version for variant in variants for version in releases.versions(variant)})

    def release(self, version: Version, like: Sequence[Build]) -> Build:
        """On the Python and variant of these builds if it can be. Without a wheel if nothing at hand can run it."""
        others = (
            each for each in self.targets.each(self.project.releases.index) if self._executor.has_python(each.python)
        )
        targets = itertools.chain((self.target_of(build) for build in like if build.date is None), others)
        found = next(filter(None, (self._release(version, target) for target in targets)), None)
        return found or Build(str(version), like[0].python, like[0].variant, package=self.project.name)

    @contextmanager
    def reaching(self, *, nightly: bool) -> Iterator[None]:
        try:
            yield
        except UnreachableError as error:
            raise UnreachableError(f"{error} {self.remedy(nightly=nightly)}") from None

    def _lacks_dynamo(self, builds: Sequence[Build]) -> bool:
        return self._compiles and not all(map(has_dynamo, builds))

    def _own(self, file: Path) -> Build:
        build = own_build(file, self.project.name, self.targets.pythons(), self._executor.platform())
        self.targets.favour(build.python)
        return build

    def _on_target(self, ends: Sequence[End], target: Target) -> list[Build] | None:
        builds = []
        for end in ends:
            build = self._listed(end.spec, target) if end.spec.is_release else self._nightly(end, target)
            if build is None:
                return None
            builds.append(build)
        return builds

    def _nightly(self, end: End, target: Target) -> Build | None:
        nightlies, days = self.project.nightlies, end.days()
        if any(nightlies.may_be_unlisted(day, target) for day in days):
            guessed = self._guessed.setdefault(end, [])
            if target not in guessed:
                guessed.append(target)
            turn = guessed.index(target)
            days = days if turn == 0 else days[:2] if turn < _TARGETS_GUESSED else []
        return next(filter(None, (nightlies.find(day, target, end.spec.version) for day in days)), None)

    def _listed(self, spec: BuildSpec, target: Target) -> Build | None:
        if spec.date:
            return self.project.nightlies.known(spec.date, target)
        return self._release(Version(str(spec.version)), target)

    def _release(self, version: Version, target: Target) -> Build | None:
        return self.project.releases.find(version, target)

    def _index(self, *, nightly: bool) -> Index:
        return self.project.nightlies.index if nightly else self.project.releases.index

    def _why_not(self, end: End) -> Exception:
        spec, nightly = end.spec, not end.spec.is_release
        index = self._index(nightly=nightly)
        suitable = self.targets.variants(index)
        if not self._pythons_with(end, suitable) and (reason := self._why_not_on_gpus(end)):
            return NoBuildForGpusError(f"{self.project.name} {spec}", reason)
        variants = list(dict.fromkeys([*suitable, "cpu"]))
        if pythons := self._pythons_with(end, variants):
            return NoSuchBuildError(_no_fitting_wheel(self.project.name, spec, self._repro, pythons))
        if not nightly and (versions := self.release_versions()):
            if Version(str(spec.version)) in versions:
                return NoSuchBuildError(_no_fitting_wheel(self.project.name, spec, self._repro, pythons))
            return UsageError(_no_such_release(spec, index.name, versions))
        dates = sorted({day for each in variants for day in self.project.nightlies.dates(each)}) if nightly else []
        problem = self._nothing_on(index, "nightly" if nightly else "release")
        if dates:
            problem = (
                f"The nightly of {spec.date} is gone or was never published: {index.name} has none within "
                f"{len(end.days()) - 1} days of it. It has nightlies from {dates[0]} to {dates[-1]}."
            )
        return NoSuchBuildError(f"{problem} {self.remedy(nightly=nightly)}")

    def _pythons_with(self, end: End, variants: Sequence[str]) -> set[str]:
        targets = [Target(python, each, self._executor.platform()) for python in KNOWN_PYTHONS for each in variants]
        specs = [BuildSpec(day) for day in end.days()] or [end.spec]
        return {target.python for target in targets for spec in specs if self._listed(spec, target)}

    def _why_not_on_gpus(self, end: End) -> str | None:
        """Of the variants that have the build, the one that asks the least of this vendor's GPUs."""
        own = "rocm" if self._executor.accelerators.vendor == "amd" else "cu"
        passed_over = sorted(self.targets.unsuitable, key=lambda each: (not each.startswith(own), numbers(each)))
        return next((self.targets.unsuitable[each] for each in passed_over if self._pythons_with(end, [each])), None)

    def _nothing_on(self, index: Index, kind: str) -> str:
        if index.name == "none" and self.project.name != "torch":
            return f"No index has a {kind} of {self.project.name} as a wheel; check how its name is spelled."
        if index.name == "none":
            return f"A {kind} is needed, but --{kind}-index is `none`."
        return f"No {kind} that can run here was found on {index.name}."

    def remedy(self, *, nightly: bool) -> str:
        if nightly:
            others = "" if self._purpose == "nightly check" else self.project.without_nightlies(self._repro)
            return f"Give a mirror or a folder of wheels with --nightly-index. {others}".strip()
        return "Check the network, or give another --release-index: a URL, a folder of wheels, or `pypi`."


def find_builds(
    look: Callable[[Finder], T],
    project: Project,
    executor: Executor,
    repro: Repro,
    notes: Notes,
    purpose: Purpose,
    first_python: str | None = None,
) -> tuple[T, Finder]:
    """What `look` finds first. With `device: auto`, the CPU takes over where no such build suits the GPUs."""
    device, accelerators = choose_device(repro, executor), executor.accelerators
    if repro.device == "auto" and device == "cpu" and repro.variant != "cpu":
        lack = "Too few GPUs are" if accelerators.gpus else "No GPU is"
        notes.fallbacks.append(f"{lack} visible, so only the CPU was tested.")
    finder = Finder(project, executor, repro, device, notes, purpose)
    if first_python:
        finder.targets.favour(first_python)
    try:
        return look(finder), finder
    except NoSuchBuildError as error:
        if repro.device != "auto" or device == "cpu" or purpose == "nightly check":
            raise
        why = error.reason if isinstance(error, NoBuildForGpusError) else accelerators.identity
    finder = Finder(project, executor, repro, "cpu", notes, purpose)
    found = look(finder)
    notes.fall_back(f"No build in this window suits the GPUs ({why}), so only the CPU is tested.")
    return found, finder


def _no_such_release(spec: BuildSpec, index: str, versions: Sequence[Version]) -> str:
    wanted = Version(str(spec.version))
    near = [each for each in versions if each < wanted][-1:] + [each for each in versions if each > wanted][:1]
    return f"There is no release {spec} on {index}. The nearest: {', '.join(map(str, near))}. See `bisect builds`."


def _no_fitting_wheel(package: str, spec: BuildSpec, repro: Repro, pythons: set[str]) -> str:
    asked = [f"Python {repro.python}"] * bool(repro.python) + [str(repro.variant)] * bool(repro.variant)
    text = f"{package} {spec} has no wheel for {' and '.join(asked) or 'any available Python'} on this platform."
    if pythons:
        text += f" It has wheels for Python {', '.join(sorted(pythons, key=numbers))}."
    if asked:
        return f"{text} Change or remove `python` and `variant` (--python, --variant)."
    return f"{text} Install one of those Pythons, give an --image that has it, or choose another build."
