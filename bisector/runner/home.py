"""A home, opened for one command: its database, its cache, and the tools that look after them."""

import shutil
from contextlib import ExitStack, suppress
from typing import Self

from bisector.envs.installer import Installer
from bisector.envs.pruning import Pruner
from bisector.envs.resolver import Resolver
from bisector.envs.uv import Uv
from bisector.envs.workspace import Workspace
from bisector.index.http import Http
from bisector.index.wheel_cache import CacheLayout, WheelCache
from bisector.model.errors import MachineError, UsageError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings
from bisector.model.units import format_size
from bisector.runner.runtimes import Runtime
from bisector.runner.runtimes.apptainer import ApptainerRuntime, find_apptainer
from bisector.runner.runtimes.local import LocalRuntime
from bisector.store import Database, Facts
from bisector.store.retention import forget_old_runs


class Home:
    """Only the code that puts a command together holds one. All else is given the parts that it uses."""

    def __init__(self, settings: Settings, listener: Listener) -> None:
        self.settings = settings
        self.listener = listener
        self.layout = CacheLayout(settings.cache_dir)
        with ExitStack() as opening:
            self.database = opening.enter_context(Database(settings.database))
            self.workspace = Workspace(self.layout)
            opening.callback(self.workspace.close)
            self._open = opening.pop_all()
        self._uv = Uv(self.workspace.owner)
        self.http = Http()
        self._open.callback(self.http.close)
        self.pruner = Pruner(self.layout, settings.cache_size, self._uv, self.workspace, Facts(self.database, "kept"))
        self.wheels = WheelCache(self.layout, self.database, self.http, listener, self.pruner.make_room)
        self.resolver = Resolver(self._uv, self.layout, self.workspace, Facts(self.database, "pins"))
        self.locks = Facts(self.database, "recipe")
        self.installer = Installer(self.layout, self._uv, self.workspace, self.pruner, self.http.traffic, self.note)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._open:
            if error_type is None and self.pruner.has_grown:
                self._enforce_limit()
            if error_type is None:
                forget_old_runs(self.database, self.settings.state_dir)

    def note(self, text: str) -> None:
        self.listener(Note(text))

    def open_runtime(self, *, sweep: bool = True) -> Runtime:
        """It closes with the home. What a killed command left running is ended first."""
        runtime = self._choose_runtime()
        self._open.callback(_close_quietly, runtime)
        if sweep:
            self.workspace.sweep(runtime.remove_leftovers)
        return runtime

    def forget_choices(self) -> None:
        """Let dependencies be resolved afresh, and protect nothing."""
        for kind in ("pins", "recipe", "kept"):
            Facts(self.database, kind).clear()

    def _choose_runtime(self) -> Runtime:
        asked, image = self.settings.runtime, self.settings.image
        is_file = image is not None and (image.startswith("/") or image.endswith(".sif"))
        if asked == "docker" and is_file:
            raise UsageError(f"Docker cannot run the image {image}. Use --runtime apptainer, or name another --image.")
        if asked == "apptainer" or (asked == "auto" and is_file):
            return self._apptainer()
        if asked != "local":
            from bisector.runner.runtimes.docker import DockerRuntime
            from bisector.runner.runtimes.docker_engine import connect

            try:
                client = connect()
            except MachineError as error:
                if asked == "docker":
                    raise MachineError(f"{error} Or use --runtime local.") from None
                if shutil.which("apptainer"):
                    return self._apptainer()
                self.note(f"{error} Until then, repros run without isolation, in the local runtime.")
            else:
                images = Facts(self.database, "image")
                return DockerRuntime(client, self.workspace.owner, image, images, self.listener)
        return LocalRuntime(self.workspace.owner, self._uv, self.layout.shared_uv, self.listener)

    def _apptainer(self) -> Runtime:
        return ApptainerRuntime(
            find_apptainer(), self.workspace, self.settings.image, self.layout.images, self.listener
        )

    def _enforce_limit(self) -> None:
        used = self.pruner.enforce_limit()
        if used > self.pruner.limit:
            self.note(
                f"The cache holds {format_size(used)}, over its limit of {format_size(self.pruner.limit)}: the rest is "
                "in use, kept for the nightly check, or was downloaded by repros. Raise --cache-size, or run "
                "`bisect cache prune --all`."
            )


def _close_quietly(runtime: Runtime) -> None:
    with suppress(MachineError):  # the engine is gone, and has said so already
        runtime.close()
