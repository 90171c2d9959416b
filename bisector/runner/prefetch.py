"""Fetch and install the builds that a search may want next, without slowing the ones it wants now."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from bisector.model.build import Subject
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, CancelledError, UnusableBuildError
from bisector.runner.pool import WorkerPool
from bisector.runner.request import RunRequest


class Progress:
    """How far the work on one build has come. Both events are set in the end, whatever happens."""

    def __init__(self) -> None:
        self.fetched = threading.Event()
        self.installed = threading.Event()

    @contextmanager
    def tracked(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.fetched.set()
            self.installed.set()


@dataclass(frozen=True)
class _Task:
    cancel: Cancel
    progress: Progress
    done: Future[None]


class Prefetcher:
    def __init__(self, bench: WorkerPool, make_order: Callable[[Subject, Cancel, ExitStack], RunRequest]) -> None:
        self._bench = bench
        self._make_order = make_order
        self._tasks: dict[Subject, _Task] = {}

    def keep_only(self, subjects: Sequence[Subject]) -> None:
        """Give up the others. Their partial downloads stay, and resume if they are wanted after all."""
        for subject in [each for each in self._tasks if each not in subjects]:
            self._tasks.pop(subject).cancel.set()

    def progress_of(self, subject: Subject) -> Progress:
        """To be carried on by whoever needs the build now."""
        task = self._tasks.get(subject)
        return task.progress if task and not task.cancel else Progress()

    def start(self, subjects: Sequence[Subject], needed_now: Sequence[Progress]) -> None:
        """One download and one install at a time, in this order, after those of `needed_now`."""
        ahead = list(needed_now)
        for subject in subjects:
            if subject not in self._tasks or self._tasks[subject].cancel:
                self._tasks[subject] = self._launch(subject, list(ahead))
            ahead.append(self._tasks[subject].progress)

    def finish(self, subject: Subject, cancel: Cancel) -> None:
        """Wait for work on a build that is now needed, so that it is not done twice."""
        if task := self._tasks.get(subject):
            task.cancel.background = False
            while not wait([task.done], 0.05).done:
                cancel.check()

    def _launch(self, subject: Subject, ahead: list[Progress]) -> _Task:
        cancel, progress = Cancel(background=True), Progress()
        return _Task(cancel, progress, self._bench.start(lambda: self._work(subject, cancel, progress, ahead), cancel))

    def _work(self, subject: Subject, cancel: Cancel, progress: Progress, ahead: list[Progress]) -> None:
        # Whatever goes wrong here happens again, and is reported, if the build is really needed.
        quiet = suppress(CancelledError, BisectError, UnusableBuildError, OSError)
        with quiet, progress.tracked(), ExitStack() as leases:
            _wait_for([each.fetched for each in ahead], cancel)
            with self._bench.gate.enter(cancel):
                order = self._make_order(subject, cancel, leases)
            progress.fetched.set()
            _wait_for([each.installed for each in ahead], cancel)
            with self._bench.gate.enter(cancel):
                self._bench.site.prepare(order, cancel, progress.installed.set)


def _wait_for(events: list[threading.Event], cancel: Cancel) -> None:
    for event in events:
        while cancel.background and not event.wait(0.05):
            cancel.check()
