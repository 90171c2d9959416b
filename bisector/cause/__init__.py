"""From two neighbouring builds to what changed: the functions, the lines, the suspects and the proven commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from bisector.cause.bad_end import after_reverts, without_the_cause
from bisector.cause.changes import Changes, Explanation
from bisector.cause.culprit import CulpritSearch
from bisector.cause.diff import bounded_diff, patch_file
from bisector.cause.experiments import Experiments
from bisector.cause.functions import FunctionSearch
from bisector.cause.grafts.definitions import Address
from bisector.cause.source_builds import Building, SourceSearch, may_gain_from_builds
from bisector.cause.suspects import git_bisect_lines, native_folders, rank
from bisector.cause.swaps import Swaps
from bisector.cause.versions import VersionSearch
from bisector.envs.environments import Environments
from bisector.git.command import RepositoryError
from bisector.git.history import Commit, History
from bisector.git.repository import Repository
from bisector.index.contents import WheelFiles
from bisector.model.build import Build
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError
from bisector.model.events import Notes
from bisector.model.redaction import without_credentials
from bisector.model.result import WORKAROUND_FILE, Cause, ChangedFunction, CommitRef, FunctionRef, Suspect, Workaround
from bisector.oracle import Finding, Oracle
from bisector.projects import Project
from bisector.timelines.commits import Trees

_MOST_SUSPECTS_OF_A_RELEASE = 40  # of thousands of commits


class CauseSearch:
    """For one boundary. Whenever `run` ends, and however, `fields` has what was known by then."""

    def __init__(
        self,
        finding: Finding,
        oracle: Oracle,
        project: Project,
        environments: Environments,
        open_repository: Callable[[str | None], Repository | None],
        notes: Notes,
        cancel: Cancel,
        stack: ExitStack,
        *,
        repro_text: str,
        are_near: bool,
        whole_trees: bool,
        likely: Sequence[Address],
    ) -> None:
        """The two wheels stay open, and in the cache, for as long as `stack` does.

        `are_near` says that all of one's Python is likely to run on the other's binaries.
        """
        assert finding.boundary
        self._finding = finding
        self._oracle = oracle
        self._project = project
        self._environments = environments
        self._notes = notes
        self._cancel = cancel
        self._builds = [side.build for side in finding.boundary]
        old, new = (environments.open_wheel(build, cancel, stack) for build in self._builds)
        packages = tuple(environments.contents(side, cancel).packages for side in finding.boundary)
        self._changes = Changes((old, new), packages, project.layout((old, new)))
        self._experiments = Experiments(oracle, finding.boundary, finding.direction, self._changes)
        self._repository = open_repository(project.repository_source(new))
        self._source = self._repository.source if self._repository else None
        self._found = Explanation()
        self._functions = FunctionSearch(self._experiments, self._found, repro_text, likely)
        self._whole_trees = whole_trees
        self._are_near = are_near
        self._history: History | None = None
        self.commits = self._commits_of_builds(None)

    def run(self) -> None:
        if self._are_near and self._whole_trees:
            self._by_whole_trees()
        else:
            self._by_grafts()
        if self._found.kind == "unknown" or (self._found.kind == "native" and self._changes.python):
            self._functions.show_what_ran()

    def _by_whole_trees(self) -> None:
        found, trees = self._found, self._read_history()
        swaps = Swaps(self._experiments, found, self._functions)
        dependencies_cleared = swaps.try_dependencies()
        if found.kind == "dependency":
            return
        if self._history and trees:
            with self._using_the_repository():
                CulpritSearch(self._experiments, self._history, trees, found, self._notes).run()
        if found.culprit:
            self._functions.within(found.files, [self._experiments.failing], is_proven=True)
            return
        swaps.try_files(dependencies_cleared=dependencies_cleared)
        if found.kind == "unknown" and not swaps.could_mix:
            self._functions.among_all()

    def _by_grafts(self) -> None:
        found = self._found
        deciding = self._functions.among_all()
        if deciding is None:
            found.binaries_matter = True
            found.conclude("unknown", "No graft from one build into the other flips the verdict.")
            swaps = Swaps(self._experiments, found, self._functions)
            dependencies_cleared = swaps.try_dependencies()
            if found.kind != "dependency" and self._whole_trees:
                swaps.try_files(dependencies_cleared=dependencies_cleared)
        trees = self._read_history()
        if deciding and self._history and trees:
            with self._using_the_repository():
                VersionSearch(self._experiments, self._history, trees, deciding, found, self._notes).run()

    def go_on_from_source(self, building: Building | None, leases: ExitStack) -> None:
        """After `run`. Without `building`, the report only says that it can be done."""
        experiments, found, history = self._experiments, self._found, self._history
        if not may_gain_from_builds(found, experiments) or (history and not history.commits):
            return
        if building is None:
            if found.binaries_matter:
                found.remarks.append("`--build` can go on from here, by building commits from source on one machine.")
        elif self._repository and history:
            like = self._environments.contents(experiments.sides[experiments.failing], self._cancel)
            with self._using_the_repository():
                SourceSearch(experiments, history, self._repository, like, building, found, self._notes, leases).run()
            if found.culprit and found.files:
                self._functions.within(found.files, [experiments.failing], is_proven=True)
        else:
            self._notes.add("Nothing is built from source, because the commits between the two builds are not known.")

    def checked_against_the_bad_end(self) -> Finding:
        """The finding, or the one that takes its place."""
        finding, (failing, bad_end) = self._finding, self._finding.failing_stretch
        if finding.direction == "fix" or failing == bad_end:
            return finding
        if self._found.kind == "python" and self._found.files:
            finding = without_the_cause(
                self._oracle, finding, self._found.files, self._open_wheel, is_costly=not self._are_near
            )
        if finding.span != self._finding.span or self._found.culprit or not self._are_near:
            return finding
        if not (self._repository and self._history):
            return finding
        with suppress(RepositoryError):  # the note on what was not run still stands
            if end := self._commit_of(finding.timeline[bad_end].build):
                later = self._repository.history(self._history.ends[1], end, with_edits=False).commits
                suspects = [commit for commit, _ in self._suspects()]
                finding = after_reverts(self._oracle, finding, suspects, later, self._commit_of)
        return finding

    def fields(self) -> dict[str, Any]:
        """Those of the result."""
        found, changes, (old, new) = self._found, self._changes, self.commits
        home = self._project.web_home(self._source, changes.wheels[1])
        cause = Cause(
            kind=found.kind,
            summary=" ".join([found.summary, *found.remarks]),
            files=list(found.files),
            functions=list(map(_function, dict.fromkeys(each._replace(variant="") for each in found.functions))),
            diff=bounded_diff(found.files),
            dependency=found.dependency,
            compare_url=f"{home}/compare/{old}...{new}" if home and old and new and old != new else None,
            release_notes_url=self._project.release_notes(home, self._builds[1]) if home else None,
            changed_functions=[
                ChangedFunction(file=each.path, name=each.name, diff=bounded_diff(files) or "")
                for each, files in found.changed_functions.items()
            ],
            workaround=self._workaround(),
            changed_python=len(changes.python),
            changed_native=changes.native,
            changed_dependencies=list(changes.dependencies.values()),
            git_bisect=self._git_bisect(),
        )
        refs = [(_ref(commit, home), why) for commit, why in self._suspects()]
        return {
            "cause": cause,
            "culprit": next((ref for ref, _ in refs if ref.commit == found.culprit), None),
            "suspects": [Suspect(**ref.model_dump(), why=why) for ref, why in refs],
        }

    def workaround_patch(self) -> bytes | None:
        """What makes the failing build pass."""
        failing, found = self._experiments.failing, self._found
        files = {path: (pair[failing], pair[failing.other]) for path, pair in found.files.items()}
        return patch_file(files) if found.is_workaround else None

    def _workaround(self) -> Workaround | None:
        build = self._builds[self._experiments.failing]
        folder = f"from importlib.metadata import distribution as d; print(d('{build.package}').locate_file(''))"
        command = f'patch -p1 -d "$(python -c "{folder}")" < {WORKAROUND_FILE}'
        return Workaround(version=build.version, command=command) if self._found.is_workaround else None

    def _read_history(self) -> Trees | None:
        if self._repository is None:
            return None
        with self._using_the_repository():
            old, new = self.commits = self._commits_of_builds(self._repository)
            if not (old and new):
                unknown = self._builds[self.commits.index(None)].version
                self._notes.add(f"{unknown} does not record its commit, and no commit has its files, so none is named.")
                return None
            self._history = self._repository.history(old, new)
            if not self._history.commits:
                self._notes.add(f"No commit lies between the two builds: the older one has {new[:12]} already.")
            return Trees(self._history, self._changes.layout, self._changes.wheels, self._repository.files)
        return None

    @contextmanager
    def _using_the_repository(self) -> Iterator[None]:
        try:
            yield
        except (RepositoryError, OSError) as error:
            source = without_credentials(str(self._source))
            self._notes.add(f"No commit can be proven, because the repository {source} cannot be used: {error}.")

    def _commits_of_builds(self, repository: Repository | None) -> list[str | None]:
        pairs = zip(self._builds, self._changes.wheels, strict=True)
        return [self._project.commit_of(build, wheel, repository) for build, wheel in pairs]

    def _commit_of(self, build: Build) -> str | None:
        with suppress(UnusableBuildError), self._open_wheel(build) as wheel:
            return self._project.commit_of(build, wheel, self._repository)
        return None

    @contextmanager
    def _open_wheel(self, build: Build) -> Iterator[WheelFiles]:
        with ExitStack() as stack:
            yield self._environments.open_wheel(build, self._cancel, stack)

    def _suspects(self) -> list[tuple[Commit, str]]:
        history = self._history
        ranked = rank(history, self._changes.layout, self._experiments.clues, self._found) if history else []
        return ranked if self._are_near else ranked[:_MOST_SUSPECTS_OF_A_RELEASE]

    def _git_bisect(self) -> list[str]:
        (old, new), history = self.commits, self._history
        if not (self._found.binaries_matter and old and new and old != new) or (history and not history.commits):
            return []
        paths = native_folders(history, self._changes.layout) if history and self._found.kind == "native" else []
        return git_bisect_lines(old, new, self._finding.direction, paths, self._project.source_build)


def _function(address: Address) -> FunctionRef:
    return FunctionRef(file=address.path, name=address.name)


def _ref(commit: Commit, home: str | None) -> CommitRef:
    url = f"{home}/commit/{commit.sha}" if home else None
    return CommitRef(commit=commit.sha, title=commit.title, pr=commit.pr, author=commit.author or None, url=url)
