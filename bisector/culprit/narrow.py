"""The steps from a boundary to its cause."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from bisector.culprit import pointers
from bisector.culprit.casebook import Casebook
from bisector.culprit.changes import compare_builds
from bisector.culprit.diff import bounded_diff
from bisector.culprit.git import RepositoryError
from bisector.culprit.history import History
from bisector.culprit.lab import Lab
from bisector.culprit.proof import Proof
from bisector.culprit.repository import Repository
from bisector.culprit.suspects import rank
from bisector.culprit.swaps import try_dependencies, try_files
from bisector.culprit.trees import Tree, python_trees
from bisector.index.http import without_credentials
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
    """When the budget runs out or the machine fails, returns what was known by then."""
    with ExitStack() as stack:
        changes = compare_builds(investigation, before, after, stack)
        case = _Case(Lab(investigation, (before, after), direction, changes))
        try:
            case.work()
        except CancelledError:
            investigation.note("The search for the commit stopped, because the budget ran out.")
        except MachineError as error:
            investigation.note(f"The search for the commit stopped: {error}")
        return case.result()


class _Case:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._book = Casebook()
        self._note = lab.investigation.note
        self._source = lab.investigation.bench.depot.settings.pytorch_repo
        self._history: History | None = None
        # A release's git_version is its commit. A nightly's has to be looked up.
        old, new = (
            None if build.date else sha for build, sha in zip(lab.builds, lab.changes.git_versions, strict=True)
        )
        self._commits = old, new

    def work(self) -> None:
        lab, book = self._lab, self._book
        trees = self._consult_repository()
        dependencies_cleared = try_dependencies(lab, book)
        if book.explanation.kind == "dependency":
            return
        if self._history:
            Proof(lab, book, self._history, trees).attempt()
        if not book.culprit:
            try_files(lab, book, dependencies_cleared=dependencies_cleared)

    def result(self) -> Narrowing:
        book, history, home = self._book, self._history, pointers.web_home(self._source)
        ranked = rank(history, self._lab.clues, book) if history else []
        return Narrowing(
            cause=self._cause(home),
            culprit=next((pointers.describe(home, each) for each, _ in ranked if each.sha == book.culprit), None),
            suspects=[Suspect(**pointers.describe(home, each).model_dump(), why=why) for each, why in ranked],
            commits=self._commits,
        )

    def _consult_repository(self) -> list[Tree]:
        """Learns the commits and their history as far as it can, and gives the trees to search."""
        lab = self._lab
        if self._source == "none":
            return []
        git_versions = list(filter(None, lab.changes.git_versions))
        if len(git_versions) < 2:
            build = lab.builds[lab.changes.git_versions.index(None)]
            self._note(f"{build.version} does not record its commit (git_version), so no commit can be named.")
            return []
        depot = lab.investigation.bench.depot
        repository = Repository(depot.settings, depot.database, lab.investigation.cancel)
        try:
            old, new = repository.main_commits(git_versions) if lab.builds[0].date else git_versions
            self._commits = old, new
            self._history = repository.history(old, new)
            if not self._history.landings:
                self._note(f"No commit lies between the two builds: the older one has {new[:12]} already.")
            return python_trees(self._history, lab.changes.wheels, repository.files)
        except (RepositoryError, OSError) as error:
            source = without_credentials(self._source)
            self._note(f"No commit can be proven, because the repository {source} cannot be used: {error}.")
            return []

    def _cause(self, home: str) -> Cause:
        explanation, changes = self._book.explanation, self._lab.changes
        return Cause(
            kind=explanation.kind,
            summary=" ".join([explanation.summary, *self._book.remarks]),
            files=list(explanation.files),
            diff=bounded_diff(explanation.files),
            dependency=explanation.dependency,
            compare_url=pointers.compare_url(home, *self._commits),
            changed_python=len(changes.python),
            changed_native=changes.native,
            changed_dependencies=list(changes.dependencies.values()),
            git_bisect=self._git_bisect(),
        )

    def _git_bisect(self) -> list[str]:
        (old, new), history = self._commits, self._history
        if not (self._book.binaries_matter and old and new and old != new) or (history and not history.landings):
            return []
        paths = pointers.native_folders(history) if history and self._book.explanation.kind == "native" else []
        return pointers.git_bisect_lines(old, new, self._lab.direction, paths)
