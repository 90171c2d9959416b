"""Candidates in order of time, and what a search finds among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from bisector.model.build import Candidate
from bisector.model.result import Direction, Reason

T = TypeVar("T")
Span = tuple[int, int]


class Timeline:
    """Positions never change. This base holds candidates that are all at hand; subclasses load theirs when asked."""

    is_costly = False  # to load: then one candidate is tried at a time, and none is loaded on a guess

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.candidates = list(candidates)

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, at: int) -> Candidate:
        return self.candidates[at]

    def load(self, positions: Iterable[int]) -> bool:
        """Replace these placeholders. Returns whether there were any."""
        return False

    def is_absent(self, at: int) -> bool:
        """Whether loading showed that nothing stands there, as on a day without a nightly."""
        return False

    def why_excluded(self, at: int) -> str | None:
        """Why a candidate is untestable without a run, if it is."""
        return None

    def left_out(self, span: Span) -> list[str]:
        """What was published between these two and has no position, being yanked or without a wheel."""
        return []

    def on_one_target(self, span: Span) -> tuple[Candidate, Candidate] | None:
        """These two for one Python and one variant, if that can be."""
        return None

    def finer(self, span: Span) -> Iterator["Timeline"]:
        """The timelines that may lie between these two, the tightest first."""
        return iter(())


@dataclass(frozen=True)
class Finding:
    status: Literal["found", "range", "inconclusive"]
    reason: Reason | None
    direction: Direction
    timeline: Timeline
    window: Span  # what was searched
    span: Span | None = None  # the two sides of the change
    confidence: float | None = None
    levels: tuple[float, float] | None = None  # a metric's typical value before and after, or at the two ends
    notes: tuple[str, ...] = ()

    @property
    def ends(self) -> tuple[Candidate, Candidate]:
        return self.timeline[self.window[0]], self.timeline[self.window[1]]

    @property
    def boundary(self) -> tuple[Candidate, Candidate] | None:
        return self.span and (self.timeline[self.span[0]], self.timeline[self.span[1]])

    @property
    def between(self) -> list[int]:
        inner = range(self.span[0] + 1, self.span[1]) if self.span else ()
        return [at for at in inner if not self.timeline.is_absent(at)]

    @property
    def failing_stretch(self) -> Span:
        """The boundary's failing side, and the bad end."""
        assert self.span
        return self.sides(self.span)[1], self.sides(self.window)[1]

    def sides(self, pair: tuple[T, T]) -> tuple[T, T]:
        """Of two in order of time, the passing and the failing one."""
        return pair if self.direction == "regression" else (pair[1], pair[0])

    def noting(self, *notes: str) -> "Finding":
        return replace(self, notes=(*self.notes, *notes))

    def as_range(self, reason: Reason = "untestable", reaching: int | None = None) -> "Finding":
        """With `reaching`, the failing side moves out to that position."""
        assert self.span
        span = self.span if reaching is None else self.sides((self.sides(self.span)[0], reaching))
        return replace(self, status="range", reason=reason, span=span, confidence=None, levels=None)
