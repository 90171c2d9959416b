"""A sign of life in plain output, where a long install or run would otherwise look like a hang."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from bisector.model.events import Event, Listener, Note, Probed, Step
from bisector.model.units import format_duration
from bisector.report.listeners import progress
from bisector.report.terminal import is_terminal
from bisector.report.text import first_few, one_line

_SILENCE = 30.0  # seconds


@contextlib.contextmanager
def progress_with_heartbeat() -> Iterator[Listener]:
    """The live view of a terminal has a clock of its own."""
    with progress() as listener:
        if is_terminal(sys.stderr):
            yield listener
            return
        heartbeat, ended = Heartbeat(listener), threading.Event()

        def keep_beating() -> None:
            while not ended.wait(1):
                heartbeat.beat()

        (thread := threading.Thread(target=keep_beating, daemon=True)).start()
        try:
            yield heartbeat
        finally:
            ended.set()
            thread.join()


class Heartbeat:
    def __init__(self, listener: Listener, clock: Callable[[], float] = time.monotonic) -> None:
        self._listener = listener
        self._clock = clock
        self._lock = threading.Lock()
        self._steps: dict[str, tuple[str, float]] = {}
        self._started = self._last_line = clock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Note | Probed):
                self._last_line = self._clock()
            elif isinstance(event, Step) and event.doing:
                self._steps[event.label] = event.doing, self._clock()
            elif isinstance(event, Step):
                self._steps.pop(event.label, None)
        self._listener(event)

    def beat(self) -> None:
        with self._lock:
            now, steps = self._clock(), dict(self._steps)
        if now - self._last_line >= _SILENCE:
            lines = [f"{label}: still {doing} ({format_duration(now - at)})" for label, (doing, at) in steps.items()]
            self(Note("  " + (one_line(first_few(lines)) or f"still working ({format_duration(now - self._started)})")))
