"""Keep the cache within its limit. Builds go whole, the least recently used first."""

import os
import shutil
import time
from collections.abc import Iterable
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
_STALE_PARTIAL = 86400.0  # seconds
_SPARE_WHEELS = 20  # five builds, each about four times the size of its wheel
_ROOM_FACTOR = 2  # free space wanted, as a multiple of what is about to be written


@dataclass(frozen=True)
class CachedBuild:
    folder: Path
    filename: str
    last_used: float
    kept_for: str | None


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

    def builds(self) -> list[CachedBuild]:
        """The least recently used first."""
        records = self._kept.all().values()
        kept = {self._layout.folder(sha256): record["why"] for record in records for sha256 in record["wheels"]}
        found = []
        for folder in self._layout.builds.glob("*"):
            with suppress(FileNotFoundError):
                filename = next((wheel.name for wheel in folder.glob("*.whl")), folder.name)
                found.append(CachedBuild(folder, filename, folder.stat().st_mtime, kept.get(folder)))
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
                total = self.prune(min(self.limit - incoming, used - shortage), used) + incoming
            self._estimate_file.write_text(str(total))
        return total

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
        """Remove builds until at most `target` of the `used` bytes are left, or none can go. Returns what is left."""
        if used > target:
            self._remove_loose_files(everything=even_kept)
            used = self.usage()
        for build in self.builds():
            if used <= target:
                break
            if (even_kept or not build.kept_for) and self._remove(build):
                self._remove_loose_files(everything=even_kept)
                used = self.usage()
        return used

    def drop_packages(self, names: Iterable[str], *, wait: bool) -> bool:
        """Remove them from uv's shared cache. Environments keep their own links to the files."""
        uv_lock = self._layout.lock_file("uv")
        with file_lock(uv_lock, Cancel()) if wait else try_lock(uv_lock) as held:
            if held is False:
                return False
            with suppress(UnusableBuildError):
                self._uv.run(["cache", "clean", "--force", "--", *sorted(names)], self._layout.shared_uv, Cancel())
            return True

    def _remove(self, build: CachedBuild) -> bool:
        with try_lock(self._layout.lock_file(build.folder.name)) as unused:
            if unused:
                self._workspace.discard(build.folder)
            return unused

    def _remove_loose_files(self, *, everything: bool) -> None:
        """What no build that is left has a use for."""
        if everything and self._layout.downloads.exists():
            self._workspace.discard(self._layout.downloads)
        in_use: set[str] = set()
        for lock_file in self._layout.builds.glob(f"*/envs/*/{LOCK_FILE}"):
            with suppress(FileNotFoundError):
                in_use.update(lock_file.read_text().splitlines())
        stale = [marker for marker in self._packages.glob("*") if marker.name not in in_use]
        if stale and self.drop_packages({marker.name.partition("==")[0] for marker in stale}, wait=False):
            for marker in stale:
                marker.unlink(missing_ok=True)
        for file in self._layout.bytecode.glob("*/*.pyc"):
            with suppress(FileNotFoundError):
                if file.stat().st_nlink == 1:
                    file.unlink()
        fetched_whole = (self._layout.clones, self._layout.sources, self._layout.images) if everything else ()
        for clone in [each for folder in fetched_whole for each in folder.glob("*/")]:
            with try_lock(clone.with_suffix(".lock")) as idle:
                if idle and clone.is_dir():
                    self._workspace.discard(clone)
        for file in self._layout.partial.glob("*"):
            with try_lock(self._layout.lock_file(file.stem)) as idle, suppress(FileNotFoundError):
                if idle and (everything or file.stat().st_mtime < time.time() - _STALE_PARTIAL):
                    file.unlink()

    def _estimate(self) -> int:
        try:
            return int(self._estimate_file.read_text())
        except (OSError, ValueError):
            return self.usage()
