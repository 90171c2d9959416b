"""The torch that another package's builds are run with."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from bisector.envs.lock import torch_wanted_by
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, BuildSpec
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError
from bisector.projects import index_of_wheel
from bisector.projects.torch import Torch
from bisector.repro import Repro, parse_build_spec
from bisector.runner.request import Executor
from bisector.timelines.ends import find_one
from bisector.timelines.finder import End, Finder, NoSuchBuildError


class HeldTorch:
    """One torch for the whole window; but builds that pin one, as torchvision's do, each get their own."""

    def __init__(
        self,
        asked: BuildSpec | None,
        wanted_by_ends: Sequence[SpecifierSet],
        python: str,
        finder: Callable[[str], Finder],
    ) -> None:
        """`finder` looks for torch's builds on one Python."""
        self._finder = finder
        self._lock = threading.Lock()
        self._found: dict[tuple[str, str], Build | None] = {}
        self.build: Build | None = None  # None where it moves with the package
        if asked:
            self.build = find_one(finder(python), asked)
        elif not any(map(_exact_pin, wanted_by_ends)):
            self.build = self._allowed_by(SpecifierSet(",".join(map(str, wanted_by_ends))), python)
            if not (self.build or self._allowed_by(SpecifierSet(), python)):
                raise NoSuchBuildError(
                    f"No release of torch is available for Python {python}. Name a build with --torch, or check "
                    "--release-index; with `--torch none` the repro runs without torch."
                )

    def for_build(self, build: Build, wanted: SpecifierSet, pin: str | None) -> Build:
        """`pin` is an experiment's."""
        if self.build and pin in (None, self.build.version) and build.python == self.build.python:
            return self.build
        version = pin or (self.build and self.build.version)
        wanted = SpecifierSet(f"=={version}") if version else wanted
        found = self._allowed_by(wanted, build.python)
        if found is None:
            raise UnusableBuildError(f"it needs torch{wanted}, which is not available for Python {build.python}")
        return found

    def _allowed_by(self, wanted: SpecifierSet, python: str) -> Build | None:
        with self._lock:
            if (str(wanted), python) not in self._found:
                self._found[str(wanted), python] = self._newest(wanted, self._finder(python))
            return self._found[str(wanted), python]

    @staticmethod
    def _newest(wanted: SpecifierSet, finder: Finder) -> Build | None:
        pin = _exact_pin(wanted)
        if pin and Version(pin).is_devrelease:
            try:
                return find_one(finder, parse_build_spec(pin))
            except (NoSuchBuildError, ValueError):
                return None
        allowed = SpecifierSet(f"=={Version(pin).public}") if pin else wanted
        for version in reversed(finder.release_versions()):
            if version in allowed and (found := finder.on_one_target([End(BuildSpec(version=str(version)))])):
                return found[0]
        return None


def hold_torch(
    repro: Repro, builds: Sequence[Build], finder: Finder, torch: Torch, executor: Executor, wheels: WheelCache
) -> HeldTorch | None:
    """None where torch itself is searched, or where nothing speaks of it."""
    if finder.project is torch or repro.torch == "none":
        return None
    requires: list[tuple[str, ...]] = []
    for end in (builds[0], builds[-1]):
        with suppress(UnusableBuildError):  # its run will say what is wrong with it
            requires += [wheels.requires(end.wheel, index_of_wheel(finder.project, end), Cancel())] if end.wheel else []
    commands = [stage.command or stage.launcher for stage in repro.stages]
    mentions = repr((repro.package, requires, repro.requirements, repro.setup, dict(repro.files), commands))
    if not repro.torch and "torch" not in mentions:
        return None

    def torch_finder(python: str) -> Finder:
        return Finder(torch, executor, replace(repro, python=python), finder.targets.device, finder.notes, "search")

    python = builds[-1].python
    wanted = [torch_wanted_by(lines, executor.interpreter(python)) for lines in requires]
    held = HeldTorch(repro.torch, wanted, python, torch_finder)
    moves = f"No one torch suits the builds of {repro.package}, so each gets the one that it asks for."
    finder.notes.add(f"torch is held at {held.build.version}." if held.build else moves)
    return held


def _exact_pin(wanted: SpecifierSet) -> str | None:
    return next((each.version for each in wanted if each.operator == "==" and "*" not in each.version), None)
