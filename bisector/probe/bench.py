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
from bisector.probe.gate import Gate
from bisector.probe.here import Here
from bisector.probe.order import Site
from bisector.sandbox.depot import Depot

T = TypeVar("T")


@dataclass
class Bench:
    depot: Depot
    site: Site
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
) -> Iterator[Bench]:
    """When the block ends, however it ends, no process or container of ours is left."""
    with ExitStack() as stack:
        depot = stack.enter_context(Depot(settings, listener))
        site: Site
        if ray:
            from bisector.probe.cluster import Cluster

            site = stack.enter_context(Cluster(ray, depot))
        else:
            site = Here(depot)
        bench = Bench(depot, site, jobs or site.slots or 1, prefetch)
        stack.callback(bench.close)
        yield bench
