"""Something that may know where on a timeline to look. It chooses which candidates are run, and proves nothing."""

from typing import TYPE_CHECKING, Protocol

from bisector.model.result import Direction
from bisector.oracle.timeline import Span, Timeline

if TYPE_CHECKING:
    from bisector.oracle.oracle import Oracle


class Guide(Protocol):
    def covers(self, timeline: Timeline) -> bool:
        """Whether it may be asked about this one."""

    def guess(self, oracle: "Oracle", timeline: Timeline, span: Span, direction: Direction, runs: int) -> Span | None:
        """Where within `span`, whose sides have been run, the change may lie. That is worth about so many `runs`."""
