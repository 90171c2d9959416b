"""A project's requirements, loosened so that every torch fits, and the versions that they keep wherever one does."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from bisector.repro.files import exists
from bisector.repro.requirements_file import name_of

# A frozen environment lists these, but each torch brings its own.
_BROUGHT_BY_TORCH = re.compile(
    r"(py)?torch|(pytorch-)?triton(-rocm|-xpu)?|nvidia-(cu(?!tlass|da-tile)|nccl|nv(tx|jit|shmem)).*"
    r"|cuda-(toolkit|bindings|pathfinder)|pkg-resources"
)
_MADE_FOR_ONE_TORCH = ("torchvision", "torchaudio")
# torch limits their versions, and not always in the same way.
_LIMITED_BY_TORCH = frozenset(
    {
        "filelock",
        "fsspec",
        "jinja2",
        "mpmath",
        "networkx",
        "numpy",
        "pillow",
        "setuptools",
        "sympy",
        "typing-extensions",
    }
)


def pins_of(requirements: Iterable[Requirement], markers: Mapping[str, str]) -> dict[str, str]:
    applicable = (each for each in requirements if not each.marker or each.marker.evaluate({**markers}))
    return {name_of(each): version for each in applicable if (version := _pin(each))}


def preferences(versions: Mapping[str, str]) -> dict[str, str]:
    """Without a local tag, which only its maker's index has."""
    return {
        name: version.partition("+")[0]
        for name, version in sorted(versions.items())
        if "://" not in version and name not in _MADE_FOR_ONE_TORCH and not _BROUGHT_BY_TORCH.fullmatch(name)
    }


def loosened(requirements: Iterable[Requirement], versions: Mapping[str, str]) -> list[str]:
    """`versions` are those that the user has, and they win over what the project asks for."""
    lines = []
    for given in requirements:
        requirement, name = Requirement(str(given)), name_of(given)
        version = versions.get(name, "")
        if _BROUGHT_BY_TORCH.fullmatch(name):
            continue
        if name in _MADE_FOR_ONE_TORCH or _is_gone(requirement.url):
            requirement.url, requirement.specifier = None, SpecifierSet()
        elif "://" in version:
            inside = re.search(r"subdirectory=[^&]+", requirement.url or "")
            requirement.url, requirement.specifier = version + (f"#{inside[0]}" if inside else ""), SpecifierSet()
        elif not _allows(requirement, version) or (_pin(given) and (name in _LIMITED_BY_TORCH or "+" in version)):
            requirement.specifier = SpecifierSet()
        lines.append(str(requirement))
    return list(dict.fromkeys(lines))


def _pin(requirement: Requirement) -> str | None:
    exact = (each.version for each in requirement.specifier if each.operator[:2] == "==" and "*" not in each.version)
    return next(exact, None)


def _allows(requirement: Requirement, version: str) -> bool:
    with suppress(InvalidVersion):
        return not version or requirement.specifier.contains(version, prereleases=True)
    return True


def _is_gone(url: str | None) -> bool:
    """conda leaves the folder in which it built the package."""
    return bool(url and url.startswith("file:") and not exists(Path(unquote(urlsplit(url).path))))
