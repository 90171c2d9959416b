"""The cache of one home, opened for one command: wheels, environments, and the tools that look after them."""

from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Self

from bisector.envs.environments import Environments
from bisector.envs.locking import Locker
from bisector.envs.pruning import Pruner
from bisector.envs.resolver import Resolver
from bisector.envs.uv import Uv
from bisector.envs.workspace import Workspace
from bisector.index.http import Http
from bisector.index.sources import Sources
from bisector.index.wheel_cache import CacheLayout, WheelCache
from bisector.model.errors import MachineError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings
from bisector.model.units import format_size
from bisector.runner.launch import Launcher
from bisector.runner.runtimes import Runtime
from bisector.runner.runtimes.local import LocalRuntime
from bisector.store import Database, Facts


class Home:
    def __init__(self, settings: Settings, listener: Listener) -> None:
        self.settings = settings
        self.listener = listener
        self.layout = CacheLayout(settings.cache_dir)
        with ExitStack() as opening:
            self.database = opening.enter_context(Database(settings.database))
            self.workspace = Workspace(self.layout)
            opening.callback(self.workspace.close)
            self._open = opening.pop_all()
        self._kept = Facts(self.database, "kept")
        self._uv = Uv(self.workspace.owner)
        self._http = Http()
        self._open.callback(self._http.close)
        self.pruner = Pruner(self.layout, settings.cache_size, self._uv, self.workspace, self.kept)
        wheels = WheelCache(self.layout, self.database, self._http, listener, self.pruner.make_room)
        self.sources = Sources(settings, self._http, wheels, listener)
        resolver = Resolver(self._uv, self.layout, self.workspace, Facts(self.database, "pins"))
        self.recipes = Locker(self.sources, resolver, Facts(self.database, "recipe"))
        self.environments = Environments(
            self.layout, self._uv, self.workspace, self.pruner, self._http.traffic, self.note
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._open:
            if error_type is None and self.pruner.has_grown:
                self._enforce_limit()

    def note(self, text: str) -> None:
        self.listener(Note(text))

    @cached_property
    def runtime(self) -> Runtime:
        runtime = self._choose_runtime()
        self._open.callback(_close_quietly, runtime)
        self.workspace.sweep(runtime.remove_leftovers)
        return runtime

    @cached_property
    def launcher(self) -> Launcher:
        return Launcher(self.runtime, self.workspace)

    def keep(self, holder: str, why: str, wheels: list[str]) -> None:
        """Protect these wheels, by SHA-256, from pruning, in place of what this holder protected before."""
        self._kept.put(holder, {"why": why, "wheels": wheels})

    def kept(self) -> dict[str, str]:
        return {sha256: record["why"] for record in self._kept.all().values() for sha256 in record["wheels"]}

    def forget_choices(self) -> None:
        """Let dependencies be resolved afresh, and protect nothing."""
        for kind in ("pins", "recipe", "kept"):
            Facts(self.database, kind).clear()

    def _choose_runtime(self) -> Runtime:
        if self.settings.runtime != "local":
            from bisector.runner.runtimes.docker import DockerRuntime, connect

            try:
                client = connect()
            except MachineError:
                if self.settings.runtime == "docker":
                    raise
                self.note("No Docker engine answers, so repros run on this machine itself (the local runtime).")
            else:
                images = Facts(self.database, "image")
                return DockerRuntime(client, self.workspace.owner, self.settings.image, images, self.listener)
        return LocalRuntime(self.workspace.owner, self._uv, self.layout.shared_uv, self.listener)

    def _enforce_limit(self) -> None:
        used = self.pruner.make_room(0)
        if used > self.pruner.limit:
            self.note(
                f"The cache holds {format_size(used)}, over its limit of {format_size(self.pruner.limit)}: the rest is "
                "in use, at a boundary or last known good. `bisect cache prune --all` removes those too."
            )


def _close_quietly(runtime: Runtime) -> None:
    with suppress(MachineError):  # the engine is gone, and has said so already
        runtime.close()
