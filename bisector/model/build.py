"""Published builds, the ways to name one, and what a run varies."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from bisector.model.digest import digest


@dataclass(frozen=True, slots=True)
class Wheel:
    """One file on an index or in a folder."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    stamp: str = ""  # whatever the listing says that changes when the file is replaced
    has_metadata: bool = False  # `<url>.metadata` is served


@dataclass(frozen=True, slots=True)
class Build:
    """One release or nightly, for one Python and variant."""

    version: str
    python: str
    variant: str
    date: dt.date | None = None  # nightlies only
    wheel: Wheel | None = None  # None where nothing was published for this Python and variant
    package: str = "torch"
    is_own: bool = False  # a wheel file that the user named, which no index has

    @property
    def public(self) -> Version:
        """The version without its local tag."""
        return Version(self.version.partition("+")[0])

    @property
    def series(self) -> tuple[int, int]:
        return self.public.major, self.public.minor


@dataclass(frozen=True, slots=True)
class BuildSpec:
    """What a user named: a nightly (`date`), a release (`version` alone), or the latest (neither)."""

    date: dt.date | None = None
    version: str | None = None  # a release such as "2.4.0", or a nightly's base version if that was given
    variant: str | None = None  # from a local tag such as "+cu117"
    file: Path | None = None  # a wheel, whose name gave the other fields

    @property
    def is_latest(self) -> bool:
        return self.date is None and self.version is None

    @property
    def is_release(self) -> bool:
        return self.date is None and self.version is not None

    def __str__(self) -> str:
        if self.file:
            return self.file.name
        if self.date is None:
            return self.version or "latest"
        return f"{self.version}.dev{self.date:%Y%m%d}" if self.version else self.date.isoformat()


@dataclass(frozen=True, eq=False)
class Patch:
    """Files that stand in for a build's own during one run. The installed ones stay as they are."""

    # Paths below site-packages, such as "torch/nn/parameter.py"; None deletes the file.
    files: Mapping[str, bytes | None] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return digest(dict(self.files))

    def __bool__(self) -> bool:
        return bool(self.files)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patch) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


NO_PATCH = Patch()


@dataclass(frozen=True)
class Candidate:
    """All that a run varies. Two with the same content are one, whatever they are called."""

    build: Build
    pins: tuple[tuple[str, str | None], ...] = ()  # versions in place of the build's own choice; None leaves one out
    patch: Patch = NO_PATCH
    experiment: str | None = field(default=None, compare=False)  # what was changed, in words
    placeholder: str | None = None  # it cannot run until its timeline has loaded what this names

    @property
    def label(self) -> str:
        return f"{self.experiment} on {self.build.version}" if self.experiment else self.build.version

    def pinning(self, pins: Mapping[str, str | None], experiment: str | None = None) -> "Candidate":
        return replace(self, pins=tuple(sorted((dict(self.pins) | dict(pins)).items())), experiment=experiment)
