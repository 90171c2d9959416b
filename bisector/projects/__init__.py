"""What is particular to one package: where its builds are, and how they map to its repository."""

import datetime as dt
from collections.abc import Sequence
from typing import Protocol

from packaging.version import Version

from bisector.git.repository import Repository
from bisector.index.catalog import Nightlies, Releases
from bisector.index.contents import WheelFiles
from bisector.index.indexes import Index
from bisector.model.build import Build
from bisector.repro import Repro


class Layout(Protocol):
    """How the files of a wheel relate to those of the repository."""

    @property
    def version_files(self) -> Sequence[str]:
        """Those of the wheel that only say which build it is."""

    def is_swappable(self, member: str) -> bool:
        """Whether another build's version of this file can run on this wheel's binaries."""

    def is_binary(self, member: str) -> bool:
        """Whether experiments leave this file of the wheel in place, although it may matter."""

    def member_of(self, path: str) -> str | None:
        """Where a file of the repository lies in a wheel, if it can be swapped."""

    def is_native_source(self, path: str) -> bool:
        """Whether a file of the repository may change the binaries. In doubt it does."""


class Project(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def nightlies(self) -> Nightlies: ...

    @property
    def releases(self) -> Releases: ...

    def index_of(self, build: Build) -> Index: ...

    def order_variants(self, offered: Sequence[str], named: Sequence[str]) -> list[str]:
        """For a run on GPUs, the best first. `named` are those in the versions that the user gave."""

    def branch_cut(self, series: tuple[int, int]) -> tuple[dt.date, dt.date] | None:
        """Two days that enclose the one on which this series' release branch left main, if that is known."""

    def is_too_old(self, release: Version, repro: Repro) -> bool:
        """Whether it is known, without a run, that this release cannot launch the repro."""

    def without_nightlies(self, repro: Repro) -> str:
        """What the user can do instead, when the nightlies are out of reach."""

    def layout(self, wheels: Sequence[WheelFiles]) -> Layout: ...

    def repository_source(self, wheel: WheelFiles) -> str | None:
        """A URL or a folder."""

    def web_home(self, source: str | None, wheel: WheelFiles) -> str | None:
        """Where people browse that repository."""

    def release_notes(self, home: str, build: Build) -> str | None:
        """Where people read what is new in this build."""

    def commit_of(self, build: Build, wheel: WheelFiles, repository: Repository | None) -> str | None:
        """What the wheel was built from, as far as that can be told."""

    @property
    def source_build(self) -> Sequence[str]:
        """The shell lines that build and install a checkout."""


def index_of_wheel(project: Project, build: Build) -> Index:
    """The user's own wheel must not be remembered as one that an index published."""
    return Index() if build.is_own else project.index_of(build)
