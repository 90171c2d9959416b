"""Run one repro on candidates, and store each observation as soon as it is made."""

import dataclasses
import datetime as dt
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack, nullcontext, suppress
from functools import partial

from bisector.envs.installer import WheelLostError
from bisector.model.build import Candidate
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import BuildGoneError, UnusableBuildError
from bisector.model.events import Listener, Step
from bisector.model.observation import Observation, Run, Terms, Trace
from bisector.runner.pool import WorkerPool
from bisector.runner.prefetch import Prefetcher, Readiness
from bisector.runner.request import Executor, RunRequest
from bisector.runner.run_requests import Requests
from bisector.runner.runtimes import SandboxLostError
from bisector.store import Database, Facts, Observations

_PAUSES_AFTER_LOSS = (1.0, 5.0)  # an engine that restarts needs a moment
_USUAL_INSTALL = 30.0  # seconds, until one has been timed


class ReproRunner:
    def __init__(
        self,
        requests: Requests,
        executor: Executor,
        pool: WorkerPool,
        database: Database,
        listener: Listener,
        cancel: Cancel,
        may_prefetch: Callable[[], bool],
    ) -> None:
        """`cancel` ends this repro's work, as when its budget runs out."""
        self.jobs = pool.jobs
        self._requests = requests
        self._executor = executor
        self._pool = pool
        self._store = Observations(database)
        self._descriptions = Facts(database, "collect_env")
        self._listener = listener
        self._cancel = cancel
        self._may_prefetch = may_prefetch
        self._install_times: list[float] = []
        self._prefetcher = Prefetcher(pool, executor, requests.make, self._install_times.append)
        self._describing: dict[Candidate, tuple[Future[str | None], Cancel]] = {}
        self._held = ExitStack()

    def close(self) -> None:
        self._prefetcher.keep_only([])
        for _, cancel in self._describing.values():
            cancel.set()
        self._held.close()

    def stored(self, candidate: Candidate) -> list[Run]:
        request = self._requests.known(candidate)
        found = self._store.reusable(self._requests.inputs.key(request)) if request else []
        return [Run(row_id, candidate, observation, stored=True) for row_id, observation in found]

    def trace(self, candidate: Candidate, terms: Terms, *, reuse: bool) -> Trace | None:
        terms = dataclasses.replace(terms, traced=True)
        if reuse and (request := self._requests.known(candidate)):
            key = self._requests.inputs.key(dataclasses.replace(request, terms=terms))
            if stored := self._store.reusable(key):
                return stored[-1][1].trace
        (run,) = self.run([candidate], (), terms)
        self._store.set_reusable(run.id, bool(run.observation.trace and run.observation.trace.imported))
        return run.observation.trace

    def set_reusable(self, run: Run, is_reusable: bool) -> None:
        self._store.set_reusable(run.id, is_reusable and self._is_repeatable(run.observation))

    def discard_stored(self) -> None:
        self._requests.inputs.discard_stored()

    def is_replaced(self, candidate: Candidate) -> bool:
        return self._requests.environments.forget_if_replaced(candidate.build)

    def with_same_dependencies(
        self, before: Candidate, after: Candidate
    ) -> tuple[tuple[Candidate, Candidate], list[str]]:
        return self._requests.environments.with_same_dependencies(before, after, self._cancel)

    def content_key(self, candidate: Candidate) -> str | None:
        if candidate.experiment or not candidate.build.date or candidate.build.package == "torch":
            return None  # torch's binaries differ every night, and the question would hold up its downloads
        with suppress(UnusableBuildError):
            return self._requests.environments.content_key(candidate, self._cancel)
        return None

    def install_cost(self, candidate: Candidate) -> float:
        # Not the mean: the first install also brings what all builds share.
        return 0.0 if self._is_installed(candidate) else statistics.median_low(self._install_times or [_USUAL_INSTALL])

    def focus(self, before: Candidate, after: Candidate, *, is_final: bool) -> None:
        with self._held:
            self._held = ExitStack()
            self._requests.environments.hold(self._requests.locks([before, after]), self._cancel, self._held)
        # The report will describe the later side. That can be done beside the next run, unless it needs the GPUs.
        if is_final and not after.experiment and after not in self._describing and self._may_prefetch():
            request, cancel = self._requests.known(after), Cancel(background=True)
            if request and not request.gpus:
                self._describing[after] = self._pool.start(partial(self._describe, request, cancel), cancel), cancel

    def describe(self, candidate: Candidate) -> str | None:
        """collect_env's account of the machine and the build. It is asked for once, and never costs an install."""
        while candidate in self._describing and not wait([self._describing[candidate][0]], 0.05).done:
            self._cancel.check()
        request = self._requests.known(candidate)
        return self._describe(request, self._cancel) if request else None

    def run(self, candidates: Sequence[Candidate], upcoming: Sequence[Candidate], terms: Terms) -> Iterator[Run]:
        self._cancel.check()
        ahead = [each for each in upcoming if each not in candidates and not self._is_installed(each)]
        ahead = ahead if not terms.alone and self._may_prefetch() else []
        self._prefetcher.keep_only([*candidates, *ahead])
        readiness = [self._prefetcher.readiness_of(candidate) for candidate in candidates]
        batch = Cancel()
        with self._cancel.waking(batch.set):
            work = [
                partial(self._run_one, candidate, readiness[at], readiness[:at], terms, batch)
                for at, candidate in enumerate(candidates)
            ]
            futures = [self._pool.start(each, batch) for each in work]
            self._prefetcher.start(ahead, readiness)
            try:
                ended = wait(futures, return_when=FIRST_EXCEPTION).done
            finally:
                batch.set()
            wait(futures)
        yield from sorted((future.result() for future in futures if not future.exception()), key=lambda each: each.id)
        for future in ended:
            future.result()

    def _run_one(
        self, candidate: Candidate, readiness: Readiness, earlier: Sequence[Readiness], terms: Terms, cancel: Cancel
    ) -> Run:
        with readiness.tracked(), nullcontext() if terms.side_by_side else self._pool.slot(cancel):
            for each in earlier if terms.side_by_side else ():  # one download at a time lets the first run start sooner
                each.fetched.wait()
            self._listener(Step(candidate.label, "preparing" if self._is_installed(candidate) else "installing"))
            try:
                self._prefetcher.finish(candidate, cancel)
                for pause in _PAUSES_AFTER_LOSS:
                    try:
                        return self._attempt(candidate, readiness, terms, cancel)
                    except SandboxLostError:
                        cancel.sleep(pause)
                return self._attempt(candidate, readiness, terms, cancel)
            finally:
                self._listener(Step(candidate.label, ""))

    def _attempt(self, candidate: Candidate, readiness: Readiness, terms: Terms, cancel: Cancel) -> Run:
        key = "never installed"
        with ExitStack() as leases:
            try:
                request, observation = self._prepare(candidate, readiness, terms, cancel, leases)
                key = self._requests.inputs.key(request)
                if observation is None:
                    self._listener(Step(candidate.label, "running"))
                    with self._pool.gate.enter(cancel, alone=terms.alone) as task:
                        observation = self._executor.execute(request, cancel)
                    observation.crowded, observation.side_by_side = task.crowded, terms.side_by_side
            except UnusableBuildError as error:
                observation = Observation(version=candidate.label, outcome="unusable", detail=str(error), lasting=False)
                observation.gone = isinstance(error, BuildGoneError)
        observation.time = dt.datetime.now(dt.UTC)
        self._requests.inputs.after_run(observation.other_modules)
        is_reusable = self._is_repeatable(observation) and not observation.is_in_doubt
        return Run(self._store.add(key, observation, reusable=is_reusable), candidate, observation)

    def _prepare(
        self, candidate: Candidate, readiness: Readiness, terms: Terms, cancel: Cancel, leases: ExitStack
    ) -> tuple[RunRequest, Observation | None]:
        def once() -> tuple[RunRequest, Observation | None]:
            request = dataclasses.replace(self._requests.make(candidate, cancel, leases), terms=terms)
            readiness.fetched.set()
            return request, self._executor.prepare(request, cancel, readiness.unpacked.set)

        started, is_new = time.monotonic(), not self._is_installed(candidate)
        try:
            with self._pool.gate.enter(cancel):
                with suppress(WheelLostError):
                    return once()
                return once()
        finally:
            readiness.unpacked.set()
            if is_new:
                self._install_times.append(time.monotonic() - started)

    def _describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        key = digest(request.lock.key, request.device, self._executor.accelerators.identity)
        if self._descriptions.get(key) is None and self._executor.is_installed(request.lock):
            with self._pool.gate.enter(cancel):
                self._descriptions.put(key, self._executor.describe(request, cancel) or "")
        return self._descriptions.get(key) or None

    def _is_installed(self, candidate: Candidate) -> bool:
        request = self._requests.known(candidate)
        return request is not None and self._executor.is_installed(request.lock)

    def _is_repeatable(self, observation: Observation) -> bool:
        """Rule 1: failed installs and metric samples are never reused."""
        return observation.lasting and self._requests.repro.metric is None and not observation.needs_solitude
