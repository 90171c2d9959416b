"""What differs between two builds. Wheels are read as zip files, since probes may run on another machine."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bisector.model.build import Build
from bisector.model.errors import MachineError
from bisector.model.result import DependencyChange
from bisector.projects.torch.paths import is_binary, is_swappable
from bisector.window.investigation import Investigation


class Contents:
    """One wheel's files."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._read: dict[str, bytes] = {}
        self.stamps = {each.filename: (each.CRC, each.file_size) for each in archive.infolist() if not each.is_dir()}

    def get(self, path: str) -> bytes | None:
        if path in self.stamps and path not in self._read:
            with _damage_reported(self._archive.filename):
                self._read[path] = self._archive.read(path)
        return self._read.get(path)


@dataclass(frozen=True)
class Changes:
    wheels: tuple[Contents, Contents]
    git_versions: tuple[str | None, str | None]
    python: list[str]
    native: list[str]
    dependencies: dict[str, DependencyChange]


def compare_builds(investigation: Investigation, before: Build, after: Build, stack: ExitStack) -> Changes:
    """The wheels stay open, and in the cache, for as long as `stack` does."""
    orders, cancel = investigation.judge.prober.orders, investigation.cancel
    old, new = (_open(orders.wheel_file(build, cancel, stack), stack) for build in (before, after))
    old_recipe, new_recipe = (orders.recipe(build, cancel) for build in (before, after))
    differing = _differing(old.stamps, new.stamps)
    old_packages, new_packages = old_recipe.packages, new_recipe.packages
    return Changes(
        wheels=(old, new),
        git_versions=(old_recipe.torch.git_version, new_recipe.torch.git_version),
        python=[path for path in differing if is_swappable(path)],
        native=sorted(filter(is_binary, differing), key=lambda path: not path.startswith("torch/lib/")),
        dependencies={
            name: DependencyChange(name=name, before=old_packages.get(name), after=new_packages.get(name))
            for name in _differing(old_packages, new_packages)
        },
    )


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def _open(wheel: Path, stack: ExitStack) -> Contents:
    with _damage_reported(wheel):
        return Contents(stack.enter_context(zipfile.ZipFile(wheel)))


@contextmanager
def _damage_reported(wheel: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise MachineError(f"{wheel} is damaged ({error}). Delete it, and it will be fetched again.") from None
