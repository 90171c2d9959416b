"""The result of one bisection as it grows. Each level's answer is saved as soon as it is known."""

import datetime as dt
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from bisector.judge.hunt import Finding, passing_and_failing
from bisector.judge.judge import MachineFaultError
from bisector.model.build import Build, Subject
from bisector.model.errors import CancelledError, MachineError, UnusableBuildError
from bisector.model.failure import Failure
from bisector.model.result import Boundary, BuildRef, MachineInfo, MetricChange, Result
from bisector.model.settings import Settings
from bisector.report import write_reports
from bisector.runner.home import Home
from bisector.store import Runs
from bisector.summary.by_hand import describe_repro, pip_line
from bisector.summary.obstacles import obstacles_of
from bisector.summary.rows import probe_row, write_logs
from bisector.summary.sentences import verdict_sentence
from bisector.window.investigation import Investigation, Options


class Record:
    def __init__(self, depot: Home, options: Options) -> None:
        self.result, self.folder = _blank(depot.settings, options)
        self.folder.mkdir(parents=True, exist_ok=True)  # an --out that cannot be written fails before the long work
        self._depot = depot
        self._interruption: str | None = None
        self._logs: dict[int, dict[str, str]] = {}

    def found(self, investigation: Investigation, finding: Finding) -> None:
        """Take this as the answer. One that was there already becomes the coarser answer."""
        conclusion, judge, old = finding.conclusion, investigation.judge, self.result
        subjects = finding.boundary or (finding.line.subjects[0], finding.line.subjects[-1])
        before, after = (self._ref(investigation, subject.build) for subject in subjects)
        failing = passing_and_failing(subjects, finding.direction)[1]
        metric = investigation.repro.metric
        change = None
        if metric and conclusion.levels:
            change = MetricChange(
                name=metric.name, worse=metric.worse, before=conclusion.levels[0], after=conclusion.levels[1]
            )
        obstacles = obstacles_of(finding, judge)
        failure = _metric_failure(change) if change and finding.boundary else judge.failure_on(failing)
        if failure is None and not finding.boundary:
            failure = next(filter(None, (obstacle.failure for obstacle in obstacles)), None)
        investigation.notes += [note for note in finding.notes if note not in investigation.notes]
        releases = [ref for ref in (old.before, old.after) if ref and ref.date is None]
        self.update(
            status=conclusion.status,
            reason=conclusion.reason,
            direction=finding.direction,
            level="nightly" if before.date and after.date else "release",
            before=before if finding.boundary else None,
            after=after if finding.boundary else None,
            untestable=[version for each in obstacles for version in each.versions] if finding.boundary else [],
            unavailable=_missing_days(finding),
            coarser=Boundary(before=releases[0], after=releases[1]) if len(releases) == 2 and after.date else None,
            confidence=conclusion.confidence,
            failure=failure,
            machine=self._machine(investigation, subjects[1]),
            obstacles=obstacles,
            timeline=[subject.label for subject in finding.line.subjects],
            metric=change,
        )
        if finding.boundary:
            investigation.keep("the boundary", [subject.build for subject in finding.boundary], _cell(investigation))

    def stopped(self, error: MachineError) -> None:
        if self.result.status != "environment":
            self._interruption = f"The search could not go deeper: {error}"
            return
        self.update(message=str(error))
        if isinstance(error, MachineFaultError):
            write_logs(error.trial, self.folder)
            self.update(failure=next(iter(error.trial.observation.failures), None))

    def update(self, **fields: Any) -> None:
        self.result = self.result.model_copy(update=fields)

    def save(self, investigation: Investigation | None) -> Result:
        if investigation:
            device = investigation.finder.targets.device
            self.update(
                notes=[*investigation.notes, *filter(None, [self._interruption])],
                repro=describe_repro(investigation.repro, device, investigation.pinned),
            )
        if investigation and investigation.has_begun:
            self._take_trials(investigation)
        if investigation and self.result.status != "environment":
            self.update(message=verdict_sentence(self.result, investigation.untested, str(investigation.repro.path)))
        self.update(seconds=round(investigation.seconds, 1) if investigation else 0.0)
        Runs(self._depot.database).save(self.result, self.folder)
        write_reports(self.result, self.folder)
        return self.result

    def _take_trials(self, investigation: Investigation) -> None:
        judge = investigation.judge
        for trial in judge.trials:
            if trial.id not in self._logs:
                self._logs[trial.id] = write_logs(trial, self.folder)
        rows = [(trial.subject.overlay, probe_row(trial, judge, self._logs[trial.id])) for trial in judge.trials]
        self.update(
            probes=[row for overlay, row in rows if overlay is None],
            experiments=[row for overlay, row in rows if overlay is not None],
        )

    def _ref(self, investigation: Investigation, build: Build) -> BuildRef:
        sources = self._depot.sources
        facts = sources.cache.facts(build.wheel) if build.wheel else None
        # A nightly's git_version is not its commit on main; only the repository can tell that.
        commit = facts.git_version if facts and build.date is None else None
        install = pip_line(build, sources.index_of(build), investigation.repro.requirements)
        return BuildRef(version=build.version, date=build.date, commit=commit, install=install)

    @staticmethod
    def _machine(investigation: Investigation, subject: Subject) -> MachineInfo:
        site, build, collect_env = investigation.bench.site, subject.build, None
        with suppress(CancelledError, MachineError, UnusableBuildError):
            collect_env = investigation.judge.prober.describer.describe(subject, investigation.cancel)
        return MachineInfo(
            runtime=site.runtime_name,
            device=investigation.finder.targets.device,
            variant=build.variant,
            python=build.python,
            image=site.interpreter(build.python).image,
            collect_env=collect_env,
        )


def without_a_home(error: MachineError, settings: Settings, options: Options) -> tuple[Result, Path]:
    """The result when the database, the disk or the runtime could not be used at all."""
    result, folder = _blank(settings, options)
    result.message = str(error)
    with suppress(OSError, MachineError):
        folder.mkdir(parents=True, exist_ok=True)
        write_reports(result, folder)
    return result, folder


def _blank(settings: Settings, options: Options) -> tuple[Result, Path]:
    started = dt.datetime.now(dt.UTC).replace(microsecond=0)
    run_id = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    result = Result(id=run_id, message="", status="environment", started=started, command=options.command)
    return result, options.out or settings.run_dir(run_id)


def _cell(investigation: Investigation) -> str:
    return f"{investigation.repro.variant} {investigation.repro.python}"


def _metric_failure(change: MetricChange) -> Failure:
    return Failure(kind="metric", type=change.name, message=f"went from {change.before:.4g} to {change.after:.4g}")


def _missing_days(finding: Finding) -> list[dt.date]:
    first, last = (subject.build.date for subject in finding.boundary) if finding.boundary else (None, None)
    if first is None or last is None:
        return []
    published = {subject.build.date for subject in finding.between}
    return [day for step in range(1, (last - first).days) if (day := first + dt.timedelta(days=step)) not in published]
