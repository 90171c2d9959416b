"""The executor that is a Slurm cluster. Builds are installed here, on the shared file system, and run on the nodes."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import cast

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError
from bisector.model.observation import Observation, hosts_of
from bisector.model.slurm import SlurmOptions
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.request import RunRequest
from bisector.runner.runtimes import SandboxLostError
from bisector.runner.slurm.commands import Needs, Slurm
from bisector.runner.slurm.job import run_job
from bisector.runner.slurm.task import Answer, Work

_JOBS = 4  # each round waits in the queue, so there should be few
_SPARE_TIME = 600.0  # of a job, for all but the repro: starting, checking the GPUs, compiling
_PATIENCE_FOR_A_HOST = 600.0  # another user may hold it for days
_MOST_REFUSALS = 3


class _HostsUnavailableError(Exception):
    """The nodes that were asked for by name are down, or taken."""


class SlurmExecutor:
    slots: int | None
    is_cluster = True

    def __init__(self, options: SlurmOptions, home: Home) -> None:
        self._slurm = Slurm(options, os.environ)
        self._partition = self._slurm.partition()
        self._local = LocalExecutor.in_home(home)
        self._workspace = home.workspace
        self._note = cache(home.note)  # each once
        self._refusals: dict[Path, dict[str, str]] = defaultdict(dict)  # by repro and host
        self._measuring: dict[Path, str] = {}
        self.runtime_name = self._local.runtime_name
        self._settings = dataclasses.replace(home.settings, runtime=self.runtime_name)
        if allocation := self._slurm.allocation:
            self.slots = self._slurm.allocated_nodes
            self._note(f"Runs are steps of the Slurm job {allocation}.")
        else:
            self.slots = _JOBS
            self._note(f"Runs are Slurm jobs in the partition {self._partition.name}.")
        self.accelerators = self._survey() if self._partition.gpus else Accelerators()

    def platform(self) -> Platform:
        return self._local.platform()

    def has_python(self, version: str) -> bool:
        return self._local.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._local.interpreter(version)

    def is_installed(self, lock: Lock) -> bool:
        return self._local.is_installed(lock)

    def prepare(
        self, request: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        return self._local.prepare(request, cancel, unpacked)

    def execute(self, request: RunRequest, cancel: Cancel) -> Observation:
        repro, terms = request.repro, request.terms
        # Alike nodes still differ in speed, so a metric stays where it was first measured.
        host = self._measuring.get(repro.path, terms.host) if repro.metric else terms.host
        needs = Needs(
            nodes=repro.nnodes,
            cpus=max(stage.nproc for stage in repro.stages),
            gpus=request.gpus,
            seconds=len(repro.stages) * (terms.time_limit or repro.timeout) + _SPARE_TIME,
            hosts=hosts_of(host),
        )
        answers = self._perform(Work("execute", self._settings), request, needs, cancel)
        self._measuring[repro.path] = host = ",".join(answer.host for answer in answers)
        return cast(Observation, answers[0].value).model_copy(update={"host": host})

    def describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        (answer,) = self._perform(Work("describe", self._settings), request, Needs(gpus=request.gpus), cancel)
        return cast(str | None, answer.value)

    def _survey(self) -> Accelerators:
        """A login node has no GPUs, so a job looks at one. Slurm says how many a node has."""
        needs = Needs(gpus=None if self._slurm.allocation else 1)
        (answer,) = self._submit(Work("survey", self._settings), needs, Cancel())
        if answer.error:
            raise answer.error
        found: Accelerators = answer.value
        count = len(found.gpus) if self._slurm.allocation else self._partition.gpus
        return dataclasses.replace(found, gpus=found.gpus[:1] * count)

    def _perform(self, work: Work, request: RunRequest, needs: Needs, cancel: Cancel) -> list[Answer]:
        """On other nodes if one refuses, or if those that are asked for cannot be had."""
        sent = dataclasses.replace(request, secrets={})
        work = dataclasses.replace(work, request=sent, gpu_model=self.accelerators.identity)
        refusals = self._refusals[request.repro.path]
        faulty = {host for each in request.terms.faulty_hosts for host in hosts_of(each)}
        while len(refusals) < _MOST_REFUSALS:
            needs = dataclasses.replace(needs, excluded=frozenset({*faulty, *refusals}))
            try:
                answers = self._submit(work, needs, cancel)
            except _HostsUnavailableError:
                needs = dataclasses.replace(needs, hosts=())
                continue
            except SandboxLostError as error:
                self._note(f"A probe counts for nothing: {str(error).rpartition('. ')[0]}.")
                raise
            except MachineError:
                if refusals:  # they were all that Slurm had
                    break
                raise
            for text in (text for answer in answers for text in answer.notes):
                self._note(text)
            if not any(answer.error for answer in answers):
                return answers
            for host, trouble in ((answer.host, answer.error) for answer in answers if answer.error):
                if isinstance(trouble, SandboxLostError) or not isinstance(trouble, MachineError):
                    raise trouble
                refusals[host] = str(trouble)
                self._note(f"Left out {host} for {request.repro.name}: {trouble}")
        reasons = dict.fromkeys(refusals.values())
        raise MachineError(
            f"The Slurm nodes that were tried cannot run this ({', '.join(refusals)}). {' '.join(reasons)}"
        )

    def _submit(self, work: Work, needs: Needs, cancel: Cancel) -> list[Answer]:
        is_measured = bool(work.request and work.request.repro.metric)

        def check_hosts() -> None:
            fit = len(needs.hosts) == needs.nodes and needs.excluded.isdisjoint(needs.hosts)
            with suppress(UnreachableError):  # a busy controller drops questions, and srun itself tries again
                if needs.hosts and not (fit and self._slurm.can_use(needs.hosts, self._partition)):
                    raise _HostsUnavailableError

        def waiting(seconds: float, reason: str) -> None:
            check_hosts()
            if needs.hosts and seconds > _PATIENCE_FOR_A_HOST and not is_measured:
                raise _HostsUnavailableError
            if reason not in ("", "None"):
                self._note(f"Waiting in Slurm's queue ({reason}). That time does not count against a timeout.")

        check_hosts()
        with self._workspace.folder() as folder:
            return run_job(self._slurm, self._partition, needs, work, folder, waiting, cancel)
