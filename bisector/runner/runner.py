"""Run one repro on subjects, and store each observation as soon as it is made."""

import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from bisector.envs.environments import WheelLostError
from bisector.model.build import Subject
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import BuildGoneError, UnusableBuildError
from bisector.model.events import Step
from bisector.model.observation import Observation
from bisector.repro import Repro
from bisector.runner.pool import WorkerPool
from bisector.runner.prefetch import Prefetcher, Progress
from bisector.runner.request import RunRequest
from bisector.runner.requests import Orders
from bisector.runner.runtimes import SandboxLostError
from bisector.store import Facts, Observations

_PAUSES_AFTER_LOSS = (1.0, 5.0)  # an engine that restarts needs a moment
_USUAL_INSTALL = 30.0  # seconds, until one has been timed


@dataclass(frozen=True)
class Trial:
    id: int  # grows with time
    subject: Subject
    observation: Observation
    cached: bool  # made by an earlier command


def is_in_doubt(observation: Observation) -> bool:
    """A suspected fault or a failed import: a later command reuses it only if it turned out to be a verdict."""
    return observation.suspicion is not None or (observation.outcome == "unusable" and bool(observation.failures))


def needs_solitude(observation: Observation) -> bool:
    """A timeout or a lack of memory may be the doing of our other work."""
    starved = observation.suspicion is not None and observation.suspicion.id in ("oom", "gpu_oom")
    return observation.crowded and (starved or any(failure.kind == "hang" for failure in observation.failures))


