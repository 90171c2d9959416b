"""Any package other than torch."""

import datetime as dt
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from packaging.version import Version

from bisector.git.repository import Repository, github_home
from bisector.index.catalog import Nightlies, Releases
from bisector.index.contents import WheelFiles
from bisector.index.http import Http
from bisector.index.indexes import FolderIndex, Index, PackageIndex
from bisector.index.names import WheelName
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build
from bisector.model.errors import UnreachableError
from bisector.model.settings import Settings
from bisector.projects.package.layout import PackageLayout
from bisector.projects.package.origin import find_origin
from bisector.projects.torch import Torch
from bisector.projects.torch.companions import PINNING_TORCH
from bisector.projects.torch.index import open_index
from bisector.repro import Repro

_FORGE = re.compile(r"https://(?:www\.)?((?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+)")
_NAMES_THE_SOURCE = re.compile(r"repo|source|code|git", re.IGNORECASE)


class Package:
    source_build = ("git submodule update --init --recursive", "python -m pip install --no-deps -v .")

    def __init__(self, name: str, torch: Torch, settings: Settings, http: Http, wheels: WheelCache) -> None:
        self.name = name
        self._torch = torch
        self._settings = settings
        self._http = http
        self._wheels = wheels
        self._source_folders: set[str] = set()  # such as "src/"; learned as wheels are found in the repository

    @cached_property
    def nightlies(self) -> Nightlies:
        indexes = self._indexes(self._settings.nightly_index, "--nightly-index", lambda: self._torch.nightlies.index)
        index = self._first_with(indexes, lambda name: name.date is not None)
        return Nightlies(index, self.name, self._wheels.remembered(index))

    @cached_property
    def releases(self) -> Releases:
        indexes = self._indexes(self._settings.release_index, "--release-index", lambda: self._torch.releases.index)
        return Releases(self._first_with(indexes, lambda name: name.is_release), self.name)

    def index_of(self, build: Build) -> Index:
        return self.nightlies.index if build.date else self.releases.index

    def order_variants(self, offered: Sequence[str], named: Sequence[str]) -> list[str]:
        return self._torch.order_variants(offered, named)

    def branch_cut(self, series: tuple[int, int]) -> tuple[dt.date, dt.date] | None:
        return None

    def is_too_old(self, release: Version, repro: Repro) -> bool:
        return False

    def without_nightlies(self, repro: Repro) -> str:
        return f"Or name two releases: `bisect builds --package {self.name} --releases` lists them."

    def layout(self, wheels: Sequence[WheelFiles]) -> PackageLayout:
        return PackageLayout(wheels, self._source_folders)

    def repository_source(self, wheel: WheelFiles) -> str | None:
        for label, url in sorted(wheel.urls, key=lambda link: not _NAMES_THE_SOURCE.search(link[0])):
            if (forge := _FORGE.match(url)) and "/sponsors/" not in url:
                return f"https://{forge[1].removesuffix('.git')}"
            if _NAMES_THE_SOURCE.search(label) and re.fullmatch(r"(?:https?|file)://\S+", url) and "docs" not in url:
                return url.rstrip("/")
        return None

    def web_home(self, source: str | None, wheel: WheelFiles) -> str | None:
        return github_home(source or "") or github_home(self.repository_source(wheel) or "")

    def release_notes(self, home: str, build: Build) -> str | None:
        return None if build.date else f"{home}/releases"

    def commit_of(self, build: Build, wheel: WheelFiles, repository: Repository | None) -> str | None:
        if repository is None or build.wheel is None:
            return None
        key = f"origin of {build.wheel.filename} {build.wheel.sha256 or build.wheel.stamp}"
        origin = repository.remembered(key, lambda: find_origin(build, wheel, self._uploaded(build), repository))
        if origin is None:
            return None
        self._source_folders.add(origin[1])
        return origin[0]

    def _uploaded(self, build: Build) -> dt.datetime | None:
        listed = (each for each in self.index_of(build).wheels(self.name, build.variant) if each.wheel == build.wheel)
        end_of_day = dt.datetime.combine(build.date, dt.time.max, dt.UTC) if build.date else None
        return next((each.uploaded for each in listed), None) or end_of_day

    def _indexes(self, setting: str | None, flag: str, of_torch: Callable[[], Index]) -> Iterator[Index]:
        """A folder that the user gave comes first. PyTorch's own packages are built for its variants, on its index."""
        given = open_index(setting, flag, self._http, self.name) if setting else None
        if isinstance(given, FolderIndex):
            yield given
            yield PackageIndex(self._http)
        elif self.name in PINNING_TORCH:
            yield of_torch()
        else:
            yield PackageIndex(self._http)
            yield of_torch()

    def _first_with(self, indexes: Iterator[Index], is_wanted: Callable[[WheelName], bool]) -> Index:
        for index in indexes:
            variants = index.covering_variants()
            try:
                if any(is_wanted(each.name) for variant in variants for each in index.wheels(self.name, variant)):
                    return index
            except UnreachableError:
                if self.name in PINNING_TORCH or not index.hides_old_files:
                    raise
        return Index()
