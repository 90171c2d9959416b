"""What all the repros of one command share."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bisector.model.errors import MachineError, UsageError
from bisector.model.events import Listener, Notes
from bisector.model.settings import Settings
from bisector.projects import Project
from bisector.projects.package import Package
from bisector.projects.torch import Torch
from bisector.repro import Repro
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.pool import WorkerPool
from bisector.runner.request import Executor


@dataclass(frozen=True)
class Resources:
    home: Home
    executor: Executor
    pool: WorkerPool
    torch: Torch
    _packages: dict[str, Package] = field(default_factory=dict)

    def project(self, name: str) -> Project:
        """One for each name, so that each index page is read once."""
        if name == self.torch.name:
            return self.torch
        home = self.home
        return self._packages.setdefault(name, Package(name, self.torch, home.settings, home.http, home.wheels))


@contextmanager
def open_resources(
    settings: Settings, listener: Listener, *, jobs: int | None = None, ray: str | None = None
) -> Iterator[Resources]:
    """When the block ends, however it ends, no process or container of ours is left."""
    if ray and settings.slurm:
        raise UsageError("Runs can go to Ray or to Slurm, but not to both. Leave out --ray or --slurm.")
    with ExitStack() as stack:
        home = stack.enter_context(Home(settings, listener))
        executor: Executor
        if ray:
            from bisector.runner.cluster import RayExecutor

            executor = stack.enter_context(closing(RayExecutor(ray, settings, home.note)))
        elif settings.slurm:
            from bisector.runner.slurm.executor import SlurmExecutor

            executor = SlurmExecutor(settings.slurm, home)
        else:
            executor = LocalExecutor.in_home(home)
        pool = WorkerPool(jobs or executor.slots or 1, may_use_spare_cores=not (jobs or executor.is_cluster))
        stack.callback(pool.close)
        yield Resources(home, executor, pool, Torch(settings, home.http, home.wheels, home.note))


def check_nodes(repro: Repro, executor: Executor, notes: Notes) -> None:
    """Ranks on several machines talk over the network, whatever the repro says."""
    if repro.nnodes == 1:
        return
    if not executor.is_cluster:
        notes.add(f"All {repro.nnodes} nodes run on this machine. For a machine each, use --slurm or --ray.")
    elif repro.untrusted and not repro.network:
        raise UsageError(
            f"{repro.path} has `untrusted: true`, and on several machines it would have their "
            "network. Run it on one machine, or read the script and set `network: true`."
        )
    elif not repro.network:
        notes.add("Ranks on several machines need the network, so `network: false` is not enforced.")


def check_confinement(repro: Repro, runtime: str, asked_for: str, notes: Notes) -> None:
    """Refuse a repro that the local runtime must not or cannot run, and say what it will not enforce."""
    if runtime != "local":
        return
    if repro.untrusted and asked_for != "local":
        raise MachineError(
            f"{repro.path} has `untrusted: true`, so it runs only in a container, and no "
            "Docker engine answers. Start one, or read the script and pass --runtime local."
        )
    if moved := [mount for mount in repro.mounts if Path(mount.target).resolve() != mount.source.resolve()]:
        raise UsageError(
            f"{repro.path}: the local runtime cannot show {moved[0].source} at {moved[0].target}. Write the mount "
            "as its path alone, or use --runtime docker."
        )
    limits = {
        "network: false": repro.offline or (repro.untrusted and not repro.network),
        "shm_size": repro.shm_size != Repro.shm_size,
        "memory": repro.memory is not None,
        "read-only mounts": bool(repro.mounts),
    }
    if unenforced := [name for name, is_set in limits.items() if is_set]:
        notes.add(f"The local runtime cannot enforce: {', '.join(unenforced)}.")
