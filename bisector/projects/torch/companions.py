"""Wheels that must come from torch's own index: its triton, and the torchvision or torchaudio that pins it."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.index.catalog import Target
from bisector.index.indexes import Index
from bisector.index.names import Listed, best_fit, numbers, parse_name
from bisector.model.build import Build, Wheel
from bisector.model.errors import UnusableBuildError

PINNING_TORCH = ("torchvision", "torchaudio")
_MOST_CANDIDATES = 8
_DAYS_LATER = (0, 1, 2)  # a nightly of theirs pins the same day's torch, or one from just before


def is_index_only(requirement: Requirement, build: Build) -> bool:
    """Whether the package index must never be asked: a stranger could own the name there."""
    name = canonicalize_name(requirement.name)
    has_local_pin = any("+" in specifier.version for specifier in requirement.specifier)
    return has_local_pin or ("triton" in name and (name != "triton" or build.date is not None))


def find_index_only(requirement: Requirement, index: Index, target: Target, remembered: Sequence[Listed]) -> Wheel:
    project = canonicalize_name(requirement.name)
    offers = [
        offer
        for offer in [*remembered, *index.wheels(project, target.variant)]
        if offer.name.project == project and requirement.specifier.contains(offer.name.version, prereleases=True)
    ]
    found = best_fit(offers, target.python, target.platform) or _unlisted_pin(requirement, index, target)
    if found is None:
        raise UnusableBuildError(f"it needs {project}{requirement.specifier}, which {index.name} does not have")
    return found.wheel


def _unlisted_pin(requirement: Requirement, index: Index, target: Target) -> Listed | None:
    pins = [specifier.version for specifier in requirement.specifier if specifier.operator == "=="]
    tag, arch = "cp" + target.python.replace(".", ""), target.platform.arch
    stem = canonicalize_name(requirement.name).replace("-", "_")
    platforms = (
        f"manylinux_2_27_{arch}.manylinux_2_28_{arch}",
        f"linux_{arch}",
        f"manylinux_2_17_{arch}.manylinux2014_{arch}",
    )
    guesses = (index.unlisted(f"{stem}-{pin}-{tag}-{tag}-{each}.whl", "") for pin in pins for each in platforms)
    return next(filter(None, guesses), None)


def find_pinning(
    project: str,
    build: Build,
    index: Index,
    target: Target,
    remembered: Sequence[Listed],
    requires_of: Callable[[Wheel], Sequence[str]],
) -> Wheel:
    """The build of torchvision or torchaudio that was made for this torch."""
    by_version = defaultdict(list)
    for offer in [*remembered, *index.wheels(project, target.variant)]:
        if offer.name.project == project:
            by_version[offer.name.public].append(offer)
    fitting = (best_fit(offers, target.python, target.platform) for offers in by_version.values())
    offers = [offer for offer in fitting if offer]
    candidates = _near_nightly(project, build, offers, index) if build.date else _near_release(project, build, offers)
    for candidate in candidates[:_MOST_CANDIDATES]:
        if _pins(requires_of(candidate.wheel), build.public):
            return candidate.wheel
    raise UnusableBuildError(f"{index.name} has no {project} that was built for it")


def _near_nightly(project: str, build: Build, offers: list[Listed], index: Index) -> list[Listed]:
    def days_later(offer: Listed) -> int:
        return (offer.name.date - build.date).days if offer.name.date and build.date else -1

    near = sorted((offer for offer in offers if days_later(offer) in _DAYS_LATER), key=days_later)
    torch = parse_name(build.wheel.filename) if build.wheel else None
    if near or torch is None or torch.date is None:
        return near
    major, minor = _usual_series(project, build.series)
    tail = f"{'+' + torch.local if torch.local else ''}-{torch.python}-{torch.abi}-{torch.platform}.whl"
    guesses = (
        index.unlisted(f"{project}-{major}.{series}.0.dev{day:%Y%m%d}{tail}", build.variant)
        for day in (torch.date + dt.timedelta(days=later) for later in _DAYS_LATER[:2])
        for series in (minor, minor - 1, minor - 2)  # their versions are raised later than torch's
    )
    return list(filter(None, guesses))


def _near_release(project: str, build: Build, offers: list[Listed]) -> list[Listed]:
    major, minor = _usual_series(project, build.series)

    def distance(offer: Listed) -> tuple[int, ...]:
        theirs = (*numbers(offer.name.public), 0, 0)
        return abs(theirs[0] - major), abs(theirs[1] - minor), abs(theirs[2] - build.public.micro)

    return sorted((offer for offer in offers if offer.name.is_release), key=distance)


def _usual_series(project: str, torch: tuple[int, int]) -> tuple[int, int]:
    if project == "torchvision":
        return 0, torch[1] + (15 if torch[0] >= 2 else 1)
    return torch if torch[0] >= 2 else (0, torch[1])


def _pins(requires: Sequence[str], torch: Version) -> bool:
    for line in requires:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if canonicalize_name(requirement.name) == "torch":
            exact = [each.version.partition("+")[0] for each in requirement.specifier if each.operator == "=="]
            if exact and "*" not in exact[0]:
                return Version(exact[0]) == torch
            return requirement.specifier.contains(torch, prereleases=True)
    return True  # recent builds use torch's stable ABI and pin nothing
