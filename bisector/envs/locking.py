"""From a build to its recipe: the wheel, its companions, and a lock for the rest."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock, applicable, name_of, supplied, undeclared_needs
from bisector.envs.resolver import Resolver
from bisector.index.catalog import Target
from bisector.index.contents import WheelFacts
from bisector.index.sources import Sources
from bisector.model.build import Build, Wheel
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.projects.torch.companions import PINNING_TORCH, find_index_only, find_pinning, is_index_only
from bisector.store import Facts


@dataclass(frozen=True)
class EnvSpec:
    """What an environment is asked to hold."""

    build: Build
    interpreter: Interpreter
    requirements: tuple[str, ...] = ()
    window_needs: tuple[str, ...] = ()  # of the window's oldest build, so that all its builds share one NumPy
    pins: Mapping[str, str | None] = dataclasses.field(default_factory=dict)  # these override the wheel's own
    local_content: str = ""  # stands for the files that requirements name

    @property
    def family(self) -> str:
        return digest(self.interpreter.version, self.interpreter.platform, self.requirements, self.window_needs)

    def key(self, torch: WheelFacts) -> str:
        return digest(self.family, torch.sha256, self.pins, self.local_content)


class Locker:
    """Each answer is remembered, so a repeat needs neither uv nor the wheel."""

    def __init__(self, sources: Sources, resolver: Resolver, known: Facts) -> None:
        self._sources = sources
        self._resolver = resolver
        self._known = known

    def known(self, wish: EnvSpec) -> Lock | None:
        """With no download."""
        torch = wish.build.wheel and self._sources.cache.facts(wish.build.wheel)
        record = torch and self._known.get(wish.key(torch))
        if not (torch and record):
            return None
        companions = [self._sources.cache.facts(Wheel(**wheel)) for wheel in record["companions"]]
        return None if None in companions else _recipe(wish, [torch, *filter(None, companions)], record)

    def make(self, wish: EnvSpec, cancel: Cancel, leases: ExitStack) -> Lock:
        """Fetch the wheels, and resolve the rest."""
        build = wish.build
        if build.wheel is None:
            raise UnusableBuildError(f"it has no {build.variant} wheel for Python {build.python} on this platform")
        index = self._sources.index_of(build)
        torch = self._sources.cache.fetch(build.wheel, index, cancel, leases)
        record = self._known.get(wish.key(torch))
        if record is None:
            record = self._work_out(wish, torch, cancel, leases)
            self._known.put(wish.key(torch), record)
        companions = [
            self._sources.cache.fetch(Wheel(**wheel), index, cancel, leases) for wheel in record["companions"]
        ]
        return _recipe(wish, [torch, *companions], record)

    def allows(self, wish: EnvSpec, recipe: Lock, name: str, version: str, cancel: Cancel) -> bool:
        """Whether the build could as well have been given this version of a dependency."""
        attached = {"torch", *recipe.companion_names}
        wanted = self._wanted(wish, recipe.wheels)
        lines = [*map(str, wanted), *supplied(undeclared_needs(wish.build), wanted), f"{name}=={version}"]
        try:
            left_out: dict[str, str | None] = dict.fromkeys(sorted(attached))
            self._resolver.resolve("trials", wish.interpreter, lines, left_out, recipe.more_sources, cancel)
        except UnusableBuildError:
            return False
        return name not in attached

    def _work_out(self, wish: EnvSpec, torch: WheelFacts, cancel: Cancel, leases: ExitStack) -> dict[str, Any]:
        index = self._sources.index_of(wish.build)
        companions = self._companions(wish, self._wanted(wish, [torch]), cancel)
        fetched = [self._sources.cache.fetch(wheel, index, cancel, leases) for wheel in companions.values()]
        wanted = self._wanted(wish, [torch, *fetched])
        # Whatever asks for these names, they never come from the package index.
        forced = {**wish.pins, **dict.fromkeys(["torch", *companions])}
        own_source = index.dependency_source(wish.build.variant)
        is_folder = bool(own_source) and "://" not in own_source[0]
        # The needs are a help and no law: where they conflict with what is asked for, they give way.
        own_needs = undeclared_needs(wish.build)
        attempts = [
            (needs, more)
            for needs in ((*own_needs, *wish.window_needs), own_needs, ("numpy",), ())
            for more in ([own_source] if is_folder else [(), own_source])
        ]
        problems = []
        for needs, more in dict.fromkeys(attempts):
            lines = [*map(str, wanted), *supplied(needs, wanted)]
            try:
                lock = self._resolver.resolve(wish.family, wish.interpreter, lines, forced, more, cancel)
            except UnusableBuildError as error:
                problems.append(error)
                continue
            return {
                "companions": [dataclasses.asdict(each) for each in companions.values()],
                "lock": lock,
                "more": more,
            }
        raise UnusableBuildError(f"its dependencies cannot be resolved: {problems[0]}")

    @staticmethod
    def _wanted(wish: EnvSpec, wheels: Sequence[WheelFacts]) -> list[Requirement]:
        declared = [line for wheel in wheels for line in wheel.requires]
        wanted = [
            *applicable(declared, wish.interpreter, from_wheel=True),
            *applicable(wish.requirements, wish.interpreter, from_wheel=False),
        ]
        pinned = [Requirement(f"{name}=={version}") for name, version in wish.pins.items() if version]
        return [each for each in wanted if name_of(each) not in wish.pins] + pinned

    def _companions(self, wish: EnvSpec, wanted: list[Requirement], cancel: Cancel) -> dict[str, Wheel]:
        build, index = wish.build, self._sources.index_of(wish.build)
        target = Target(build.python, build.variant, wish.interpreter.platform)
        found = {}
        for requirement in wanted:
            name = name_of(requirement)
            if name in found:
                continue
            if name in PINNING_TORCH and name not in wish.pins:
                found[name] = find_pinning(
                    name,
                    build,
                    index,
                    target,
                    self._sources.cache.remembered(index),
                    lambda wheel: self._sources.requires(wheel, index, cancel),
                )
            elif name in PINNING_TORCH or is_index_only(requirement, build):
                found[name] = find_index_only(requirement, index, target, self._sources.cache.remembered(index))
        return found


def _recipe(wish: EnvSpec, wheels: list[WheelFacts], record: dict[str, Any]) -> Lock:
    return Lock(wish.interpreter, tuple(wheels), tuple(record["lock"]), tuple(record["more"]), wish.local_content)
