"""The result of one bisection as it grows. Each level's answer is saved as soon as it is known."""

import datetime as dt
import os
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bisector.failure import is_anonymous
from bisector.model.build import Build
from bisector.model.errors import MachineError
from bisector.model.events import Notes
from bisector.model.failure import Failure
from bisector.model.observation import Run
from bisector.model.redaction import Redactor
from bisector.model.result import WORKAROUND_FILE, Boundary, BuildRef, MetricChange, ProbeRow, Result
from bisector.model.settings import Settings
from bisector.oracle import Finding, Oracle
from bisector.oracle.bisect import what_was_seen_beyond
from bisector.oracle.runs import MachineFaultError
from bisector.report import write_reports
from bisector.repro import Repro
from bisector.results.difference import difference_of, notes_on_outputs, sentence_on_outputs
from bisector.results.evidence import note_on_skipped_tests, notes_on_runs, obstacles_of, probe_row, write_logs
from bisector.results.sentences import verdict_sentence
from bisector.results.upgrade import advice_on_another_package
from bisector.store import Runs


class ResultBuilder:
    """Until it is given a finding, its result says that the machine stopped the search."""

    def __init__(self, repro: Repro, notes: Notes, settings: Settings, out: Path | None, command: str | None) -> None:
        started = dt.datetime.now(dt.UTC).replace(microsecond=0)
        run_id = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self._result = Result(
            id=run_id, message="", status="environment", started=started, command=command, package=repro.package
        )
        self.folder = out or settings.run_dir(run_id)
        self._repro = repro
        self._notes = notes
        self._started = time.monotonic()
        self._finding: Finding | None = None
        self._on_the_runs: list[str] = []
        self._workaround: bytes | None = None
        self._logs: dict[tuple[str, int], dict[str, str]] = {}  # by a run's number in the report, and its id
        self._mixtures: list[ProbeRow] = []
        self._blame: str | None = None  # said before the verdict
        self._verdict: str | None = None  # said in place of the usual one

    def update(self, **fields: Any) -> None:
        self._result = self._result.model_copy(update=fields)

    def take_finding(self, finding: Finding, oracle: Oracle, ref: Callable[[Build], BuildRef]) -> None:
        """As the answer. Two releases that were the answer before become the coarser one."""
        sides, old, timeline = finding.boundary or finding.ends, self._result, finding.timeline
        before, after = (ref(side.build) for side in sides)
        metric, change = self._repro.metric, None
        if metric and (levels := finding.levels):
            change = MetricChange(name=metric.name, worse=metric.worse, before=levels[0], after=levels[1])
        obstacles = obstacles_of(finding, oracle)
        failure = next(reversed(oracle.failures(finding.sides(sides)[1])), None)
        if change and finding.span:
            words = f"went from {change.before:.4g} to {change.after:.4g}"
            failure = Failure(kind="metric", type=change.name, message=words)
        if failure is None and not finding.span:
            failure = next(filter(None, (obstacle.failure for obstacle in obstacles)), None)
        self._notes.keep(finding.notes)
        self._finding = finding
        self._verdict = advice_on_another_package(finding, oracle, self._repro)
        if sentence := sentence_on_outputs(finding, oracle):
            self._verdict = " ".join([*self._notes.fallbacks[:1], sentence])
        releases = [each for each in (old.before, old.after) if each and each.date is None]
        coarser = Boundary(before=releases[0], after=releases[1]) if len(releases) == 2 else old.coarser
        searched = range(finding.window[0], finding.window[1] + 1)
        self.update(
            status=finding.status,
            reason=finding.reason,
            package=sides[0].build.package,
            direction=finding.direction,
            level="nightly" if before.date and after.date else "release",
            before=before if finding.span else None,
            after=after if finding.span else None,
            untestable=[version for each in obstacles for version in each.versions] if finding.span else [],
            unavailable=_missing_days(finding),
            coarser=coarser if after.date else None,
            confidence=finding.confidence,
            failure=failure,
            obstacles=obstacles,
            timeline=[timeline[at].label for at in searched if not timeline.is_absent(at)],
            metric=change,
            difference=difference_of(finding, oracle),
        )

    def take_blame(self, sentence: str | None, fields: dict[str, Any]) -> None:
        """After the finding and the runs on two environments. A finding on that package's builds may follow."""
        self._blame, self._verdict, self._mixtures = sentence, sentence and "", self._result.experiments
        self.update(**fields)

    def take_cause(self, fields: dict[str, Any], commits: Sequence[str | None], workaround: bytes | None) -> None:
        self._workaround = workaround
        for ref, commit in zip((self._result.before, self._result.after), commits, strict=True):
            assert ref
            ref.commit = commit or ref.commit
        self.update(**fields, level="commit" if fields["culprit"] else self._result.level)

    def take_runs(self, oracle: Oracle) -> None:
        runs, criterion = oracle.all_runs(), oracle.criterion
        probes, experiments = ([run for run in runs if bool(run.candidate.experiment) is it] for it in (False, True))
        numbered = {(f"probe-{at}", run.id): run for at, run in enumerate(probes, 1)}
        numbered |= {(f"experiment-{at}", run.id): run for at, run in enumerate(experiments, len(self._mixtures) + 1)}
        self._write_logs(numbered)
        rows = [probe_row(run, criterion, self._logs[key]) for key, run in numbered.items()]
        self._on_the_runs = notes_on_runs(runs, self._repro.timeout)
        self._on_the_runs += notes_on_outputs(oracle, is_asked_for=bool(self._repro.compare))
        self._on_the_runs += _notes_on(self._finding, oracle, self._result.failure) if self._finding else []
        self.update(probes=rows[: len(probes)], experiments=[*self._mixtures, *rows[len(probes) :]])

    def _write_logs(self, numbered: dict[tuple[str, int], Run]) -> None:
        """A run's number changes when an earlier one turns up or is withdrawn, and its logs move with it."""
        for key in self._logs.keys() - numbered.keys():
            if (logs := self._logs.pop(key)) and all(row.logs != logs for row in self._mixtures):
                shutil.rmtree((self.folder / next(iter(logs.values()))).parent, ignore_errors=True)
        for key in numbered.keys() - self._logs.keys():
            self._logs[key] = write_logs(numbered[key], self.folder, key[0])

    def stopped(self, error: MachineError) -> None:
        if self._result.status != "environment":
            self._notes.keep([f"The search could not go deeper: {error}"])
            return
        self.update(message=str(error))
        if isinstance(error, MachineFaultError):
            write_logs(error.run, self.folder)
            self.update(failure=next(iter(error.run.observation.failures), None))

    def redacted(self) -> Result:
        """The one way out for a result."""
        return Redactor(os.environ.get(name, "") for name in self._repro.secrets).model(self._result)

    def save(self, runs: Runs | None) -> Result:
        self.update(notes=[*self._notes.kept, *self._on_the_runs], seconds=round(time.monotonic() - self._started, 1))
        if self._result.status != "environment":
            self.update(message=self._message())
        result = self.redacted()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / WORKAROUND_FILE).unlink(missing_ok=True)
        if self._workaround and result.cause:
            (self.folder / WORKAROUND_FILE).write_bytes(self._workaround)
        if runs:
            runs.save(result, self.folder)
        write_reports(result, self.folder)
        return result

    def _message(self) -> str:
        result, verdict = self._result, self._verdict
        if verdict is None:
            verdict = verdict_sentence(result, self._notes.fallbacks, self._repro)
        untested = self._notes.fallbacks[:1] if self._blame and result.reason == "both_pass" else []
        return " ".join(filter(None, [*untested, self._blame, verdict]))


def _notes_on(finding: Finding, oracle: Oracle, failure: Failure | None) -> list[str]:
    if finding.span is None:
        return []
    notes = [what_was_seen_beyond(oracle, finding), note_on_skipped_tests(finding, oracle)]
    if failure and is_anonymous(failure) and not oracle.criterion.expect:
        notes.append(
            "Nothing identifies this failure, so another one would have been taken for it. Let the repro raise or "
            "print what went wrong, and name that in `expect`."
        )
    return list(filter(None, notes))


def _missing_days(finding: Finding) -> list[dt.date]:
    first, last = (side.build.date for side in finding.boundary) if finding.boundary else (None, None)
    if first is None or last is None:
        return []
    published = {finding.timeline[at].build.date for at in finding.between}
    return [day for step in range(1, (last - first).days) if (day := first + dt.timedelta(days=step)) not in published]
