"""Progress events. They may come from any thread."""

from collections.abc import Callable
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


Event = Note | Window | Step | Transfer | Probed
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for callers that want no progress."""
