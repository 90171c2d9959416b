"""Stopping work that runs on other threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bisector.model.errors import CancelledError


class Cancel:
    """A flag that is raised once. Blocking work registers a way to be woken."""

    def __init__(self, *, background: bool = False) -> None:
        self.background = background  # nobody waits for this work yet
        self._raised = threading.Event()
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return self._raised.is_set()

    def set(self) -> None:
        with self._lock:
            self._raised.set()
            wakers, self._wakers = self._wakers, []
        for wake in wakers:
            wake()

    def check(self) -> None:
        if self:
            raise CancelledError

    def sleep(self, seconds: float) -> None:
        self._raised.wait(seconds)
        self.check()

    @contextmanager
    def after(self, seconds: float | None) -> Iterator[None]:
        """Raise the flag if the block lasts this long."""
        timer = threading.Timer(seconds or 0, self.set)
        timer.daemon = True
        if seconds is not None:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake` if the flag is raised during the block, or was before."""
        with self._lock:
            already = self._raised.is_set()
            self._wakers.append(wake)
        try:
            if already:
                wake()
            yield
        finally:
            with self._lock:
                if wake in self._wakers:
                    self._wakers.remove(wake)
