"""Keep the cache within its limit. What was used longest ago goes first, and an unpacked copy before its wheel."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.uv import Uv
from bisector.envs.workspace import Workspace
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError
from bisector.store import Facts
from bisector.store.locks import file_lock, try_lock

LOCK_FILE = "lock.txt"
_LATEST = "the latest boundary"
_WHEELS_PER_UNPACKED = 3  # a wheel is a third of its unpacked size and costs more to get, so it stays that much longer
_STALE_PARTIAL = 600.0  # seconds; the wheel that a cluster's node is being sent has no lock
_SPARE_WHEELS = 20  # five builds, each about four times the size of its wheel
_ROOM_FACTOR = 2  # free space wanted, as a multiple of what is about to be written


@dataclass(frozen=True)
class CachedBuild:
    folder: Path
    filename: str
    last_used: float
    kept_for: str | None
    gives_way: bool = True  # to the limit


def removal_order(builds: Sequence[CachedBuild]) -> list[tuple[CachedBuild, bool]]:
    """Each build twice: for its unpacked copy, and later (with True) for its wheel. `builds` has the oldest first."""
    steps = [
        (age * (1 if is_whole else _WHEELS_PER_UNPACKED), build, is_whole)
        for age, build in enumerate(reversed(builds), 1)
        for is_whole in (False, True)
    ]
    return [(build, is_whole) for _, build, is_whole in sorted(steps, key=lambda step: -step[0])]


def _gives_way(build: CachedBuild) -> bool:
    return build.gives_way


def disk_usage(*roots: Path) -> int:
    """Bytes on disk, with hard links counted once."""
    seen, total, folders = set(), 0, list(map(str, roots))
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.inode() not in seen:
                    seen.add(entry.inode())
                    with suppress(OSError):
                        total += entry.stat(follow_symlinks=False).st_blocks * 512
    return total


class Pruner:
    def __init__(self, layout: CacheLayout, limit: int, uv: Uv, workspace: Workspace, kept: Facts) -> None:
        self.limit = limit
        self.has_grown = False
        self._layout = layout
        self._uv = uv
        self._workspace = workspace
        self._kept = kept
        self._estimate_file = layout.root / "estimate"  # measuring takes seconds, so it waits until this is high
        self._packages = layout.root / "packages"  # an empty file for each pin that uv's shared cache may hold

    def keep(self, holder: str, why: str, wheels: Iterable[str]) -> None:
        """Protect these wheels, by SHA-256, in place of what this holder protected before."""
        self._kept.put(holder, {"why": why, "wheels": list(wheels)})

    def keep_boundary(self, why: str, wheels: Iterable[str]) -> None:
        """`bisect cache prune` spares the latest search's, but the limit does not."""
        self.keep(_LATEST, why, wheels)

    def builds(self) -> list[CachedBuild]:
        """The least recently used first."""
        kept: dict[Path, tuple[str | None, bool]] = {}
        for holder, record in sorted(self._kept.all().items(), key=lambda item: item[0] != _LATEST):
            if not holder.startswith("the boundary "):  # earlier releases kept that of every search
                kept |= dict.fromkeys(map(self._layout.folder, record["wheels"]), (record["why"], holder == _LATEST))
        found = []
        for folder in self._layout.builds.glob("*"):
            with suppress(FileNotFoundError):
                filename = next((wheel.name for wheel in folder.glob("*.whl")), folder.name)
                found.append(CachedBuild(folder, filename, folder.stat().st_mtime, *kept.get(folder, (None,))))
        return sorted(found, key=lambda build: build.last_used)

    def usage(self) -> int:
        return disk_usage(self._layout.root)

    def make_room(self, incoming: int) -> int:
        """Before this many bytes are written. Returns how much the cache will then hold, at most."""
        self.has_grown |= incoming > 0
        with file_lock(self._layout.lock_file("estimate"), Cancel()):
            total = self._estimate() + incoming
            shortage = _ROOM_FACTOR * incoming - shutil.disk_usage(self._layout.root).free
            if total > self.limit or shortage > 0:
                used = self.usage()
                total = self._shrink(min(self.limit - incoming, used - shortage), used, _gives_way) + incoming
            self._estimate_file.write_text(str(total))
        return total

    def enforce_limit(self) -> int:
        """When a command ends. Returns how much the cache holds, at most."""
        with file_lock(self._layout.lock_file("estimate"), Cancel()):
            used, layout = self._estimate(), self._layout
            # These grow without `make_room`, and by any amount. Bytecode does too, and the margin is for that.
            if used + disk_usage(layout.downloads, layout.clones, layout.images) > self.limit / 2:
                used = self._remove_clones(self.limit, self._shrink(self.limit, self.usage(), _gives_way))
                self._estimate_file.write_text(str(used))
        return used

    def has_room_to_spare(self) -> bool:
        """Whether builds may be fetched on a guess: they must not push out others, or fill the disk."""
        wheels = [wheel.stat().st_size for wheel in self._layout.builds.glob("*/*.whl") if wheel.exists()]
        wanted = _SPARE_WHEELS * max(wheels, default=0)
        return wanted < min(self.limit, shutil.disk_usage(self._layout.root).free)

    def new_packages(self, pins: Iterable[str]) -> list[str]:
        """Those from an index that uv's shared cache is not known to hold."""
        return [pin for pin in pins if "/" not in pin and not (self._packages / pin).exists()]

    def count_packages(self, pins: Iterable[str]) -> None:
        """After uv has installed these from its shared cache."""
        self._packages.mkdir(exist_ok=True)
        new = self.new_packages(pins)
        for pin in new:
            (self._packages / pin).touch()
        if new:
            with file_lock(self._layout.lock_file("estimate"), Cancel()):
                self._estimate_file.write_text(str(self._estimate() + disk_usage(self._layout.shared_uv)))

    def prune(self, target: int, used: int, *, even_kept: bool = False) -> int:
        """Remove things until at most `target` of the `used` bytes are left, or none can go. Returns what is left."""
        if not even_kept:
            used = self._shrink(target, used, lambda build: not build.kept_for)
            return self._shrink(max(target, self.limit), used, _gives_way)
        if used > target:
            self._remove_loose_files(partial_age=0)
            if self._layout.downloads.exists():
                self._workspace.discard(self._layout.downloads)
        return self._remove_clones(target, self._shrink(target, self.usage(), lambda build: True))

    def drop_packages(self, names: Iterable[str], *, wait: bool) -> bool:
        """Remove them from uv's shared cache. Environments keep their own links to the files."""
        uv_lock = self._layout.lock_file("uv")
        with file_lock(uv_lock, Cancel()) if wait else try_lock(uv_lock) as held:
            if held is False:
                return False
            with suppress(UnusableBuildError):
                self._uv.run(["cache", "clean", "--force", "--", *sorted(names)], self._layout.shared_uv, Cancel())
            return True

    def _shrink(self, target: int, used: int, may_go: Callable[[CachedBuild], bool]) -> int:
        """Any build's unpacked copy may go."""
        if used > target:
            self._remove_loose_files()
            used = self.usage()
        for build, is_whole in removal_order(self.builds()):
            if used <= target:
                break
            if (may_go(build) or not is_whole) and self._remove(build, is_whole=is_whole):
                self._remove_loose_files()
                used = self.usage()
        return used

    def _remove_clones(self, target: int, used: int) -> int:
        """These cost the most to make again."""
        layout = self._layout
        for clone in [each for folder in (layout.sources, layout.clones, layout.images) for each in folder.glob("*/")]:
            if used > target:
                with try_lock(clone.with_suffix(".lock")) as idle:
                    if idle and clone.is_dir():
                        self._workspace.discard(clone)
                used = self.usage()
        return used

    def _remove(self, build: CachedBuild, *, is_whole: bool) -> bool:
        """The build's folder, or all in it but the wheel."""
        with try_lock(self._layout.lock_file(build.folder.name)) as unused, suppress(FileNotFoundError):
            folders = [build.folder] if is_whole else list(build.folder.glob("*/"))
            for folder in folders if unused else ():
                self._workspace.discard(folder)
            if unused and not is_whole:
                os.utime(build.folder, (build.last_used, build.last_used))
        return unused and bool(folders)

    def _remove_loose_files(self, partial_age: float = _STALE_PARTIAL) -> None:
        """What no build that is left has a use for."""
        in_use: set[str] = set()
        for lock_file in self._layout.builds.glob(f"*/envs/*/{LOCK_FILE}"):
            with suppress(FileNotFoundError):
                in_use.update(lock_file.read_text().splitlines())
        markers = {marker: marker.name.partition("==")[0] for marker in self._packages.glob("*")}
        stale = {name for marker, name in markers.items() if marker.name not in in_use}
        if stale and self.drop_packages(stale, wait=False):
            for marker in (marker for marker, name in markers.items() if name in stale):  # uv drops every version
                marker.unlink(missing_ok=True)
        for file in self._layout.bytecode.glob("*/*.pyc"):
            with suppress(FileNotFoundError):
                if file.stat().st_nlink == 1:
                    file.unlink()
        for file in self._layout.partial.glob("*"):
            with try_lock(self._layout.lock_file(file.stem)) as idle, suppress(FileNotFoundError):
                if idle and file.stat().st_mtime < time.time() - partial_age:
                    file.unlink()

    def _estimate(self) -> int:
        try:
            return int(self._estimate_file.read_text())
        except (OSError, ValueError):
            return self.usage()
