"""What the result says of a finding's two sides: how to install each, and what their environments lacked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bisector.envs.lock import Lock
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, Candidate
from bisector.model.result import BuildRef
from bisector.oracle import Finding, Oracle
from bisector.projects import Project
from bisector.projects.torch import Torch
from bisector.projects.torch.dynamo import advice_on_dynamo
from bisector.repro import Repro
from bisector.results.by_hand import packages_beside, pip_line
from bisector.results.project import advice_on_what_is_missing, note_on_versions


@dataclass(frozen=True)
class Sides:
    repro: Repro
    project: Project
    torch: Torch
    wheels: WheelCache
    lock_of: Callable[[Candidate], Lock | None]
    in_container: bool

    def ref(self, build: Build) -> BuildRef:
        facts = self.wheels.facts(build.wheel) if build.wheel else None
        # What a nightly records is not its commit on main; only the repository can tell that.
        commit = facts.git_version if facts and build.date is None else None
        install = pip_line(build, self.project, self._installed_beside(build))
        return BuildRef(version=build.version, date=build.date, commit=commit, install=install)

    def packages(self, finding: Finding) -> list[str] | None:
        """Those of the failing side, for a repro that brings any of its own."""
        lock = self.lock_of(finding.sides(finding.boundary or finding.ends)[1])
        return packages_beside(lock) if lock and (self.repro.project or self.repro.requirements) else None

    def notes(self, finding: Finding, oracle: Oracle) -> list[str]:
        return list(filter(None, self._notes(finding, oracle)))

    def _notes(self, finding: Finding, oracle: Oracle) -> Iterator[str | None]:
        for lock in filter(None, map(self.lock_of, finding.boundary or finding.ends)):
            yield note_on_versions(self.repro, lock)
        for run in () if finding.span else (run for end in finding.ends for run in oracle.runs(end)[-1:]):
            yield advice_on_what_is_missing(self.repro, run.observation, in_container=self.in_container)
        advice = (advice_on_dynamo(run.candidate.build, run.observation) for run in oracle.all_runs())
        yield next(filter(None, advice), None)

    def _installed_beside(self, build: Build) -> list[str]:
        repro, lock = self.repro, self.lock_of(Candidate(build))
        if lock and repro.project:
            return packages_beside(lock)
        if lock and repro.held:
            needs = (*lock.pins, *(f"{name}=={version}" for name, version in lock.companion_names.items()))
        elif build.package == self.torch.name:
            needs = self.torch.undeclared_needs(build)[: None if build.series == (2, 1) else 1]
        else:
            needs = (f"torch=={lock.torch.version}", "numpy") if lock and lock.torch else ()
        return [*needs, *repro.requirements]
