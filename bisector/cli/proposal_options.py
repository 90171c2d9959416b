"""--patch, --pr and --commit of `bisect try`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from bisector.cause import proposal
from bisector.cli.options import stacked
from bisector.git.command import RepositoryError
from bisector.git.repository import Repository
from bisector.index.contents import WheelFiles
from bisector.model.build import Build, Candidate
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnusableBuildError, UsageError
from bisector.model.redaction import without_credentials
from bisector.projects import Layout, Project, index_of_wheel
from bisector.runner.home import Home

proposal_options = stacked(
    click.option(
        "--patch",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Run each build with and without this diff.",
    ),
    click.option("--pr", type=click.IntRange(1), metavar="N", help="The same for a pull request."),
    click.option("--commit", metavar="SHA", help="The same for a commit."),
    click.option("--repository", metavar="URL|DIR", help="Where the pull request or the commit is."),
)


@dataclass(frozen=True)
class ProposalSource:
    patch: Path | None
    pr: int | None
    commit: str | None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.patch, self.pr, self.commit)) > 1:
            raise UsageError("Give only one of --patch, --pr and --commit.")

    def __bool__(self) -> bool:
        return (self.patch, self.pr, self.commit) != (None, None, None)

    def pairs(
        self, builds: Sequence[Build], project: Project, home: Home, source: str | None, cancel: Cancel
    ) -> list[proposal.Pair]:
        pairs, read = [], None
        for build in builds if self else ():
            with ExitStack() as stack:
                wheel = _open(build, project, home, cancel, stack)
                layout = project.layout([wheel])
                read = read or self._read(source or project.repository_source(wheel), layout, home, cancel)
                pairs.append(proposal.with_and_without(read, Candidate(build), wheel, layout))
        return pairs

    def _read(self, source: str | None, layout: Layout, home: Home, cancel: Cancel) -> proposal.Proposal:
        if self.patch:
            return proposal.from_file(self.patch, layout, cancel)
        name = f"PR {self.pr}" if self.pr else f"commit {str(self.commit)[:12]}"
        if source in (None, "none"):
            raise UsageError(f"Finding {name} takes a repository. Give one with --repository, or a diff with --patch.")
        repository = Repository(str(source), home.layout.clones, home.database, cancel)
        try:
            edits = repository.edits_of_pull(self.pr) if self.pr else repository.edits_of_commit(str(self.commit))
            return proposal.from_edits(name, edits, repository, layout, cancel)
        except RepositoryError as error:
            raise MachineError(
                f"{name} cannot be read from {without_credentials(str(source))}: {error}. You can also save its diff, "
                "and give that with --patch."
            ) from None


def _open(build: Build, project: Project, home: Home, cancel: Cancel, stack: ExitStack) -> WheelFiles:
    try:
        if build.wheel is None:
            raise UnusableBuildError("it has no wheel that can run here")
        facts = home.wheels.fetch(build.wheel, index_of_wheel(project, build), cancel, stack)
    except UnusableBuildError as error:
        raise MachineError(f"{build.version} cannot be changed: {error}. Choose another build.") from None
    return WheelFiles(home.layout.wheel(facts), stack)
