"""The steps from a boundary to its cause."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from bisector.culprit.casebook import Casebook
from bisector.culprit.changes import Changes, compare_builds
from bisector.culprit.diff import bounded_diff
from bisector.culprit.lab import Lab
from bisector.culprit.swaps import try_dependencies, try_files
from bisector.model.build import Build
from bisector.model.errors import CancelledError, MachineError
from bisector.model.result import Cause, Commit, Direction, Suspect
from bisector.window.investigation import Investigation


@dataclass(frozen=True)
class Narrowing:
    cause: Cause | None = None
    culprit: Commit | None = None
    suspects: list[Suspect] = field(default_factory=list)
    commits: tuple[str | None, str | None] = (None, None)  # of the two builds


def narrow(investigation: Investigation, before: Build, after: Build, direction: Direction) -> Narrowing:
    book = Casebook()
    with ExitStack() as stack:
        changes = compare_builds(investigation, before, after, stack)
        lab = Lab(investigation, (before, after), direction, changes)
        try:
            cleared = try_dependencies(lab, book)
            if book.explanation.kind != "dependency":
                try_files(lab, book, dependencies_cleared=cleared)
        except CancelledError:
            investigation.note("The search for the commit stopped, because the budget ran out.")
        except MachineError as error:
            investigation.note(f"The search for the commit stopped: {error}")
    return Narrowing(_cause(book, changes))


def _cause(book: Casebook, changes: Changes) -> Cause:
    explanation = book.explanation
    return Cause(
        kind=explanation.kind,
        summary=" ".join([explanation.summary, *book.remarks]),
        files=list(explanation.files),
        diff=bounded_diff(explanation.files),
        dependency=explanation.dependency,
        changed_python=len(changes.python),
        changed_native=changes.native,
        changed_dependencies=list(changes.dependencies.values()),
    )
