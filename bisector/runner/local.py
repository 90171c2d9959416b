"""The executor that is this machine, in either runtime."""

import dataclasses
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from bisector.envs.installer import Installer
from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.envs.pruning import Pruner
from bisector.envs.workspace import Workspace
from bisector.index.wheel_cache import CacheLayout
from bisector.machine import Accelerators, Gpu, Platform, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.model.observation import Observation
from bisector.repro import Stage
from bisector.runner.home import Home
from bisector.runner.launch import Finished, Launcher, install_hook
from bisector.runner.nodes import launch_here, launch_with
from bisector.runner.observing import has_passed, observe_not_ready, observe_stages
from bisector.runner.outputs import collect_outputs, joined, mark_unwritten, with_outputs
from bisector.runner.overlay import lay_out
from bisector.runner.rendezvous import Peers, Rendezvous, free_port
from bisector.runner.request import RunRequest
from bisector.runner.runtimes import Runtime
from bisector.runner.setup import SetupRunner, layer_of
from bisector.runner.stages import RunFolders, stage_job
from bisector.runner.traces import read_trace
from bisector.runner.warmup import NotReadyError, Warmup
from bisector.store.locks import try_lock


class LocalExecutor:
    slots: int | None = None
    is_cluster = False

    def __init__(
        self,
        runtime: Runtime,
        installer: Installer,
        workspace: Workspace,
        layout: CacheLayout,
        pruner: Pruner,
        note: Callable[[str], None],
        gpus: Accelerators | None = None,
        ran_a_kernel: set[tuple[str, Accelerators]] | None = None,
    ) -> None:
        """A scheduler gives the `gpus` that may be used, and keeps `ran_a_kernel` from one executor to the next."""
        self._given_gpus = gpus
        self._runtime = runtime
        self._installer = installer
        self._workspace = workspace
        self._layout = layout
        self._note = note
        self.launcher = Launcher(runtime, workspace, note)
        self._setup = SetupRunner(self.launcher, workspace, layout, pruner)
        self._ran_a_kernel = set() if ran_a_kernel is None else ran_a_kernel

    @classmethod
    def in_home(cls, home: Home) -> Self:
        return cls(home.open_runtime(), home.installer, home.workspace, home.layout, home.pruner, home.note)

    @property
    def runtime_name(self) -> str:
        return self._runtime.name

    @cached_property
    def accelerators(self) -> Accelerators:
        return self._given_gpus or detect_accelerators()

    def platform(self) -> Platform:
        return self._runtime.platform()

    def has_python(self, version: str) -> bool:
        return self._runtime.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._runtime.interpreter(version)

    def is_installed(self, lock: Lock) -> bool:
        return self._installer.place(lock).root.exists()

    def prepare(
        self, request: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        venvs = [self._installer.ensure(lock, cancel) for lock in request.locks]
        if unpacked:
            unpacked()
        for lock, venv in zip(request.locks, venvs, strict=True):
            try:
                install_hook(venv.site)
                self._warmup(lock).warm(lock, request.repro.name, cancel, may_check_later=request.is_plain)
                self._setup.ensure(request, lock, venv, cancel)
            except NotReadyError as error:
                if lock is not request.lock:
                    raise UnusableBuildError(f"a stage is pinned to {lock.main.version}, on which {error}") from None
                return observe_not_ready(lock.main.version, error)
        return None

    def execute(self, request: RunRequest, cancel: Cancel, peers: Peers | None = None) -> Observation:
        """With `peers`, this machine is one of several nodes. Each calls this, and the first one's answer counts."""
        version = request.lock.main.version
        nodes_here = 1 if peers else request.repro.nnodes
        with self._gpus(request, cancel, nodes_here) as gpus, self._folders(request) as folders:
            trouble = None
            try:
                self._check_gpus(request, gpus, cancel)
            except NotReadyError as error:
                trouble = observe_not_ready(version, error, on_gpus=True)
            if peers:
                trouble = next(filter(None, peers.gather("trouble", trouble, cancel)), None)
            if trouble:
                return trouble
            if peers and peers.shares_files:  # so that any rank can load what another has saved
                folders = folders.working_in(peers.gather("scratch", folders.scratch, cancel)[0])
            stages = self._run_stages(request, folders, gpus, peers, cancel)
            outputs = collect_outputs(self.launcher, request, stages, self._installer.place, folders, cancel)
            if peers:  # which also keeps a shared folder there until all have read it
                outputs = joined(peers.gather("outputs", outputs, cancel))
        try:
            if not self._warmup(request.lock).check_run(request.lock, request.repro.name, stages[0], cancel):
                return self.execute(request, cancel)
        except NotReadyError as error:
            return observe_not_ready(version, error)
        venv = self._installer.place(request.lock)
        layer, trace = layer_of(request, venv), read_trace(stages, venv.site) if request.terms.traced else None
        terms = {"host": socket.gethostname(), "setup": layer.result() if layer else None, "trace": trace}
        return with_outputs(observe_stages(request, version, stages), outputs).model_copy(update=terms)

    def describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        with self._gpus(request, cancel) as gpus:
            return self._warmup(request.lock).collect_env(gpus, cancel)

    def shell(self, request: RunRequest, cancel: Cancel) -> int:
        venv = self._installer.place(request.lock)
        with self._gpus(request, cancel) as gpus, self._folders(request) as folders:
            job = stage_job(request, Stage(command="sh"), venv, folders, gpus, Rendezvous(free_port()))
            return self.launcher.shell(job)

    def _run_stages(
        self, request: RunRequest, folders: RunFolders, gpus: Accelerators, peers: Peers | None, cancel: Cancel
    ) -> list[Finished]:
        stages: list[Finished] = []
        for index, stage in enumerate(request.repro.stages):
            lock = request.pinned.get(index, request.lock)
            job_for = partial(stage_job, request, stage, self._installer.place(lock), folders, gpus)
            if peers:
                stages.append(launch_with(self.launcher, peers, index, stage, job_for, cancel))
            else:
                stages.append(launch_here(self.launcher, self._workspace, stage, job_for, cancel))
            self._warmup(lock).learn(request.repro.name, stages[-1].modules, cancel)
            if not has_passed(stages[-1]):
                break
        return stages

    def _check_gpus(self, request: RunRequest, gpus: Accelerators, cancel: Cancel) -> None:
        for lock in request.locks if gpus.gpus else ():
            if lock.torch and (lock.key, gpus) not in self._ran_a_kernel:
                self._warmup(lock).check_gpus(gpus, request.repro.env, cancel)
                self._ran_a_kernel.add((lock.key, gpus))

    @contextmanager
    def _gpus(self, request: RunRequest, cancel: Cancel, nodes: int = 1) -> Iterator[Accelerators]:
        count = request.gpus * nodes
        with take_gpus(self.accelerators if count else Accelerators(), count, cancel, self._note) as gpus:
            yield gpus

    @contextmanager
    def _folders(self, request: RunRequest) -> Iterator[RunFolders]:
        with self._workspace.folder() as root:
            folders = RunFolders.make(root, request, self._installer.place(request.lock), self._layout.downloads)
            mark_unwritten(request.repro.compare, folders.scratch)
            if request.patch:
                lay_out(self._installer.place(request.lock).site, request.patch, folders.patched)
                self._warmup(request.lock).link_overlay(folders.patched, request.repro.name)
            yield folders

    def _warmup(self, lock: Lock) -> Warmup:
        return Warmup(self.launcher, self._workspace, self._layout, self._installer.place(lock), lock.modules[0])


_LOCKS = Path("/tmp")  # not TMPDIR, which differs between users


@contextmanager
def take_gpus(
    accelerators: Accelerators, count: int, cancel: Cancel, note: Callable[[str], None]
) -> Iterator[Accelerators]:
    """Locked against every other bisection on this machine. All or none, so that two takers never hold half each."""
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
