"""Make a recipe's environment with uv. Its files are hard links, shared with every other environment."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bisector.envs.lock import Lock
from bisector.envs.pruning import LOCK_FILE, Pruner
from bisector.envs.sibling import install_beside_sibling
from bisector.envs.uv import Uv, index_options, install_command
from bisector.envs.venv import Venv, changed_files, seal
from bisector.envs.workspace import Workspace
from bisector.index.contents import is_intact
from bisector.index.http import Traffic
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UnusableBuildError
from bisector.store.locks import lock


class WheelLostError(UnusableBuildError):
    """A cached wheel is damaged or gone. Fetching it again may help."""


class Environments:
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

    def place(self, recipe: Lock) -> Venv:
        return Venv(self._layout.folder(recipe.torch.sha256) / "envs" / recipe.key, recipe.interpreter)

    def ensure(self, recipe: Lock, cancel: Cancel) -> Venv:
        """The caller holds a lease on the recipe's wheels."""
        venv = self.place(recipe)
        with lock(self._layout.lock_file(recipe.key), cancel):
            if venv.root.exists():
                changed = changed_files(venv)
                if not changed:
                    return venv
                self._note(f"The cached environment of {recipe.torch.version} was changed, so it is made again.")
                self._workspace.discard(venv.root)
                self._distrust_links(recipe, [path.partition("/")[0] for path in changed])
            self._make(recipe, venv, cancel)
        return venv

    def _make(self, recipe: Lock, venv: Venv, cancel: Cancel) -> None:
        self._pruner.make_room(sum(wheel.unpacked_size for wheel in recipe.wheels))
        for last_try in (False, True):
            with self._workspace.folder() as folder:
                draft = Venv(folder / "env", recipe.interpreter)
                with self._dependencies.installing(recipe, draft.root, cancel):
                    self._install_wheels(recipe, draft, folder, cancel)
                draft.finish()
                damaged = seal(draft)
                # Straight from a checked wheel, a difference is a slip in the wheel's own list of files.
                if not damaged or last_try:
                    (draft.root / LOCK_FILE).write_text("\n".join(recipe.lock))
                    venv.root.parent.mkdir(exist_ok=True)
                    draft.root.rename(venv.root)
                    break
            self._distrust_links(recipe, damaged)
        self._pruner.count_packages(recipe.lock)

    def _install_wheels(self, recipe: Lock, draft: Venv, folder: Path, cancel: Cancel) -> None:
        install = install_command(draft.root, recipe.interpreter)

        def install_wheel(path: Path) -> str:
            # A cache of its own for each wheel, so that pruning a build frees all that it took.
            return self._uv.run([*install, "--no-index", path.as_uri()], path.parent / "uv", cancel)

        for wheel in recipe.wheels:
            path = self._layout.wheel(wheel)
            if not self._layout.has(wheel):
                raise WheelLostError(f"{wheel.filename} is no longer in the cache")
            if wheel is recipe.torch and install_beside_sibling(self._layout, path, draft, folder, install_wheel):
                continue
            try:
                install_wheel(path)
            except UnusableBuildError as error:
                if is_intact(path):
                    raise UnusableBuildError(f"it cannot be installed: {error}") from None
                path.unlink(missing_ok=True)
                raise WheelLostError(f"{wheel.filename} fails its zip checksums") from None

    def _distrust_links(self, recipe: Lock, top_folders: list[str]) -> None:
        """A file that was written to in place has changed in uv's cache too."""
        for wheel in recipe.wheels:
            shutil.rmtree(self._layout.folder(wheel.sha256) / "uv", ignore_errors=True)
        if any(not name.startswith(("torch", "functorch", "seal.")) for name in top_folders):
            self._pruner.drop_packages(recipe.packages, wait=True)


class Dependencies:
    def __init__(self, layout: CacheLayout, uv: Uv, workspace: Workspace, pruner: Pruner, traffic: Traffic) -> None:
        self._layout = layout
        self._uv = uv
        self._workspace = workspace
        self._pruner = pruner
        self._traffic = traffic

    @contextmanager
    def installing(self, recipe: Lock, prefix: Path, cancel: Cancel) -> Iterator[None]:
        """They download during the block, and enter `prefix` after it. CUDA's take longer than torch's unpacking."""
        download = Cancel(background=cancel.background)
        with ThreadPoolExecutor(1) as pool, cancel.waking(download.set):
            # Into a folder of their own, because uv lets one install at a time into a prefix.
            ahead = pool.submit(self._install, recipe, self._pruner.new_packages(recipe.lock), None, download)
            try:
                yield
                ahead.result()
            finally:
                download.set()
        self._install(recipe, recipe.lock, prefix, cancel)

    def _install(self, recipe: Lock, pins: Sequence[str], prefix: Path | None, cancel: Cancel) -> None:
        if not pins:
            return
        with self._workspace.folder() as folder, lock(self._layout.lock_file("uv"), cancel, shared=True):
            (folder / LOCK_FILE).write_text(index_options(recipe.more_sources) + "\n".join(pins))
            arguments = install_command(prefix or folder / "unused", recipe.interpreter)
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
