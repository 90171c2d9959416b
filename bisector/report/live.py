"""The live view: finished work scrolls up, and the state of the search stays at the bottom."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from bisector.model.events import Event, Listener, Note, Probed, Step, Transfer, Window
from bisector.model.observation import Verdict
from bisector.model.units import format_duration
from bisector.report.listeners import describe_amount, describe_probe, describe_window
from bisector.report.terminal import VERDICT_COLOURS
from bisector.report.text import clean, one_line, wrap, wrap_prose

# Weightiest first: a cell that stands for several builds shows the first of these that any of them has.
_MARKS: dict[Verdict, str] = {"fail": "x", "other_failure": "!", "pass": "o", "unusable": "?"}
_LEGEND = "o pass  x fail  ! other failure  ? unusable  > at work"


@contextlib.contextmanager
def live_view() -> Iterator[Listener]:
    console = Console(stderr=True, highlight=False)
    view = LiveView(console)
    # Standard output is left alone: it may be a pipe that expects one JSON document.
    with Live(console=console, get_renderable=view.draw, transient=True, refresh_per_second=4, redirect_stdout=False):
        yield view


class LiveView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._window: Window | None = None
        self._verdicts: dict[str, set[Verdict]] = {}
        self._steps: dict[str, tuple[Step, float]] = {}
        self._transfers: dict[str, Transfer] = {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            lasting = self._apply(event)
        # Printing redraws the view, which takes the lock.
        if lasting:
            self._console.print(lasting, soft_wrap=True)

    def draw(self) -> RenderableType:
        with self._lock:
            search = self._search(self._window) if self._window and describe_window(self._window) else ()
            return Group(*search, *map(_step, self._steps.values()), *map(_transfer, self._transfers.values()))

    def _apply(self, event: Event) -> Text | None:
        match event:
            case Note():
                return Text(wrap_prose(clean(event.text), self._console.width))
            case Probed():
                return self._probed(event)
            case Window():
                self._window = event
            case Step(doing=""):
                self._steps.pop(event.label, None)
            case Step():
                self._steps[event.label] = event, time.monotonic()
            case Transfer(finished=True):
                self._transfers.pop(event.filename, None)
            case Transfer():
                self._transfers[event.filename] = event
        return None

    def _probed(self, probe: Probed) -> Text:
        label, verdict, rest = describe_probe(probe)
        if probe.is_judged:
            self._verdicts.setdefault(probe.label, set()).add(probe.verdict)
        text = Text(wrap(label + verdict + rest, self._console.width, "    "))
        if text.plain.startswith(label + verdict):
            text.stylize(VERDICT_COLOURS[probe.verdict] if probe.is_judged else "", len(label), len(label + verdict))
            text.stylize("dim", len(label + verdict))
        return text

    def _search(self, window: Window) -> tuple[Text, ...]:
        count = len(window.labels)
        cells = min(count, max(self._console.width - 2, 1))
        strip = [self._cell(window, range(i * count // cells, (i + 1) * count // cells)) for i in range(cells)]
        return Text(), Text(describe_window(window), "bold"), Text.assemble("[", *strip, "]"), Text(_LEGEND, "dim")

    def _cell(self, window: Window, positions: range) -> tuple[str, str]:
        labels = window.labels[positions.start : positions.stop]
        if any(label in self._steps for label in labels):
            return ">", "bold cyan"
        for verdict, mark in _MARKS.items():
            if any(verdict in self._verdicts.get(label, ()) for label in labels):
                return mark, VERDICT_COLOURS[verdict]
        return ("=", "") if positions.stop > window.low and positions.start <= window.high else (".", "dim")


def _step(begun: tuple[Step, float]) -> Text:
    step, since = begun
    text = one_line(f"{step.label}: {step.doing}")
    return Text(f"  {text} ({format_duration(time.monotonic() - since)})")


def _transfer(transfer: Transfer) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(width=1)
    row.add_column(width=20)
    row.add_column(no_wrap=True, min_width=16)
    row.add_column(overflow="fold")
    bar = ProgressBar(transfer.total, transfer.done, width=20)
    name = Text(one_line(transfer.filename))
    row.add_row("", bar, describe_amount(transfer), name, style="dim" if transfer.background else None)
    return row
