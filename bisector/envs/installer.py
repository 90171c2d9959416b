"""Make a lock's environment with uv. Its files are hard links, shared with every other environment."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bisector.envs.lock import Lock
from bisector.envs.pruning import LOCK_FILE, Pruner
from bisector.envs.uv import Uv, index_options, install_command, takes_rocm
from bisector.envs.venv import Venv, changed_files, seal
from bisector.envs.workspace import Workspace
from bisector.index.contents import is_intact
from bisector.index.http import Traffic
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UnusableBuildError
from bisector.store.locks import file_lock


class WheelLostError(UnusableBuildError):
    """A cached wheel is damaged or gone. Fetching it again may help."""


class Installer:
    def __init__(
        self,
        layout: CacheLayout,
        uv: Uv,
        workspace: Workspace,
        pruner: Pruner,
        traffic: Traffic,
        note: Callable[[str], None],
    ) -> None:
        self._layout = layout
        self._uv = uv
        self._workspace = workspace
        self._pruner = pruner
        self._dependencies = Dependencies(layout, uv, workspace, pruner, traffic)
        self._note = note

    def place(self, lock: Lock) -> Venv:
        return Venv(self._layout.folder(lock.main.sha256) / "envs" / lock.key, lock.interpreter)

    def ensure(self, lock: Lock, cancel: Cancel) -> Venv:
        """The caller holds a lease on the lock's wheels."""
        venv = self.place(lock)
        with file_lock(self._layout.lock_file(lock.key), cancel):
            if venv.root.exists():
                changed = changed_files(venv)
                if not changed:
                    return venv
                self._note(f"The cached environment of {lock.main.version} was changed, so it is made again.")
                self._workspace.discard(venv.root)
                self._distrust_links(lock, [path.partition("/")[0] for path in changed])
            self._make(lock, venv, cancel)
        return venv

    def install_pins(self, lock: Lock, prefix: Path, cancel: Cancel) -> None:
        """Without the lock's wheels."""
        with self._dependencies.installing(lock, prefix, cancel):
            pass

    def _make(self, lock: Lock, venv: Venv, cancel: Cancel) -> None:
        self._pruner.make_room(sum(wheel.unpacked_size for wheel in lock.wheels))
        for last_try in (False, True):
            with self._workspace.folder() as folder:
                draft = Venv(folder / "env", lock.interpreter)
                with self._dependencies.installing(lock, draft.root, cancel):
                    self._install_wheels(lock, draft, cancel)
                draft.finish()
                damaged = seal(draft)
                # Straight from a checked wheel, a difference is a slip in the wheel's own list of files.
                if not damaged or last_try:
                    (draft.root / LOCK_FILE).write_text("\n".join(lock.pins))
                    venv.root.parent.mkdir(exist_ok=True)
                    draft.root.rename(venv.root)
                    break
            self._distrust_links(lock, damaged)
        self._pruner.count_packages(lock.pins)

    def _install_wheels(self, lock: Lock, draft: Venv, cancel: Cancel) -> None:
        install = install_command(draft.root, lock.interpreter)

        for wheel in lock.wheels:
            path = self._layout.wheel(wheel)
            if not self._layout.has(wheel):
                raise WheelLostError(f"{wheel.filename} is no longer in the cache")
            try:
                # A cache of its own for each wheel, so that pruning a build frees all that it took.
                self._uv.run([*install, "--no-index", path.as_uri()], path.parent / "uv", cancel)
            except UnusableBuildError as error:
                if is_intact(path):
                    raise UnusableBuildError(f"it cannot be installed: {error}") from None
                path.unlink(missing_ok=True)
                raise WheelLostError(f"{wheel.filename} fails its zip checksums") from None

    def _distrust_links(self, lock: Lock, top_folders: list[str]) -> None:
        """A file that was written to in place has changed in uv's cache too."""
        for wheel in lock.wheels:
            shutil.rmtree(self._layout.folder(wheel.sha256) / "uv", ignore_errors=True)
        if any(not name.startswith((*lock.main.modules, "torch", "functorch", "seal.")) for name in top_folders):
            self._pruner.drop_packages(lock.packages, wait=True)


class Dependencies:
    def __init__(self, layout: CacheLayout, uv: Uv, workspace: Workspace, pruner: Pruner, traffic: Traffic) -> None:
        self._layout = layout
        self._uv = uv
        self._workspace = workspace
        self._pruner = pruner
        self._traffic = traffic

    @contextmanager
    def installing(self, lock: Lock, prefix: Path, cancel: Cancel) -> Iterator[None]:
        """They download during the block, and enter `prefix` after it. CUDA's take longer than torch's unpacking."""
        download = Cancel(background=cancel.background)
        with ThreadPoolExecutor(1) as pool, cancel.waking(download.set):
            # Into a folder of their own, because uv lets one install at a time into a prefix.
            ahead = pool.submit(self._install, lock, self._pruner.new_packages(lock.pins), None, download)
            try:
                yield
                ahead.result()
            finally:
                download.set()
        self._install(lock, lock.pins, prefix, cancel)

    def _install(self, lock: Lock, pins: Sequence[str], prefix: Path | None, cancel: Cancel) -> None:
        if not pins:
            return
        with self._workspace.folder() as folder, file_lock(self._layout.lock_file("uv"), cancel, shared=True):
            (folder / LOCK_FILE).write_text(index_options(lock.more_sources) + "\n".join(pins))
            with_rocm = takes_rocm(lock.pins, lock.more_sources)
            arguments = install_command(prefix or folder / "unused", lock.interpreter, with_rocm=with_rocm)
            # uv would keep what it once built from a folder.
            arguments += [f"--refresh-package={line.split()[0]}" for line in pins if "@ file:" in line]
            arguments += ["--requirements", str(folder / LOCK_FILE)]
            # Most builds need only what uv has already, and then asking the index is wasted time.
            try:
                self._uv.run([*arguments, "--offline"], self._layout.shared_uv, cancel)
                return
            except UnreachableError:
                pass
            except (UnusableBuildError, MachineError):
                arguments.append("--reinstall")  # uv would take a package that it half installed for a whole one
            try:
                with self._traffic.transfer(cancel):
                    self._uv.run(arguments, self._layout.shared_uv, cancel)
            except UnusableBuildError as error:
                raise UnusableBuildError(f"its dependencies cannot be installed: {error}") from None
