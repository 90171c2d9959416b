"""The exact contents of an environment, known before it is made."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from bisector.envs.interpreter import Interpreter
from bisector.index.contents import NOT_THE_PACKAGE, WheelFacts
from bisector.index.names import parse_name
from bisector.machine import Platform
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.repro.requirements_file import name_of

GPU_LIBRARIES = re.compile(r"nvidia-(cu|nccl|nv(tx|jit|shmem))|cuda-(toolkit|bindings|pathfinder)")  # torch's own


@dataclass(frozen=True)
class Lock:
    interpreter: Interpreter
    wheels: tuple[WheelFacts, ...]  # the build, then those that come from its index with it
    pins: tuple[str, ...]  # everything else
    more_sources: tuple[str, ...] = ()  # where to look for the lock's packages beside the package index
    local_content: str = ""

    @property
    def main(self) -> WheelFacts:
        return self.wheels[0]

    @property
    def package(self) -> str:
        return canonicalize_name(self.main.filename.partition("-")[0])

    @property
    def modules(self) -> tuple[str, ...]:
        """The names under which the build is imported, the main one first. A packaged `tests` is left out."""
        main, *others = self.main.modules or (self.package.replace("-", "_"),)
        return main, *(name for name in others if name not in NOT_THE_PACKAGE)

    @property
    def torch(self) -> WheelFacts | None:
        return next((wheel for wheel in self.wheels if wheel.filename.startswith("torch-")), None)

    @cached_property
    def key(self) -> str:
        return digest(
            self.interpreter.identity, [wheel.sha256 for wheel in self.wheels], self.pins, self.local_content
        )[:20]

    @property
    def companion_names(self) -> dict[str, str]:
        """Name -> version."""
        names = (parse_name(wheel.filename) for wheel in self.wheels[1:])
        return {name.project: name.version for name in names if name}

    @property
    def forced(self) -> set[str]:
        """The packages whose versions the build itself dictates."""
        declared = applicable(
            [line for wheel in self.wheels for line in wheel.requires], self.interpreter, from_wheel=True
        )
        return {name_of(each) for each in declared if str(each.specifier).startswith("==")} | set(self.companion_names)

    @cached_property
    def packages(self) -> dict[str, str]:
        """Name -> version, or URL, of everything but the build."""
        pinned = map(Requirement, self.pins)
        versions = {name_of(each): each.url or str(each.specifier).removeprefix("==") for each in pinned}
        return versions | self.companion_names


def with_extras(
    package: str, requires: Sequence[str], asked: Sequence[Requirement], interpreter: Interpreter
) -> list[Requirement]:
    """A wheel's requirements, with those of the extras that are asked for. One extra may name another."""
    extras: set[str] = set()
    while True:
        own = applicable(requires, interpreter, from_wheel=True, extras=extras)
        named = {extra for each in (*asked, *own) if name_of(each) == package for extra in each.extras}
        if named == extras:
            return own
        extras = named


def torch_wanted_by(requires: Iterable[str], interpreter: Interpreter) -> SpecifierSet:
    wanted = (each for each in applicable(requires, interpreter, from_wheel=True) if name_of(each) == "torch")
    return SpecifierSet(",".join(str(each.specifier) for each in wanted))


def pin_line(name: str, version: str) -> str:
    return f"{name} @ {version}" if "://" in version else f"{name}=={version}"


def marker_values(python: str, full_version: str, platform: Platform) -> dict[str, str]:
    return {
        "python_version": python,
        "python_full_version": full_version,
        "sys_platform": platform.system,
        "platform_system": platform.system.capitalize(),
        "platform_machine": platform.arch,
    }


def applicable(
    lines: Iterable[str], interpreter: Interpreter, *, from_wheel: bool, extras: Iterable[str] = ()
) -> list[Requirement]:
    """Those whose markers hold for this interpreter, without the markers."""
    environment = marker_values(interpreter.version, interpreter.full_version, interpreter.platform)
    kept = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise UnusableBuildError(f"its metadata has a malformed requirement: {line[:80]!r}") from None
        if requirement.marker is None or any(
            requirement.marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras)
        ):
            if requirement.url and from_wheel:
                raise UnusableBuildError(f"it asks for {requirement.name} from a URL, which no published wheel may")
            requirement.marker = None
            kept.append(requirement)
    return kept


def supplied(needs: Iterable[str], declared: Iterable[Requirement]) -> list[str]:
    """The needs, less setuptools where a version of it is asked for already."""
    has_setuptools = any(name_of(each) == "setuptools" and each.specifier for each in declared)
    return sorted({need for need in needs if not (has_setuptools and need.startswith("setuptools"))})


def read_lock(text: str) -> dict[str, str]:
    """Name -> requirement line."""
    lines = [line.strip() for line in text.splitlines()]
    return {name_of(Requirement(line)): line for line in lines if line and not line.startswith(("#", "-"))}
