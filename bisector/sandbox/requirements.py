"""What goes into an environment beside torch. Pure."""

import datetime as dt
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.model.build import Build
from bisector.model.errors import UnusableBuildError
from bisector.sandbox.runtime import Interpreter

_NUMPY_2_NIGHTLIES = dt.date(2024, 5, 1)


def undeclared_needs(build: Build) -> tuple[str, ...]:
    """What a build needs and does not say."""
    old_numpy = build.public < Version("2.3") or (build.date is not None and build.date < _NUMPY_2_NIGHTLIES)
    old_setuptools = ("setuptools<70", "packaging") if build.series <= (2, 1) else ()
    return ("numpy<2" if old_numpy else "numpy", *old_setuptools)


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def applicable(lines: Iterable[str], interpreter: Interpreter, *, from_wheel: bool) -> list[Requirement]:
    """Those whose markers hold for this interpreter, without the markers."""
    system = interpreter.platform.system
    environment = {
        "python_version": interpreter.version,
        "python_full_version": interpreter.full_version,
        "sys_platform": system,
        "platform_system": system.capitalize(),
        "platform_machine": interpreter.platform.arch,
        "extra": "",
    }
    kept = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise UnusableBuildError(f"its metadata has a malformed requirement: {line[:80]!r}") from None
        if requirement.url and from_wheel:
            raise UnusableBuildError(f"it asks for {requirement.name} from a URL, which no PyTorch wheel does")
        if requirement.marker is None or requirement.marker.evaluate(environment):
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
