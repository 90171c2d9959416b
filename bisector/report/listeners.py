"""Show progress events on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from bisector.model.events import Event, Listener, Note, Probed, Step, Transfer, Window
from bisector.model.units import format_duration, format_size
from bisector.report.document import VERDICT_WORDS
from bisector.report.terminal import is_terminal
from bisector.report.text import clean, clip, counted, one_line

_SECONDS_BETWEEN_DOWNLOAD_LINES = 60


@contextlib.contextmanager
def progress(*, plain: bool = False) -> Iterator[Listener]:
    """A listener for any thread: a live view in a terminal, plain lines elsewhere."""
    if is_terminal(sys.stderr) and not plain:
        from bisector.report.live import live_view

        with live_view() as listener:
            yield listener
    else:
        yield PlainLines()


def describe_window(window: Window) -> str:
    if not 0 <= window.low <= window.high < len(window.labels):
        return ""
    left = f", about {counted(window.steps_left, 'step')} left" if window.steps_left else ""
    return one_line(f"Between {window.labels[window.low]} and {window.labels[window.high]}{left}")


def describe_probe(probe: Probed) -> tuple[str, str, str]:
    """The line for a finished run, split round its verdict."""
    detail = f"  {clip(one_line(probe.detail), 160)}" if probe.detail else ""
    verdict = VERDICT_WORDS[probe.verdict] if probe.is_judged else "measured"
    return f"  {one_line(probe.label)}: ", verdict, f" in {format_duration(probe.seconds)}{detail}"


def describe_amount(transfer: Transfer) -> str:
    return format_size(transfer.done) + (f" of {format_size(transfer.total)}" if transfer.total else "")


class PlainLines:
    """Lines for a log or cron's mail: nothing about background work, and nothing said twice."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._download_shown_at: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            if text := self._line(event):
                # A reader that has gone away must not stop the search.
                with contextlib.suppress(OSError):
                    print(text, file=sys.stderr, flush=True)

    def _line(self, event: Event) -> str:
        match event:
            case Note():
                return clean(event.text)
            case Window():
                return self._once(describe_window(event), str(event.labels[event.low : event.high + 1]))
            case Probed():
                return "".join(describe_probe(event))
            case Step(doing="installing"):
                return self._once("  " + one_line(f"{event.label}: {event.doing}"))
            case Transfer():
                return self._download(event)
        return ""

    def _once(self, text: str, about: str = "") -> str:
        if (about or text) in self._said:
            return ""
        self._said.add(about or text)
        return text

    def _download(self, transfer: Transfer) -> str:
        if transfer.finished:
            self._download_shown_at.pop(transfer.filename, None)
        if transfer.finished or transfer.background:
            return ""
        now, shown_at = self._clock(), self._download_shown_at.get(transfer.filename)
        if shown_at is not None and now - shown_at < _SECONDS_BETWEEN_DOWNLOAD_LINES:
            return ""
        self._download_shown_at[transfer.filename] = now
        amount = format_size(transfer.total) if shown_at is None and transfer.total else describe_amount(transfer)
        known = transfer.total or shown_at is not None
        return f"  downloading {one_line(transfer.filename)}" + (f" ({amount})" if known else "")
