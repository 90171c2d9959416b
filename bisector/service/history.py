"""What a check saw on nightlies other than the newest, for the grid and the pin. Pure."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisector.model.build import Build, Candidate
from bisector.model.observation import Verdict
from bisector.oracle import Oracle
from bisector.repro import Metric
from bisector.service.state import Nightly, Outcome, ReproState
from bisector.store.tables import Night

_OUTCOMES: dict[Verdict, Outcome] = {
    "pass": "passing",
    "fail": "broken",
    "other_failure": "unusable",
    "unusable": "unusable",
}


@dataclass(frozen=True)
class TestedNightly:
    nightly: Nightly
    verdict: Verdict
    detail: str
    value: float | None  # of the repro's metric


def tested_nightlies(oracle: Oracle, metric: Metric | None) -> list[TestedNightly]:
    """Experiments say nothing of a build as it was published."""
    runs = oracle.all_runs()
    builds = dict.fromkeys(run.candidate.build for run in runs if run.candidate == Candidate(run.candidate.build))
    return [_tested(oracle, build, metric) for build in builds if build.date]


def _tested(oracle: Oracle, build: Build, metric: Metric | None) -> TestedNightly:
    runs = oracle.runs(Candidate(build))
    worst = next((run for run in runs if oracle.verdict_of(run) != "pass"), runs[0])
    verdict, measured = oracle.verdict_of(worst), [run.observation.metrics for run in runs]
    values = [each[metric.name] for each in measured if metric and metric.name in each]
    if oracle.criterion.metric:  # noise sends single runs over the line
        verdicts = list(map(oracle.verdict_of, runs))
        verdict = max(verdicts, key=verdicts.count)
    detail = "" if verdict == "pass" else oracle.criterion.detail(worst.observation) or ""
    return TestedNightly(Nightly.of(build), verdict, detail, statistics.median(values) if values else None)


def take_in(state: ReproState, tested: Sequence[TestedNightly]) -> Iterator[Night]:
    """Note them in the state, and give their nights. A pass within a regression was luck, and counts for nothing."""
    for each in tested:
        nightly, has_passed = each.nightly, each.verdict == "pass"
        if not (has_passed and state.was_broken_on(nightly.date)):
            state.note(nightly, has_passed=has_passed)
            is_unexplained = each.verdict == "fail" and state.outcome == "never_passed"
            outcome = "never_passed" if is_unexplained else _OUTCOMES[each.verdict]
            yield Night(str(nightly.date), nightly.version, outcome, each.detail, each.value)
