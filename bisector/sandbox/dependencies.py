"""Install a recipe's locked dependencies, through the uv cache that all builds share."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bisector.builds.locks import lock
from bisector.builds.traffic import Traffic
from bisector.builds.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UnusableBuildError
from bisector.sandbox.pruning import LOCK_FILE, Pruner
from bisector.sandbox.recipe import Recipe
from bisector.sandbox.uv import Uv, index_options, install_command
from bisector.sandbox.workspace import Workspace


class Dependencies:
    def __init__(self, layout: CacheLayout, uv: Uv, workspace: Workspace, pruner: Pruner, traffic: Traffic) -> None:
        self._layout = layout
        self._uv = uv
        self._workspace = workspace
        self._pruner = pruner
        self._traffic = traffic

    @contextmanager
    def installing(self, recipe: Recipe, prefix: Path, cancel: Cancel) -> Iterator[None]:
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

    def _install(self, recipe: Recipe, pins: Sequence[str], prefix: Path | None, cancel: Cancel) -> None:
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
