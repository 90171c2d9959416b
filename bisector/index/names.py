"""Wheel file names: what they say, and whether a wheel fits a Python and a platform."""

import datetime as dt
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.utils import canonicalize_name

from bisector.machine import Platform
from bisector.model.build import Wheel

ANY_VARIANT = "default"  # a wheel with no local tag, such as the package index's

# Strict, because these names come from an index and become paths in the cache.
_WHEEL = re.compile(
    r"(?P<project>\w+)-(?P<public>\d+(?:\.\d+)*(?:(?:a|b|rc)\d+)?(?:\.post\d+)?(?:\.dev\d+)?)"
    r"(?:\+(?P<local>[a-z0-9]+(?:[._][a-z0-9]+)*))?(?:-(?P<build>\d{1,9})\w*)?"
    r"-(?P<python>[\w.]+)-(?P<abi>[\w.]+)-(?P<platform>[\w.]+)\.whl",
    re.ASCII,
)
_LEGACY_GLIBC = {"linux": (0, 0), "manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


class WheelName(NamedTuple):
    project: str
    public: str
    local: str | None
    build: int
    python: str
    abi: str
    platform: str

    @property
    def version(self) -> str:
        return f"{self.public}+{self.local}" if self.local else self.public

    @property
    def base(self) -> str:
        return self.public.partition(".dev")[0]

    @property
    def date(self) -> dt.date | None:
        """Of a nightly: after "dev", or the whole version in a distribution of nightlies, as in 2025.6.1."""
        if "nightly" in self.project and (day := re.match(r"(20\d\d)\.(\d\d?)\.(\d\d?)(?:\.|$)", self.public)):
            return _date(f"{day[1]}{day[2]:0>2}{day[3]:0>2}")
        return _date(self.public.partition(".dev")[2])

    @property
    def is_release(self) -> bool:
        return re.fullmatch(r"[\d.]+(\.post\d+)?", self.public) is not None and self.date is None

    @property
    def variant(self) -> str:
        match = re.match(r"cpu|xpu|cu\d+|rocm\d+(\.\d+)*", self.local or "")
        return match[0] if match else ANY_VARIANT

    def fits(self, python: str, platform: Platform) -> bool:
        return _fits_python(self.python, self.abi, python) and _fits_platform(self.platform, platform)


class Listed(NamedTuple):
    name: WheelName
    wheel: Wheel
    uploaded: dt.datetime | None = None  # with a time zone; None where the index does not say


def parse_name(filename: str) -> WheelName | None:
    match = _WHEEL.fullmatch(filename) if len(filename) < 240 else None
    if match is None:
        return None
    project, public, local, build, python, abi, platform = match.groups()
    return WheelName(_canonical(project), public, local, int(build or 0), python, abi, platform)


def best_fit(offers: Iterable[Listed], python: str, platform: Platform) -> Listed | None:
    """Of one version's or one day's wheels: the higher base version, the plainer local tag, the later build."""
    fitting = [offer for offer in offers if offer.name.fits(python, platform)]
    return max(fitting, key=lambda offer: _preference(offer.name), default=None)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))


def _preference(name: WheelName) -> tuple[object, ...]:
    return numbers(name.public), -len(name.local or ""), name.build, name.platform


@functools.cache
def _canonical(project: str) -> str:
    return canonicalize_name(project)


@functools.cache
def _date(digits: str) -> dt.date | None:
    try:
        return dt.date.fromisoformat(digits) if len(digits) == 8 else None
    except ValueError:
        return None


@functools.cache
def _fits_python(tags: str, abi: str, python: str) -> bool:
    own = "cp" + python.replace(".", "")
    if abi == "abi3":
        return any(tag[3:].isdigit() and int(tag[3:]) <= numbers(python)[1] for tag in tags.split("."))
    return abi in ("none", own, own + "m") and not {"py3", own, "py" + own[2:]}.isdisjoint(tags.split("."))


@functools.cache
def _fits_platform(tags: str, platform: Platform) -> bool:
    return any(tag == "any" or _fits_tag(tag, platform) for tag in tags.split("."))


def _fits_tag(tag: str, platform: Platform) -> bool:
    family, found, rest = tag.replace("universal2", platform.arch).rpartition("_" + platform.arch)
    if not found or rest:
        return False
    if platform.system == "linux" and family in _LEGACY_GLIBC:
        return _LEGACY_GLIBC[family] <= platform.version
    prefix = "manylinux_" if platform.system == "linux" else "macosx_"
    return family.startswith(prefix) and numbers(family) <= platform.version
