"""All that is particular to torch."""

import datetime as dt
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector.git.repository import Repository, github_home
from bisector.index.catalog import Releases, Target
from bisector.index.contents import WheelFiles, recorded_commit
from bisector.index.http import Http
from bisector.index.indexes import Index, PackageIndex
from bisector.index.names import ANY_VARIANT
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError
from bisector.model.settings import Settings
from bisector.projects.torch import companions, history, preference
from bisector.projects.torch.index import default_release_index, open_index
from bisector.projects.torch.layout import VERSION_FILE, TorchLayout
from bisector.projects.torch.nightlies import TorchNightlies
from bisector.repro import Repro

_FIRST_TORCHRUN = Version("1.9")
_NUMPY_2_NIGHTLIES = dt.date(2024, 5, 1)
_NIGHTLY_SUBJECT = re.compile(r"\d{4}-\d\d-\d\d nightly release \(([0-9a-f]{40})\)")


class Torch:
    name = "torch"
    source_build = (
        "git submodule sync && git submodule update --init --recursive",
        "python -m pip install --no-build-isolation -v -e .",
    )

    def __init__(self, settings: Settings, http: Http, wheels: WheelCache, note: Callable[[str], None]) -> None:
        self._settings = settings
        self._http = http
        self._wheels = wheels
        self._note = note

    @cached_property
    def nightlies(self) -> TorchNightlies:
        index = open_index(self._settings.nightly_index, "--nightly-index", self._http)
        return TorchNightlies(index, self._wheels.remembered(index))

    @cached_property
    def releases(self) -> Releases:
        if self._settings.release_index is None:
            return Releases(default_release_index(self._http, self._note), self.name)
        return Releases(open_index(self._settings.release_index, "--release-index", self._http), self.name)

    def index_of(self, build: Build) -> Index:
        return self.nightlies.index if build.date else self.releases.index

    def order_variants(self, offered: Sequence[str], named: Sequence[str]) -> list[str]:
        if len(offered) < 2:
            return list(offered)
        return preference.best_first(offered, [*named, preference.installed_variant()], self._default_variant)

    @cached_property
    def _default_variant(self) -> str | None:
        """That of the newest release on the package index, so that no table here has to know it."""
        index = PackageIndex(self._http)
        with suppress(UnreachableError):
            listed = index.wheels(self.name, ANY_VARIANT)
            for_linux = [each for each in listed if each.name.is_release and "linux" in each.name.platform]
            for_linux = [each for each in for_linux if "x86_64" in each.name.platform and each.wheel.has_metadata]
            if newest := max(for_linux, key=lambda each: Version(each.name.public), default=None):
                return preference.variant_requiring(self._wheels.requires(newest.wheel, index, Cancel()))
        return None

    def branch_cut(self, series: tuple[int, int]) -> tuple[dt.date, dt.date] | None:
        return history.branch_cut(series)

    def is_too_old(self, release: Version, repro: Repro) -> bool:
        launched = any(stage.launcher == "torchrun" and not (stage.command or stage.torch) for stage in repro.stages)
        return launched and release < _FIRST_TORCHRUN

    def without_nightlies(self, repro: Repro) -> str:
        dates = sorted(spec.date for spec in (repro.good, repro.bad) if spec and spec.date) or [dt.date.today()]
        older, newer = history.releases_around(dates[0], dates[-1])
        is_fix = bool(repro.good and repro.good.date and repro.bad.date and repro.good.date > repro.bad.date)
        good, bad = (newer, older) if is_fix else (older, newer)
        own = repro.call("run", f"--good {good} --bad {bad}")
        commands = [
            ("bisect run repros/parameter_state.yaml", "a real bug, over releases"),
            ("bisect replay ./replay", "an offline nightly history; it prints the command that bisects it"),
            (own, "releases, if the bug reached one"),
        ]
        return "These work without nightlies:" + "".join(f"\n  {command}    # {what}" for command, what in commands)

    def undeclared_needs(self, build: Build) -> tuple[str, ...]:
        old_numpy = build.public < Version("2.3") or (build.date is not None and build.date < _NUMPY_2_NIGHTLIES)
        old_setuptools = ("setuptools<70", "packaging") if build.series <= (2, 1) else ()
        return ("numpy<2" if old_numpy else "numpy", *old_setuptools)

    def companion(
        self, wanted: Requirement, build: Build, target: Target, cancel: Cancel, *, is_pinned: bool
    ) -> Wheel | None:
        name, index = canonicalize_name(wanted.name), self.index_of(build)
        if name in companions.PINNING_TORCH and not is_pinned:
            remembered = self._wheels.remembered(index)
            return companions.find_pinning(
                name, build, index, target, remembered, lambda wheel: self._wheels.requires(wheel, index, cancel)
            )
        if name in companions.PINNING_TORCH or companions.is_index_only(wanted, build):
            return companions.find_index_only(wanted, index, target, self._wheels.remembered(index))
        return None

    def layout(self, wheels: Sequence[WheelFiles]) -> TorchLayout:
        return TorchLayout()

    def repository_source(self, wheel: WheelFiles) -> str | None:
        return None if self._settings.pytorch_repo == "none" else self._settings.pytorch_repo

    def web_home(self, source: str | None, wheel: WheelFiles) -> str:
        """A fork has its own pages. A clone or a mirror has PyTorch's commits."""
        return github_home(source or "") or Settings.pytorch_repo

    def release_notes(self, home: str, build: Build) -> str | None:
        return None if build.date else f"{home}/releases/tag/v{build.public}"

    def commit_of(self, build: Build, wheel: WheelFiles, repository: Repository | None) -> str | None:
        recorded = recorded_commit(wheel.get(VERSION_FILE) or b"")
        if recorded is None or build.date is None:
            return recorded
        if repository is None:
            return None
        # A nightly records a commit of the nightly branch, whose subject names the one on main.
        named = _NIGHTLY_SUBJECT.match(repository.message(recorded))
        return named[1] if named else recorded
