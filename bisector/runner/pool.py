"""What all the repros of one command share: the cache, the site, and the threads that work on them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from bisector.model.cancel import Cancel
from bisector.model.events import Listener
from bisector.model.settings import Settings
from bisector.runner.home import Home
from bisector.runner.local import LocalExecutor
from bisector.runner.request import Executor

T = TypeVar("T")


@dataclass(eq=False)
class Visit:
    cancel: Cancel
    crowded: bool = False


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[Visit] = []
        self._loners: list[Visit] = []  # inside or waiting; nobody else may enter

    @contextmanager
    def enter(self, cancel: Cancel, *, alone: bool = False) -> Iterator[Visit]:
        """Entering alone cancels background work, and waits for the rest."""
        visit = Visit(cancel)
        try:
            with self._changed:
                if alone:
                    self._loners.append(visit)
                    for other in self._inside:
                        if other.cancel.background:
                            other.cancel.set()
                while (self._inside or self._loners[0] is not visit) if alone else self._loners:
                    self._changed.wait(0.1)
                    cancel.check()
                self._inside.append(visit)
                for each in self._inside:
                    each.crowded |= len(self._inside) > 1
            yield visit
        finally:
            with self._changed:
                self._inside = [each for each in self._inside if each is not visit]
                self._loners = [each for each in self._loners if each is not visit]
                self._changed.notify_all()


@dataclass
class WorkerPool:
    depot: Home
    site: Executor
    jobs: int = 1
    prefetch: bool = True
    gate: Gate = field(default_factory=Gate)
    stop: Cancel = field(default_factory=Cancel)  # ends all work, for good
    _threads: list[threading.Thread] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.slots = threading.Semaphore(self.jobs)

    def start(self, work: Callable[[], T], cancel: Cancel) -> Future[T]:
        """On a thread of its own, which `cancel` and the bench's closing both end."""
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


@contextmanager
def open_bench(
    settings: Settings, listener: Listener, *, jobs: int | None = None, ray: str | None = None, prefetch: bool = True
) -> Iterator[WorkerPool]:
    """When the block ends, however it ends, no process or container of ours is left."""
    with ExitStack() as stack:
        depot = stack.enter_context(Home(settings, listener))
        site: Executor
        if ray:
            from bisector.runner.cluster import Cluster

            site = stack.enter_context(Cluster(ray, depot))
        else:
            site = LocalExecutor(depot)
        bench = WorkerPool(depot, site, jobs or site.slots or 1, prefetch)
        stack.callback(bench.close)
        yield bench
