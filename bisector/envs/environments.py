"""From a candidate to the lock of its environment: the wheel, its companions, and a version for all the rest."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from packaging.requirements import Requirement

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock, applicable, name_of, pin_line, supplied
from bisector.envs.resolver import Resolver
from bisector.index.catalog import Target
from bisector.index.contents import WheelFacts, WheelFiles
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, Candidate, Wheel
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.projects import Project
from bisector.store import Facts


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What every environment of one search holds beside the build."""

    requirements: tuple[str, ...] = ()
    window_needs: tuple[str, ...] = ()  # of the window's oldest build, so that all its builds share one NumPy
    local_content: str = ""  # stands for the files that requirements name


class Environments:
    """Each lock is remembered, so a repeat needs neither uv nor the wheel."""

    def __init__(
        self,
        project: Project,
        spec: EnvSpec,
        interpreter: Callable[[str], Interpreter],
        wheels: WheelCache,
        resolver: Resolver,
        known: Facts,
    ) -> None:
        self._project = project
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
        main = self._fetch(candidate.build, candidate.build.wheel, cancel, leases)
        record = self._known.get(self._key(candidate, main))
        if record is None:
            record = self._resolve(candidate, main, cancel, leases)
            self._known.put(self._key(candidate, main), record)
        companions = [self._fetch(candidate.build, Wheel(**wheel), cancel, leases) for wheel in record["companions"]]
        return self._lock(candidate, [main, *companions], record)

    def contents(self, candidate: Candidate, cancel: Cancel) -> Lock:
        """The lock, for reading only."""
        with ExitStack() as leases:
            return self.known(candidate) or self.lock(candidate, cancel, leases)

    def open_wheel(self, build: Build, cancel: Cancel, stack: ExitStack) -> WheelFiles:
        return WheelFiles(self._wheels.layout.wheel(self._fetch(build, build.wheel, cancel, stack)), stack)

    def hold(self, locks: Iterable[Lock], cancel: Cancel, leases: ExitStack) -> None:
        """Keep these from being pruned for as long as `leases` is open."""
        for wheel in (wheel for lock in locks for wheel in lock.wheels):
            leases.enter_context(self._wheels.layout.lease(wheel.sha256, cancel))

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
        needs = supplied(self._project.undeclared_needs(candidate.build), wanted)
        left_out: dict[str, str | None] = dict.fromkeys(sorted({candidate.build.package, *lock.companion_names}))
        lines = [*map(str, wanted), *needs, pin_line(name, version)]
        try:
            self._resolver.resolve("trials", lock.interpreter, lines, left_out, lock.more_sources, cancel)
        except UnusableBuildError:
            return False
        return True

    def _resolve(self, candidate: Candidate, main: WheelFacts, cancel: Cancel, leases: ExitStack) -> dict[str, Any]:
        build, interpreter = candidate.build, self._interpreter(candidate.build.python)
        companions = self._companions(candidate, self._wanted(candidate, [main]), cancel)
        fetched = [self._fetch(build, wheel, cancel, leases) for wheel in companions.values()]
        wanted = self._wanted(candidate, [main, *fetched])
        # Whatever asks for these names, they never come from the package index.
        forced = {**dict(candidate.pins), **dict.fromkeys([build.package, *companions])}
        own_source = self._project.index_of(build).dependency_source(build.variant)
        is_folder = bool(own_source) and "://" not in own_source[0]
        # The needs are a help and no law: where they conflict with what is asked for, they give way.
        own_needs = self._project.undeclared_needs(build)
        attempts = [
            (needs, more)
            for needs in ((*own_needs, *self._spec.window_needs), own_needs, ("numpy",), ())
            for more in ([own_source] if is_folder else [(), own_source])
        ]
        problems = []
        for needs, more in dict.fromkeys(attempts):
            lines = [*map(str, wanted), *supplied(needs, wanted)]
            try:
                pins = self._resolver.resolve(self._family(build), interpreter, lines, forced, more, cancel)
            except UnusableBuildError as error:
                problems.append(error)
                continue
            return {"companions": list(map(dataclasses.asdict, companions.values())), "lock": pins, "more": more}
        raise UnusableBuildError(f"its dependencies cannot be resolved: {problems[0]}")

    def _wanted(self, candidate: Candidate, wheels: Sequence[WheelFacts]) -> list[Requirement]:
        interpreter, pins = self._interpreter(candidate.build.python), dict(candidate.pins)
        wanted = [
            *applicable([line for wheel in wheels for line in wheel.requires], interpreter, from_wheel=True),
            *applicable(self._spec.requirements, interpreter, from_wheel=False),
        ]
        pinned = [Requirement(pin_line(name, version)) for name, version in pins.items() if version]
        return [each for each in wanted if name_of(each) not in pins] + pinned

    def _companions(self, candidate: Candidate, wanted: list[Requirement], cancel: Cancel) -> dict[str, Wheel]:
        build, pins, found = candidate.build, dict(candidate.pins), {}
        target = Target(build.python, build.variant, self._interpreter(build.python).platform)
        for requirement in wanted:
            name = name_of(requirement)
            if name in found:
                continue
            if wheel := self._project.companion(requirement, build, target, cancel, is_pinned=name in pins):
                found[name] = wheel
        return found

    def _fetch(self, build: Build, wheel: Wheel | None, cancel: Cancel, leases: ExitStack) -> WheelFacts:
        if wheel is None:
            raise UnusableBuildError(f"it has no {build.variant} wheel for Python {build.python} on this platform")
        return self._wheels.fetch(wheel, self._project.index_of(build), cancel, leases)

    def _family(self, build: Build) -> str:
        interpreter = self._interpreter(build.python)
        return digest(interpreter.version, interpreter.platform, self._spec.requirements, self._spec.window_needs)

    def _key(self, candidate: Candidate, main: WheelFacts) -> str:
        return digest(self._family(candidate.build), main.sha256, dict(candidate.pins), self._spec.local_content)

    def _lock(self, candidate: Candidate, wheels: list[WheelFacts], record: dict[str, Any]) -> Lock:
        interpreter = self._interpreter(candidate.build.python)
        return Lock(interpreter, tuple(wheels), tuple(record["lock"]), tuple(record["more"]), self._spec.local_content)
