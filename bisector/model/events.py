"""Progress events. They may come from any thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bisector.model.observation import Verdict


@dataclass(frozen=True)
class Note:
    """A line that stays on the screen: a choice that was made, or a level's answer."""

    text: str


@dataclass(frozen=True)
class Window:
    """The state of a search: `labels[low]` and `labels[high]` enclose the change."""

    labels: tuple[str, ...]
    low: int
    high: int
    steps_left: int


@dataclass(frozen=True)
class Step:
    """Work on one build began; an empty `doing` says that it ended."""

    label: str
    doing: str  # "installing", "running", ...


@dataclass(frozen=True)
class Transfer:
    filename: str
    done: int
    total: int | None
    finished: bool = False  # also sent when the download fails or is given up
    background: bool = False


@dataclass(frozen=True)
class Probed:
    label: str
    verdict: Verdict
    seconds: float
    detail: str | None = None
    is_judged: bool = True  # False for a metric's value while it is not yet known what is too slow


Event = Note | Window | Step | Transfer | Probed
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for callers that want no progress."""


class Notes:
    """The remarks of one search: each is shown at once, and kept for the report."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.kept: list[str] = []
        self.fallbacks: list[str] = []  # what was asked for and gave way to something coarser or older

    def add(self, text: str) -> None:
        if text not in self.kept:
            self.kept.append(text)
            self.listener(Note(text))

    def keep(self, texts: Iterable[str]) -> None:
        """For the report only."""
        self.kept += [text for text in texts if text not in self.kept]

    def fall_back(self, sentence: str) -> None:
        """Rule 7: say what cannot be tested. An answer of "no change" will begin with it."""
        self.fallbacks.append(sentence)
        self.add(sentence)
