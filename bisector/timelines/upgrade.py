"""Two environments as the ends of a search: what they come to on this machine, and their mixtures as candidates."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisector.envs.lock import GPU_LIBRARIES, Lock, applicable, marker_values
from bisector.model.build import Build, BuildSpec, Candidate
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError, UnusableBuildError, UsageError
from bisector.model.events import Notes
from bisector.model.redaction import without_credentials
from bisector.projects.torch.history import KNOWN_PYTHONS
from bisector.report.text import counted, first_few
from bisector.repro import Repro, parse_build_spec
from bisector.repro.lock_files import PackageList, read_packages
from bisector.repro.requirements_file import name_of
from bisector.runner.resources import Resources
from bisector.runner.runtimes.local import OWN_PYTHON
from bisector.timelines.ends import find_one
from bisector.timelines.finder import End, Finder, NoSuchBuildError
from bisector.timelines.mixtures import PYTHON, Blame, Moves

_MOST_TRIED_AS_MAIN = 5
_LOOKUPS_AT_ONCE = 8

Locate = Callable[[Repro, Sequence[End]], tuple[list[Build], Finder]]


class Upgrade:
    """A mixture is one build, of torch where both environments have it, with a pin for every other package."""

    def __init__(self, resources: Resources, repro: Repro, notes: Notes, locate: Locate) -> None:
        assert repro.environments
        self._resources, self._notes, self._given = resources, notes, repro
        self._paths = repro.environments
        same_name = self._paths[0].name == self._paths[1].name
        self.names = [str(path) if same_name else path.name for path in self._paths]
        self._build = cache(self._find_build)
        words = re.findall(r"\w+", repr((repro.stages, repro.files)))
        self._mentioned = {*map(canonicalize_name, words), *(name_of(Requirement(each)) for each in repro.requirements)}
        lists = self._read([repro.python or OWN_PYTHON] * 2)
        pythons = self._pythons(lists)
        lists = self._read([python or OWN_PYTHON for python in pythons])
        self.repro, first, self.finder = self._locate_main(lists, pythons[0], locate)
        chosen = [python or first.python for python in pythons]
        lists = self._read(chosen)
        good, bad = (self._usable(each, first) | {PYTHON: python} for each, python in zip(lists, chosen, strict=True))
        loose = self._hold_what_has_no_version(lists, good, bad)
        self.repro = replace(self.repro, requirements=(*repro.requirements, *loose), device=self.finder.targets.device)
        self._note_what_is_left_out(lists)
        if good == bad:
            raise UsageError(
                f"{' and '.join(self.names)} come to the same versions here, so there is nothing to search. Check "
                "that one was saved before the upgrade; else the cause is outside the packages that they pin."
            )
        requires = self._requirements_of_moved(good, bad)
        self.moves = Moves(good, bad, lambda name, version: requires.get((name, version), []))
        self.builds = [self.mixture(frozenset(moved)).build for moved in ((), self.moves.names)]

    @property
    def sentence(self) -> str:
        moved = f"{counted(len(self.moves.names), 'package')} that moved from {self.names[0]} to {self.names[1]}"
        return f"Searching the {moved}: {first_few([self.describe(name) for name in self.moves.names], 8)}."

    def describe(self, name: str) -> str:
        old, new = self.moves.good.get(name), self.moves.bad.get(name)
        change = f"{old} to {new}" if old and new else f"{new} added" if new else f"{old} removed"
        return without_credentials(f"{name} {change}")

    def mixture(self, moved: frozenset[str]) -> Candidate:
        pins: dict[str, str | None] = dict(versions := self.moves.versions(moved))
        del pins[PYTHON], pins[main := self.repro.package]
        if "torch" in self.moves.names and "torch" not in versions:
            pins["torch"] = None
        build = self._build(main, versions[main], versions[PYTHON])
        if len(moved) in (0, len(self.moves.names)):
            label = self.names[bool(moved)]
        elif len(moved) <= 2:
            label = " and ".join(map(self.describe, sorted(moved)))
        else:
            label = f"{len(moved)} packages moved ({digest(sorted(moved))[:4]})"
        return Candidate(build).pinning(pins, label)

    def fill_in(self, blame: Blame, locks: Callable[[Iterable[Candidate]], Sequence[Lock]]) -> None:
        """A package that one file does not list was not added or removed, if it was installed all the same."""
        sides = [dict(self.moves.good), dict(self.moves.bad)]
        for name in blame.needed:
            mixtures = self.moves.without(name, blame.failing), blame.failing
            for file, side, moved in zip(self.names, sides, mixtures, strict=True):
                found = [] if name in side else locks([self.mixture(moved)])
                if found and (version := found[0].packages.get(name)):
                    side[name] = version
                    self._notes.add(f"{file} does not list {name}, but something needs it, so it got {version}.")
        self.moves.good, self.moves.bad = sides

    def narrowed_to(self, blame: Blame) -> Repro:
        """The search of the first blamed package's builds, with the rest as in the two mixtures."""
        name = blame.needed[0]
        passing, failing = self.moves.versions(blame.passing), self.moves.versions(blame.failing)
        good, bad = (_spec(name, side[name]) for side in (passing, failing))
        if (good.date, good.version) == (bad.date, bad.version):
            raise UsageError("they are two builds of one version")
        torch = {side.get("torch") for side in (passing, failing)}
        held = (passing | failing).keys() - {name, "torch", PYTHON}

        def choices(other: str) -> tuple[str | None, str | None]:
            """One that the bad version takes along stays until a release does, or an innocent release would fail."""
            if self.moves.is_demanded(other, by=name) and other in passing:
                return passing[other], failing.get(other)
            return failing.get(other), passing.get(other)

        return replace(
            self.repro,
            package=name,
            good=good,
            bad=bad,
            python=failing[PYTHON],
            variant=self.repro.variant or (_spec("torch", failing["torch"]).variant if "torch" in failing else None),
            torch=None if name == "torch" or len(torch) > 1 else _held_torch(torch.pop()),
            requirements=tuple(line for line in self.repro.requirements if name_of(Requirement(line)) != name),
            held=tuple((each, *choices(each)) for each in sorted(held)),
        )

    def _read(self, pythons: Sequence[str]) -> list[PackageList]:
        platform = self._resources.executor.platform()
        markers = [marker_values(python, f"{python}.99", platform) for python in pythons]  # of its newest patch
        return list(map(partial(read_packages, used=self._mentioned), self._paths, markers))

    def _pythons(self, lists: Sequence[PackageList]) -> list[str | None]:
        """For each end. None leaves the choice to the wheels."""
        if self._given.python:
            return [self._given.python] * 2
        executor, said = self._resources.executor, [each.python for each in lists]
        for python in dict.fromkeys(filter(None, said)):
            try:
                executor.interpreter(python)
            except MachineError:
                self._notes.fall_back(f"Python {python} is not available here, so a change of Python is not tested.")
                said = [None if each == python else each for each in said]
        if any(said):
            return [said[0] or said[1], said[1] or said[0]]
        allowed = SpecifierSet(",".join(each.requires_python for each in lists))
        fitting = [each for each in KNOWN_PYTHONS if f"{each}.0" in allowed or f"{each}.99" in allowed]
        if OWN_PYTHON in fitting or not fitting or not allowed:
            return [None, None]
        return [next(filter(executor.has_python, fitting), fitting[0])] * 2

    def _locate_main(
        self, lists: Sequence[PackageList], python: str | None, locate: Locate
    ) -> tuple[Repro, Build, Finder]:
        good, bad = (each.versions for each in lists)
        words = self._mentioned
        shared = sorted(good.keys() & bad.keys(), key=lambda name: (name not in words, good[name] != bad[name], name))
        version = good.get("torch") or bad.get("torch")
        torch = None if not version and any("torch" in each.loose for each in lists) else _held_torch(version)
        problem: Exception = UsageError(
            f"{' and '.join(self.names)} pin no package in common. Give two states of one environment."
        )
        for name in ["torch"] if "torch" in shared else shared[:_MOST_TRIED_AS_MAIN]:
            try:
                specs = [_spec(name, side[name]) for side in (good, bad)]
                repro = replace(self._given, package=name, good=specs[0], bad=specs[1], python=python)
                repro = replace(repro, torch=None if name == "torch" else torch)
                builds, finder = locate(repro, [End(spec) for spec in specs[: 1 if python else 2]])
                return repro, builds[0], finder
            except (UsageError, NoSuchBuildError) as error:
                problem = error
        raise problem

    def _find_build(self, name: str, version: str, python: str) -> Build:
        spec = _spec(name, version)
        repro = replace(self.repro, python=python, variant=self.repro.variant or spec.variant)
        project, device = self._resources.project(name), self.finder.targets.device
        try:
            return find_one(Finder(project, self._resources.executor, repro, device, self._notes, "search"), spec)
        except NoSuchBuildError:  # its run will say so
            return Build(version, python, repro.variant or "cpu", package=name)

    def _usable(self, found: PackageList, main: Build) -> dict[str, str]:
        """Only torch's own tag can choose a wheel, and only for a GPU."""
        chooses = self.finder.targets.device == "cuda" and not self._given.variant
        versions, untagged = {}, []
        for name, version in found.versions.items():
            if main.package == "torch" and main.variant == "cpu" and GPU_LIBRARIES.match(name):
                continue
            public, _, tag = version.partition("+")
            keeps_tag = "://" in version or "triton" in name or (name == "torch" and chooses)
            versions[name] = version if keeps_tag else public
            untagged += [f"{name} {version}"] * bool(tag and not keeps_tag and tag != main.variant)
        if untagged:
            self._notes.fall_back(f"The usual wheels for this machine stand in for {first_few(untagged, 5)}.")
        return versions

    def _hold_what_has_no_version(self, lists: Sequence[PackageList], *sides: dict[str, str]) -> list[str]:
        """Returns the requirements that neither end pins."""
        loose = {name: line for each in lists for name, line in each.loose.items() if name not in each.versions}
        # One that is editable at one end was not removed.
        own = {canonicalize_name(name) for each in lists for name in each.own}
        loose |= {name: name for name in own if (name in sides[0]) != (name in sides[1])}
        for name in loose:
            if version := next(filter(None, (side.get(name) for side in sides)), None):
                for side in sides:
                    side[name] = version
        if loose:
            self._notes.fall_back(f"No version is given for {first_few(sorted(loose), 5)}, so both ends get the same.")
        return [line for name, line in loose.items() if name not in sides[0] and name != "torch"]

    def _note_what_is_left_out(self, lists: Sequence[PackageList]) -> None:
        pinned = {name for each in lists for name in each.versions}
        if extras := sorted({extra for each in lists for extra in each.extras}):
            self._notes.add(f"These extras or groups are installed too, for the repro's sake: {first_few(extras, 5)}.")
        if own := sorted({name for each in lists for name in each.own if canonicalize_name(name) not in pinned}):
            self._notes.add(
                f"Editable and local projects are left out: {first_few(own, 5)}. If the repro needs one, name it "
                "under `requirements` or `files`."
            )
        if options := sorted({option for each in lists for option in each.options}):
            self._notes.add(f"pip's own settings count, and these lines of the files do not: {', '.join(options)}.")

    def _requirements_of_moved(self, *sides: dict[str, str]) -> dict[tuple[str, str], list[Requirement]]:
        """Those that did not move accept both environments, and so every mixture."""
        moved = [
            (name, version, side[PYTHON])
            for side in sides
            for name, version in side.items()
            if name != PYTHON and sides[0].get(name) != sides[1].get(name) and not name.startswith("nvidia-")
        ]
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            lines = list(pool.map(lambda each: self._metadata(*each), moved))

        def read(extras_of: Callable[[str], Iterable[str]]) -> dict[tuple[str, str], list[Requirement]]:
            found = {}
            for (name, version, python), own in zip(moved, lines, strict=True):
                with suppress(UnusableBuildError):
                    interpreter = self._resources.executor.interpreter(python)
                    found[name, version] = applicable(own, interpreter, from_wheel=True, extras=extras_of(name))
            return found

        asking = [each for wanted in read(lambda name: ()).values() for each in wanted if each.extras]
        return read(lambda name: [extra for each in asking if name_of(each) == name for extra in each.extras])

    def _metadata(self, name: str, version: str, python: str) -> Sequence[str]:
        """Nothing for a package without a wheel: a mixture that does not suit it fails in another way."""
        with suppress(UsageError, UnusableBuildError):
            if (build := self._build(name, version, python)).wheel:
                index = self._resources.project(name).index_of(build)
                return self._resources.home.wheels.requires(build.wheel, index, Cancel())
        return ()


def _spec(name: str, version: str) -> BuildSpec:
    try:
        return parse_build_spec(version, package=name)
    except ValueError:
        raise UsageError(
            f"{name} {without_credentials(version)} is neither a release nor a nightly. Pin one of those instead."
        ) from None


def _held_torch(version: str | None) -> BuildSpec | Literal["none"]:
    return _spec("torch", version) if version else "none"
