"""The steps from a boundary to its cause."""

from dataclasses import dataclass, field

from bisector.model.build import Build
from bisector.model.result import Cause, Commit, Direction, Suspect
from bisector.window.investigation import Investigation


@dataclass(frozen=True)
class Narrowing:
    cause: Cause | None = None
    culprit: Commit | None = None
    suspects: list[Suspect] = field(default_factory=list)
    commits: tuple[str | None, str | None] = (None, None)  # of the two builds


def narrow(investigation: Investigation, before: Build, after: Build, direction: Direction) -> Narrowing:
    return Narrowing()
