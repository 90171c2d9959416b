"""The threads that all the repros of one command share, and who works beside whom."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from bisector.model.cancel import Cancel

T = TypeVar("T")


@dataclass(eq=False)
class Task:
    cancel: Cancel
    crowded: bool = False


class Gate:
    """Some results count only when nothing else ran beside them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[Task] = []
        self._exclusive: list[Task] = []  # inside or waiting; nobody else may enter

    @contextmanager
    def enter(self, cancel: Cancel, *, alone: bool = False) -> Iterator[Task]:
        """Entering alone cancels background work, and waits for the rest."""
        task = Task(cancel)
        try:
            with self._changed:
                if alone:
                    self._exclusive.append(task)
                    for other in self._inside:
                        if other.cancel.background:
                            other.cancel.set()
                while (self._inside or self._exclusive[0] is not task) if alone else self._exclusive:
                    self._changed.wait(0.1)
                    cancel.check()
                self._inside.append(task)
                for each in self._inside:
                    each.crowded |= len(self._inside) > 1
            yield task
        finally:
            with self._changed:
                self._inside = [each for each in self._inside if each is not task]
                self._exclusive = [each for each in self._exclusive if each is not task]
                self._changed.notify_all()


class WorkerPool:
    def __init__(self, jobs: int = 1, *, may_use_spare_cores: bool = False) -> None:
        self.jobs = jobs
        self.may_use_spare_cores = may_use_spare_cores
        self.gate = Gate()
        self.stop = Cancel()  # ends all work, for good
        self._slots = threading.Semaphore(jobs)
        self._threads: list[threading.Thread] = []

    @contextmanager
    def slot(self, cancel: Cancel) -> Iterator[None]:
        while not self._slots.acquire(timeout=0.1):
            cancel.check()
        try:
            yield
        finally:
            self._slots.release()

    def start(self, work: Callable[[], T], cancel: Cancel) -> Future[T]:
        """On a thread of its own, which `cancel` and the pool's closing both end."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                with self.stop.waking(cancel.set):
                    future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)
        return future

    def close(self) -> None:
        self.stop.set()
        for thread in self._threads:
            thread.join(30)
