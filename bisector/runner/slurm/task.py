"""The program that srun starts on each node. It runs what the command has installed, and fetches nothing."""

import dataclasses
import os
import signal
import socket
import tempfile
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bisector.machine import Accelerators, detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.errors import CancelledError, MachineError
from bisector.model.events import Event, Listener, Note
from bisector.model.settings import Settings
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.rendezvous import Peers, post, posted
from bisector.runner.request import RunRequest

STARTED, ANSWER = "started", "answer"
# Slurm sends both before it ends a job, and the second also after suspending one, which spoils the run's times.
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGCONT)


@dataclass(frozen=True)
class Work:
    step: Literal["survey", "execute", "describe"]
    settings: Settings
    request: RunRequest | None = None  # without its secrets, which are never written to a file
    gpu_model: str = ""


@dataclass(frozen=True)
class Answer:
    host: str
    value: Any = None
    error: Exception | None = None
    notes: tuple[str, ...] = ()


def perform(work: Work, peers: Peers, listener: Listener, cancel: Cancel) -> object:
    """Raises MachineError unless a run here is what the request's key says."""
    if work.request is None:
        return detect_accelerators()
    request = dataclasses.replace(work.request, secrets={name: os.environ[name] for name in work.request.repro.secrets})
    if missing := [mount.source for mount in request.repro.mounts if not mount.source.exists()]:
        raise MachineError(f"{missing[0]}, which the repro mounts, does not exist there.")
    gpus = detect_accelerators() if request.gpus else Accelerators()
    if request.gpus and (len(gpus.gpus) < request.gpus or gpus.identity != work.gpu_model):
        raise MachineError(
            gpus.trouble
            or f"Slurm gave the run {len(gpus.gpus)} x {gpus.identity}, and not {request.gpus} x {work.gpu_model}. "
            "Keep to one kind of node with --slurm-partition or --slurm-option=--constraint=NAME."
        )
    # SQLite must not be shared between machines, so the node gets an empty database.
    with (
        tempfile.TemporaryDirectory(prefix="bisect-state-") as state,
        Home(dataclasses.replace(work.settings, state_dir=Path(state)), listener) as home,
    ):
        runtime = home.open_runtime(sweep=False)  # what other machines have left is not ours to judge
        executor = LocalExecutor(runtime, home.installer, home.workspace, home.layout, home.pruner, home.note, gpus)
        for python in (lock.interpreter for lock in request.locks):
            if not runtime.has_python(python.version) or runtime.interpreter(python.version) != python:
                raise MachineError(
                    f"Its Python {python.version} or its system is not that of the machine which installed the build "
                    f"({python.path}). Use a container, or run bisect itself on a node, with sbatch."
                )
        if work.step == "describe":
            return executor.describe(request, cancel)
        return executor.execute(request, cancel, peers if peers.count > 1 else None)


def main(folder: Path) -> int:
    cancel = Cancel()
    events: list[Event] = []
    for number in _ENDING_SIGNALS:
        signal.signal(number, _interrupt)
    threading.Thread(target=_end_with_the_command, args=[cancel], daemon=True).start()
    node, count, host = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"]), os.environ["SLURMD_NODENAME"]
    post(folder, f"{STARTED}.{node}", host)
    peers = Peers(folder, node, count, host, socket.gethostname(), shares_files=True)
    try:
        answer = Answer(host, perform(posted(folder, "work")[0], peers, events.append, cancel))
    except (CancelledError, KeyboardInterrupt):
        return 1
    except Exception as error:
        error.add_note(f"On {host}:\n{traceback.format_exc()}")
        answer = Answer(host, error=MachineError.from_os_error(error) if isinstance(error, OSError) else error)
    notes = tuple(event.text for event in events if isinstance(event, Note))
    post(folder, f"{ANSWER}.{node}", dataclasses.replace(answer, notes=notes))
    return 1 if answer.error else 0


def _end_with_the_command(cancel: Cancel) -> None:
    os.read(0, 1)
    cancel.set()


def _interrupt(*_: object) -> None:
    """Only once, so that the clearing up is not interrupted too."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
