"""From a candidate to the lock of its environment: the wheel, its companions, and a version for all the rest."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import (
    GPU_LIBRARIES,
    Lock,
    applicable,
    pin_line,
    supplied,
    torch_wanted_by,
    with_extras,
)
from bisector.envs.resolver import Resolver
from bisector.envs.uv import takes_rocm
from bisector.index.catalog import Target
from bisector.index.contents import WheelFacts, WheelFiles
from bisector.index.indexes import Index
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, Candidate, Wheel
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.projects import Project, index_of_wheel
from bisector.projects.torch import Torch
from bisector.repro.requirements_file import name_of
from bisector.store import Facts


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What every environment of one search holds beside the build."""

    requirements: tuple[str, ...] = ()
    window_needs: tuple[str, ...] = ()  # of the window's oldest build, so that all its builds share one NumPy
    local_content: str = ""  # stands for the files that requirements name
    torch: str = ""  # where another package is searched: says how its torch is chosen
    held: tuple[tuple[str, str | None, str | None], ...] = ()  # as in a repro


class TorchChoice(Protocol):
    def for_build(self, build: Build, wanted: SpecifierSet, pin: str | None) -> Build:
        """The torch for a build of another package, which asks for `wanted`."""


class Environments:
    """Each lock is remembered, so a repeat needs neither uv nor the wheel."""

    def __init__(
        self,
        project: Project,
        torch: Torch,
        held: TorchChoice | None,
        spec: EnvSpec,
        interpreter: Callable[[str], Interpreter],
        wheels: WheelCache,
        resolver: Resolver,
        known: Facts,
    ) -> None:
        """Without `held`, torch is the package that is searched, or there is none."""
        self._project = project
        self._torch = torch
        self._held = held
        self._spec = spec
        self._interpreter = interpreter
        self._wheels = wheels
        self._resolver = resolver
        self._known = known

    def known(self, candidate: Candidate) -> Lock | None:
        """With no download: None for a candidate that was never locked."""
        wheel = None if candidate.placeholder else candidate.build.wheel
        main = wheel and self._wheels.facts(wheel)
        record = main and self._known.get(self._key(candidate, main))
        if not (main and record):
            return None
        companions = [self._wheels.facts(Wheel(**wheel)) for wheel in record["companions"]]
        return None if None in companions else self._lock(candidate, [main, *filter(None, companions)], record)

    def lock(self, candidate: Candidate, cancel: Cancel, leases: ExitStack) -> Lock:
        """Fetch the wheels, which stay in the cache for as long as `leases` is open, and resolve the rest."""
        main = self._fetch(candidate.build, cancel, leases)
        record = self._known.get(self._key(candidate, main))
        if record is None:
            record = self._resolve(candidate, main, cancel, leases)
            self._known.put(self._key(candidate, main), record)
        companions = [
            self._wheels.fetch(Wheel(**wheel), self._index_of_torch(candidate.build, record), cancel, leases)
            for wheel in record["companions"]
        ]
        return self._lock(candidate, [main, *companions], record)

    def contents(self, candidate: Candidate, cancel: Cancel) -> Lock:
        """The lock, for reading only."""
        with ExitStack() as leases:
            return self.known(candidate) or self.lock(candidate, cancel, leases)

    def open_wheel(self, build: Build, cancel: Cancel, stack: ExitStack) -> WheelFiles:
        return WheelFiles(self._wheels.layout.wheel(self._fetch(build, cancel, stack)), stack)

    def hold(self, locks: Iterable[Lock], cancel: Cancel, leases: ExitStack) -> None:
        """Keep these from being pruned for as long as `leases` is open."""
        for wheel in (wheel for lock in locks for wheel in lock.wheels):
            leases.enter_context(self._wheels.layout.lease(wheel.sha256, cancel))

    def content_key(self, candidate: Candidate, cancel: Cancel) -> str | None:
        """The same for two candidates whose environments differ in nothing but the build's version."""
        lock = self.contents(candidate, cancel)
        others = [wheel.sha256 for wheel in lock.wheels[1:]]
        return lock.main.content and digest(lock.main.content, others, lock.pins, lock.interpreter.identity)

    def forget_if_replaced(self, build: Build) -> bool:
        return build.wheel is not None and self._wheels.forget_if_replaced(build.wheel)

    def with_same_dependencies(
        self, before: Candidate, after: Candidate, cancel: Cancel
    ) -> tuple[tuple[Candidate, Candidate], list[str]]:
        """The pair, and the names that had to be held. A version that a build forces is part of that build."""
        old, new = (self.contents(each, cancel) for each in (before, after))
        for_before, for_after = {}, {}
        for name in sorted(old.packages.keys() & new.packages.keys() - old.forced - new.forced):
            versions = old.packages[name], new.packages[name]
            if versions[0] == versions[1] or name.startswith(("nvidia-", "cuda-")):  # pinned through cuda-toolkit
                continue
            if self._allows(after, new, name, versions[0], cancel):
                for_after[name] = versions[0]
            elif self._allows(before, old, name, versions[1], cancel):
                for_before[name] = versions[1]
        return (before.pinning(for_before), after.pinning(for_after)), [*for_before, *for_after]

    def _allows(self, candidate: Candidate, lock: Lock, name: str, version: str, cancel: Cancel) -> bool:
        """Whether the build could as well have been given this version of a dependency."""
        if "://" in version:
            return True  # only the repro can ask for a URL, and it asked both builds for the same
        wanted = self._wanted(candidate, lock.wheels)
        needs = supplied(self._needs(self._torch_of(candidate, lock.main)), wanted)
        left_out: dict[str, str | None] = dict.fromkeys(sorted({candidate.build.package, *lock.companion_names}))
        lines = [*map(str, wanted), *needs, pin_line(name, version)]
        try:
            self._resolver.resolve("trials", lock.interpreter, lines, left_out, lock.more_sources, cancel)
        except UnusableBuildError:
            return False
        return True

    def _resolve(self, candidate: Candidate, main: WheelFacts, cancel: Cancel, leases: ExitStack) -> dict[str, Any]:
        build, interpreter = candidate.build, self._interpreter(candidate.build.python)
        torch = self._torch_of(candidate, main)
        companions = {"torch": torch.wheel} if torch and torch.wheel and torch is not build else {}
        index = self._torch.index_of(torch) if torch else self._project.index_of(build)

        def wanted_so_far() -> list[Requirement]:
            fetched = [self._wheels.fetch(wheel, index, cancel, leases) for wheel in companions.values()]
            return self._wanted(candidate, [main, *fetched])

        companions |= self._companions(candidate, torch, wanted_so_far(), cancel) if torch else {}
        wanted = wanted_so_far()
        # Whatever asks for these names, they never come from the package index.
        forced = {**dict(candidate.pins), **dict.fromkeys(["torch", build.package, *companions])}
        own_source = index.dependency_source((torch or build).variant)
        sources = [own_source] if own_source and "://" not in own_source[0] else [(), own_source]
        if takes_rocm(map(str, wanted), own_source):  # only torch itself may ask for that
            of_torch = torch and torch.wheel and self._wheels.facts(torch.wheel)
            sources = [own_source if of_torch and takes_rocm(of_torch.requires, own_source) else ()]
        # The needs are a help and no law: where they conflict with what is asked for, they give way.
        own_needs = self._needs(torch)
        attempts = [
            (needs, more)
            for needs in ((*own_needs, *self._spec.window_needs), own_needs, ("numpy",) if torch else (), ())
            for more in sources
        ]
        problems, held = [], self._held_versions(wanted)
        settled = held.keys() & {name for name, first, _ in self._spec.held if first}
        for needs, more in dict.fromkeys(attempts):
            lines = [*map(str, wanted), *(n for n in supplied(needs, wanted) if name_of(Requirement(n)) not in settled)]
            try:
                pins = self._resolver.resolve(self._family(build), interpreter, lines, forced, more, cancel, held)
            except UnusableBuildError as error:
                problems.append(error)
                continue
            wheels = list(map(dataclasses.asdict, companions.values()))
            return {"companions": wheels, "lock": pins, "more": more, "nightly torch": bool(torch and torch.date)}
        raise UnusableBuildError(f"its dependencies cannot be resolved: {problems[0]}")

    def _wanted(self, candidate: Candidate, wheels: Sequence[WheelFacts]) -> list[Requirement]:
        interpreter, pins = self._interpreter(candidate.build.python), dict(candidate.pins)
        asked = applicable(self._spec.requirements, interpreter, from_wheel=False)
        wanted = [
            *with_extras(candidate.build.package, wheels[0].requires, asked, interpreter),
            *applicable([line for wheel in wheels[1:] for line in wheel.requires], interpreter, from_wheel=True),
            *asked,
        ]
        # Those that torch brings are left to it. Of the others, one that only a mixture's other side has is left out.
        for name, version, _ in self._spec.held:
            if version and not (candidate.build.package == "torch" and (GPU_LIBRARIES.match(name) or "triton" in name)):
                wanted.append(Requirement(pin_line(name, version) if "://" in version else name))
        pinned = [Requirement(pin_line(name, version)) for name, version in pins.items() if version]
        return [each for each in wanted if name_of(each) not in pins] + pinned

    def _held_versions(self, wanted: Sequence[Requirement]) -> dict[str, str]:
        """For each held package, the first choice that the build allows."""
        held: dict[str, str] = {}
        for name, *choices in self._spec.held:
            limits = [each.specifier for each in wanted if name_of(each) == name]
            for version in (each for each in choices if each and "://" not in each):
                if all(limit.contains(version, prereleases=True) for limit in limits):
                    held.setdefault(name, version)
        return held

    def _companions(
        self, candidate: Candidate, torch: Build, wanted: list[Requirement], cancel: Cancel
    ) -> dict[str, Wheel]:
        pins, found = dict(candidate.pins), {}
        target = Target(torch.python, torch.variant, self._interpreter(torch.python).platform)
        for requirement in wanted:
            name = name_of(requirement)
            if name in found or name == candidate.build.package:
                continue
            if wheel := self._torch.companion(requirement, torch, target, cancel, is_pinned=name in pins):
                found[name] = wheel
        return found

    def _torch_of(self, candidate: Candidate, main: WheelFacts) -> Build | None:
        build = candidate.build
        if self._held is None:
            return build if build.package == self._torch.name else None
        if ("torch", None) in candidate.pins:
            return None
        wanted = torch_wanted_by(main.requires, self._interpreter(build.python))
        return self._held.for_build(build, wanted, dict(candidate.pins).get("torch"))

    def _index_of_torch(self, build: Build, record: dict[str, Any]) -> Index:
        return (self._torch.nightlies if record.get("nightly torch", build.date) else self._torch.releases).index

    def _needs(self, torch: Build | None) -> tuple[str, ...]:
        return self._torch.undeclared_needs(torch) if torch else ()

    def _fetch(self, build: Build, cancel: Cancel, leases: ExitStack) -> WheelFacts:
        if build.wheel is None:
            raise UnusableBuildError(f"it has no {build.variant} wheel for Python {build.python} on this platform")
        return self._wheels.fetch(build.wheel, index_of_wheel(self._project, build), cancel, leases)

    def _family(self, build: Build) -> str:
        interpreter, spec = self._interpreter(build.python), self._spec
        beside = [] if build.package == self._torch.name else [build.package, spec.torch]
        beside += [digest(spec.held)] if spec.held else []
        return digest(interpreter.version, interpreter.platform, spec.requirements, spec.window_needs, *beside)

    def _key(self, candidate: Candidate, main: WheelFacts) -> str:
        return digest(self._family(candidate.build), main.sha256, dict(candidate.pins), self._spec.local_content)

    def _lock(self, candidate: Candidate, wheels: list[WheelFacts], record: dict[str, Any]) -> Lock:
        interpreter = self._interpreter(candidate.build.python)
        return Lock(interpreter, tuple(wheels), tuple(record["lock"]), tuple(record["more"]), self._spec.local_content)
