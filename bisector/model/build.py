"""Published builds, and the ways to name one."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version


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
    pins: tuple[tuple[str, str], ...] = ()  # dependencies held at the versions of the boundary's other side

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

    @property
    def is_latest(self) -> bool:
        return self.date is None and self.version is None

    @property
    def is_release(self) -> bool:
        return self.date is None and self.version is not None

    def __str__(self) -> str:
        if self.date is None:
            return self.version or "latest"
        return f"{self.version}.dev{self.date:%Y%m%d}" if self.version else self.date.isoformat()


@dataclass(frozen=True)
class Overlay:
    """Changes laid over an installed build for one experiment. The installed files stay as they are."""

    label: str
    # Paths below site-packages, such as "torch/nn/parameter.py"; None deletes the file.
    files: Mapping[str, bytes | None] = field(default_factory=dict, hash=False)
    # Dependency versions to install in place of the build's own; None leaves the package out.
    pins: Mapping[str, str | None] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Subject:
    """What a probe runs on."""

    build: Build
    overlay: Overlay | None = None

    @property
    def label(self) -> str:
        return self.build.version if self.overlay is None else f"{self.overlay.label} on {self.build.version}"
