"""Fetch and install the builds that a search may want next, without slowing the ones it wants now."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from bisector.model.build import Candidate
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, CancelledError, UnusableBuildError
from bisector.runner.pool import WorkerPool
from bisector.runner.request import Executor, RunRequest


class Readiness:
    """How far the work on one build has come. Both events are set in the end, whatever happens."""

    def __init__(self) -> None:
        self.fetched = threading.Event()
        self.unpacked = threading.Event()

    @contextmanager
    def tracked(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.fetched.set()
            self.unpacked.set()


@dataclass(frozen=True)
class _Prefetch:
    cancel: Cancel
    readiness: Readiness
    done: Future[None]


class Prefetcher:
    def __init__(
        self,
        pool: WorkerPool,
        executor: Executor,
        make_request: Callable[[Candidate, Cancel, ExitStack], RunRequest],
        took: Callable[[float], None],
    ) -> None:
        """`took` is told the seconds of each download and unpacking, less the waits for other builds."""
        self._took = took
        self._pool = pool
        self._executor = executor
        self._make_request = make_request
        self._tasks: dict[Candidate, _Prefetch] = {}

    def keep_only(self, candidates: Sequence[Candidate]) -> None:
        """Give up the others. Their partial downloads stay, and resume if they are wanted after all."""
        for candidate in [each for each in self._tasks if each not in candidates]:
            self._tasks.pop(candidate).cancel.set()

    def readiness_of(self, candidate: Candidate) -> Readiness:
        """To be carried on by whoever needs the build now."""
        task = self._tasks.get(candidate)
        return task.readiness if task and not task.cancel else Readiness()

    def start(self, candidates: Sequence[Candidate], needed_now: Sequence[Readiness]) -> None:
        """One download and one install at a time, in this order, after those of `needed_now`."""
        ahead = list(needed_now)
        for candidate in candidates:
            if candidate not in self._tasks or self._tasks[candidate].cancel:
                self._tasks[candidate] = self._launch(candidate, list(ahead))
            ahead.append(self._tasks[candidate].readiness)

    def finish(self, candidate: Candidate, cancel: Cancel) -> None:
        """Wait for work on a build that is now needed, so that it is not done twice."""
        if task := self._tasks.get(candidate):
            task.cancel.background = False
            while not wait([task.done], 0.05).done:
                cancel.check()

    def _launch(self, candidate: Candidate, ahead: list[Readiness]) -> _Prefetch:
        cancel, readiness = Cancel(background=True), Readiness()
        return _Prefetch(
            cancel, readiness, self._pool.start(lambda: self._work(candidate, cancel, readiness, ahead), cancel)
        )

    def _work(self, candidate: Candidate, cancel: Cancel, readiness: Readiness, ahead: list[Readiness]) -> None:
        # Whatever goes wrong here happens again, and is reported, if the build is really needed.
        quiet = suppress(CancelledError, BisectError, UnusableBuildError, OSError)
        with quiet, readiness.tracked(), ExitStack() as leases:
            _wait_for([each.fetched for each in ahead], cancel)
            with self._pool.gate.enter(cancel):
                started = time.monotonic()
                request = self._make_request(candidate, cancel, leases)
                fetching = time.monotonic() - started
            readiness.fetched.set()
            _wait_for([each.unpacked for each in ahead], cancel)

            def unpacked() -> None:
                self._took(fetching + time.monotonic() - started)
                readiness.unpacked.set()

            with self._pool.gate.enter(cancel):
                started = time.monotonic()
                self._executor.prepare(request, cancel, unpacked)


def _wait_for(events: list[threading.Event], cancel: Cancel) -> None:
    for event in events:
        while cancel.background and not event.wait(0.05):
            cancel.check()