class Prober:
    def __init__(self, bench: WorkerPool, repro: Repro, orders: Orders, cancel: Cancel) -> None:
        """`cancel` ends this repro's work, as when its budget runs out."""
        self.orders = orders
        self.cancel = cancel
        self.jobs = bench.jobs
        self.describer = Describer(bench, orders)
        self._bench = bench
        self._repro = repro
        self._store = Observations(bench.depot.database)
        self._prefetcher = Prefetcher(bench, orders.make)
        self._held = ExitStack()
        self._install_times: list[float] = []

    def close(self) -> None:
        self._prefetcher.keep_only([])
        self.describer.close()
        self._held.close()

    def stored(self, subject: Subject) -> list[Trial]:
        order = self.orders.known(subject)
        found = self._store.reusable(self.orders.key(order)) if order else []
        return [Trial(row_id, subject, observation, cached=True) for row_id, observation in found]

    def allow_reuse(self, trial: Trial) -> None:
        if self._is_repeatable(trial.observation):
            self._store.allow_reuse(trial.id)

    def is_installed(self, subject: Subject) -> bool:
        order = self.orders.known(subject)
        return order is not None and self._bench.site.is_installed(order.recipe)

    def install_costs(self, subjects: Sequence[Subject]) -> dict[int, float]:
        """Seconds on top of a run, by position, for those that are not installed."""
        usual = statistics.fmean(self._install_times or [_USUAL_INSTALL])
        return {at: usual for at, subject in enumerate(subjects) if not self.is_installed(subject)}

    def hold(self, subjects: Sequence[Subject]) -> None:
        """Keep these from being pruned, in place of those held before."""
        with self._held:
            self._held = ExitStack()
            for order in filter(None, map(self.orders.known, subjects)):
                for wheel in (wheel for recipe in order.recipes for wheel in recipe.wheels):
                    self._held.enter_context(self._bench.depot.layout.lease(wheel.sha256, self.cancel))

    def run(self, subjects: Sequence[Subject], likely_next: Sequence[Subject] = (), *, alone: bool) -> Iterator[Trial]:
        """Each subject once, as many at a time as the bench has jobs. What finished is given even if the rest fails."""
        self.cancel.check()
        ahead = [each for each in likely_next if each not in subjects and not self.is_installed(each)]
        ahead = ahead if self._bench.prefetch and not alone and self._bench.depot.pruner.has_room_to_spare() else []
        self._prefetcher.keep_only([*subjects, *ahead])
        progress = [self._prefetcher.progress_of(subject) for subject in subjects]
        batch = Cancel()
        with self.cancel.waking(batch.set):
            work = [partial(self._probe, *each, batch, alone) for each in zip(subjects, progress, strict=True)]
            futures = [self._bench.start(each, batch) for each in work]
            self._prefetcher.start(ahead, progress)
            try:
                ended = wait(futures, return_when=FIRST_EXCEPTION).done
            finally:
                batch.set()
            wait(futures)
        yield from sorted((future.result() for future in futures if not future.exception()), key=lambda each: each.id)
        for future in ended:
            future.result()

    def _probe(self, subject: Subject, progress: Progress, cancel: Cancel, alone: bool) -> Trial:
        with progress.tracked(), self._slot(cancel), self._announced(subject):
            self._prefetcher.finish(subject, cancel)
            for pause in _PAUSES_AFTER_LOSS:
                try:
                    return self._attempt(subject, progress, cancel, alone)
                except SandboxLostError:
                    cancel.sleep(pause)
            return self._attempt(subject, progress, cancel, alone)

    def _attempt(self, subject: Subject, progress: Progress, cancel: Cancel, alone: bool) -> Trial:
        key = "never installed"
        with ExitStack() as leases:
            try:
                order, observation = self._prepare(subject, progress, cancel, leases)
                key = self.orders.key(order)
                if observation is None:
                    self._bench.depot.listener(Step(subject.label, "running"))
                    with self._bench.gate.enter(cancel, alone=alone) as visit:
                        observation = self._bench.site.execute(order, cancel)
                    observation.crowded = visit.crowded
            except UnusableBuildError as error:
                observation = Observation(version=subject.label, outcome="unusable", detail=str(error), lasting=False)
                observation.gone = isinstance(error, BuildGoneError)
        reusable = self._is_repeatable(observation) and not is_in_doubt(observation)
        return Trial(self._store.add(key, observation, reusable=reusable), subject, observation, cached=False)

    def _prepare(
        self, subject: Subject, progress: Progress, cancel: Cancel, leases: ExitStack
    ) -> tuple[RunRequest, Observation | None]:
        def once() -> tuple[RunRequest, Observation | None]:
            order = self.orders.make(subject, cancel, leases)
            progress.fetched.set()
            return order, self._bench.site.prepare(order, cancel, progress.installed.set)

        started, is_new = time.monotonic(), not self.is_installed(subject)
        try:
            with self._bench.gate.enter(cancel):
                with suppress(WheelLostError):
                    return once()
                return once()
        finally:
            progress.installed.set()
            if is_new:
                self._install_times.append(time.monotonic() - started)

    def _is_repeatable(self, observation: Observation) -> bool:
        return observation.lasting and self._repro.metric is None and not needs_solitude(observation)

    @contextmanager
    def _slot(self, cancel: Cancel) -> Iterator[None]:
        while not self._bench.slots.acquire(timeout=0.1):
            cancel.check()
        try:
            yield
        finally:
            self._bench.slots.release()

    @contextmanager
    def _announced(self, subject: Subject) -> Iterator[None]:
        self._bench.depot.listener(Step(subject.label, "preparing" if self.is_installed(subject) else "installing"))
        try:
            yield
        finally:
            self._bench.depot.listener(Step(subject.label, ""))


class Describer:
    def __init__(self, bench: WorkerPool, orders: Orders) -> None:
        self._bench = bench
        self._orders = orders
        self._known = Facts(bench.depot.database, "collect_env")
        self._early: dict[Subject, tuple[Future[str | None], Cancel]] = {}

    def close(self) -> None:
        for _, cancel in self._early.values():
            cancel.set()

    def start(self, subject: Subject) -> None:
        """Beside the next run, unless that would have to wait for the GPUs."""
        if not self._bench.prefetch or subject.overlay or subject in self._early:
            return
        order = self._orders.known(subject)
        if order and not order.gpus:
            cancel = Cancel(background=True)
            self._early[subject] = self._bench.start(lambda: self._ask(order, cancel), cancel), cancel

    def describe(self, subject: Subject, cancel: Cancel) -> str | None:
        while subject in self._early and not wait([self._early[subject][0]], 0.05).done:
            cancel.check()
        order = self._orders.known(subject)
        return self._ask(order, cancel) if order else None

    def _ask(self, order: RunRequest, cancel: Cancel) -> str | None:
        site = self._bench.site
        key = digest(order.recipe.key, order.device, site.accelerators.identity)
        if self._known.get(key) is None and site.is_installed(order.recipe):
            with self._bench.gate.enter(cancel):
                self._known.put(key, site.describe(order, cancel) or "")
        return self._known.get(key) or None
