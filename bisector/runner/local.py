"""The site that is this machine, in either runtime."""

import dataclasses
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.machine import Accelerators, Gpu, Platform, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.model.observation import Observation
from bisector.repro import Stage
from bisector.runner.home import Home
from bisector.runner.launch import Finished
from bisector.runner.observing import has_passed, observe_not_ready, observe_stages
from bisector.runner.overlay import lay_out
from bisector.runner.request import RunRequest
from bisector.runner.setup import ensure_layer
from bisector.runner.stages import RunFolders, stage_job
from bisector.runner.warmup import NotReadyError, Warmup
from bisector.store.locks import try_lock


class LocalExecutor:
    slots: int | None = None

    def __init__(self, depot: Home) -> None:
        self._depot = depot
        self._runtime = depot.runtime
        self._launcher = depot.launcher
        self._ran_a_kernel: set[tuple[str, Accelerators]] = set()

    @property
    def runtime_name(self) -> str:
        return self._runtime.name

    @cached_property
    def accelerators(self) -> Accelerators:
        return detect_accelerators()

    def platform(self) -> Platform:
        return self._runtime.platform()

    def has_python(self, version: str) -> bool:
        return self._runtime.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._runtime.interpreter(version)

    def is_installed(self, recipe: Lock) -> bool:
        return self._depot.environments.place(recipe).root.exists()

    def prepare(
        self, order: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        venvs = [self._depot.environments.ensure(recipe, cancel) for recipe in order.recipes]
        if unpacked:
            unpacked()
        for recipe, venv in zip(order.recipes, venvs, strict=True):
            try:
                Warmup(self._depot, venv).warm(recipe, order.repro.name, cancel, may_check_later=order.is_plain)
                ensure_layer(self._depot, order, recipe, venv, cancel)
            except NotReadyError as error:
                if recipe is not order.recipe:
                    raise UnusableBuildError(f"a stage is pinned to {recipe.torch.version}, on which {error}") from None
                return observe_not_ready(recipe.torch.version, error)
        return None

    def execute(self, order: RunRequest, cancel: Cancel) -> Observation:
        version = order.recipe.torch.version
        with self._gpus(order, cancel) as gpus, self._folders(order) as folders:
            try:
                self._check_gpus(order, gpus, cancel)
            except NotReadyError as error:
                return observe_not_ready(version, error, on_gpus=True)
            stages = self._run_stages(order, folders, gpus, cancel)
        try:
            if not self._warmup(order.recipe).vouch(order.recipe, order.repro.name, stages[0], cancel):
                return self.execute(order, cancel)
        except NotReadyError as error:
            return observe_not_ready(version, error)
        return observe_stages(order, version, stages).model_copy(update={"host": socket.gethostname()})

    def describe(self, order: RunRequest, cancel: Cancel) -> str | None:
        with self._gpus(order, cancel) as gpus:
            return self._warmup(order.recipe).collect_env(gpus, cancel)

    def shell(self, order: RunRequest, cancel: Cancel) -> int:
        venv = self._depot.environments.place(order.recipe)
        with self._gpus(order, cancel) as gpus, self._folders(order) as folders:
            return self._launcher.shell(stage_job(order, Stage(command="sh"), venv, folders, gpus))

    def _run_stages(self, order: RunRequest, folders: RunFolders, gpus: Accelerators, cancel: Cancel) -> list[Finished]:
        stages: list[Finished] = []
        for index, stage in enumerate(order.repro.stages):
            recipe = order.pinned.get(index, order.recipe)
            job = stage_job(order, stage, self._depot.environments.place(recipe), folders, gpus)
            stages.append(self._launcher.run(job, cancel))
            self._warmup(recipe).learn(order.repro.name, stages[-1].modules, cancel)
            if not has_passed(stages[-1]):
                break
        return stages

    def _check_gpus(self, order: RunRequest, gpus: Accelerators, cancel: Cancel) -> None:
        for recipe in order.recipes if gpus.gpus else ():
            if (recipe.key, gpus) not in self._ran_a_kernel:
                self._warmup(recipe).check_gpus(gpus, cancel)
                self._ran_a_kernel.add((recipe.key, gpus))

    @contextmanager
    def _gpus(self, order: RunRequest, cancel: Cancel) -> Iterator[Accelerators]:
        with take_gpus(
            self.accelerators if order.gpus else Accelerators(), order.gpus, cancel, self._depot.note
        ) as gpus:
            yield gpus

    @contextmanager
    def _folders(self, order: RunRequest) -> Iterator[RunFolders]:
        with self._depot.workspace.folder() as root:
            folders = RunFolders.make(root, order)
            if order.overlay:
                lay_out(self._depot.environments.place(order.recipe).site, order.overlay, folders.overlay)
                self._warmup(order.recipe).link_overlay(folders.overlay, order.repro.name)
            yield folders

    def _warmup(self, recipe: Lock) -> Warmup:
        return Warmup(self._depot, self._depot.environments.place(recipe))


_LOCKS = Path("/tmp")  # not TMPDIR, which differs between users


@contextmanager
def take_gpus(
    accelerators: Accelerators, count: int, cancel: Cancel, note: Callable[[str], None]
) -> Iterator[Accelerators]:
    """All or none, so that two takers never hold half each."""
    waited = 0
    while True:
        with ExitStack() as held:
            taken: list[Gpu] = []
            for gpu in accelerators.gpus:
                if len(taken) < count and held.enter_context(try_lock(_LOCKS / f"bisect-gpu-{digest(gpu.id)}.lock")):
                    taken.append(gpu)
            if len(taken) == count:
                yield dataclasses.replace(accelerators, gpus=tuple(taken))
                return
        waited += 1
        if waited == 100:
            note(f"Waiting for {count} free GPUs: other probes or bisections hold them.")
        cancel.sleep(0.3)
