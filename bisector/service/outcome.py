"""What the newest nightly's runs of one repro mean, given what is known of it. No I/O but through the oracle."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bisector.failure import is_api_error, same_failure
from bisector.model.build import Build, Candidate
from bisector.model.failure import Failure
from bisector.model.observation import Observation
from bisector.model.result import Direction, Result
from bisector.model.units import format_duration
from bisector.oracle import Finding, Oracle
from bisector.report.outline import cause_in_brief, pull_request_url
from bisector.service.issues import is_failure_of
from bisector.service.state import Change, Incident, Nightly, Outcome, ReproState

Decision = tuple[Outcome, str]  # with the words that explain it

_PASSES_REMEMBERED = 8
_SUSPECT_FOR = dt.timedelta(days=90)  # after a stray failure, a few runs that agree prove too little
_NOT_WORSE = ("both_pass", "ends_swapped")


@dataclass
class ReproCheck:
    """`decide` brings `state` up to date, apart from the outcome that it returns."""

    oracle: Oracle
    state: ReproState
    digest: str  # of the repro as it is now
    newest: Candidate
    passed: Sequence[Nightly]  # before the newest, oldest first
    locate: Callable[[Nightly], Candidate | None]  # that nightly, or what is left in its place
    search: Callable[[Build, Direction], Finding]  # from this build to the newest
    conclude: Callable[[Finding], tuple[Finding, Result]]  # goes on to the cause, and saves the report
    good: dt.date | None = None  # the nightly whose output the repro takes as right, if it names one

    def __post_init__(self) -> None:
        self._tonight = Nightly.of(self.newest.build)
        self._control = self.locate(self.passed[-1]) if self.passed else None
        self._incident = self.state.open_incident
        self._truth = self.passed[0] if self.passed and self.oracle.criterion.compare else None

    def decide(self) -> Decision:
        outcome, detail = self._decide()
        if outcome == "flaky":
            self.state.flaked_on = self._tonight.date
        if truth := self._truth:  # it stays, or small steps could add up unseen
            self.state.passed = [truth, *(each for each in self.state.passed if each.date > truth.date)]
        return outcome, detail

    def _decide(self) -> Decision:
        oracle, incident = self.oracle, self._incident
        if incident and incident.flaky:
            oracle.assume_flaky()
        first = oracle.first_run(self.newest).observation
        if first.outcome == "passed" and oracle.is_flaky and not oracle.criterion.metric:
            oracle.verdict(self.newest)
        if self._has_failed():
            return self._failing()
        if first.outcome == "unusable" or oracle.criterion.verdict(first) == "other_failure":
            self.state.settled = first.lasting
            return "unusable", oracle.criterion.detail(first) or ""
        if oracle.criterion.compare and (incident is None or incident.failure.kind == "difference"):
            return self._compared()
        if incident and incident.failure.kind != "metric":
            return self._maybe_fixed(incident)
        return self._measured() if oracle.criterion.metric else self._passing()

    def _passing(self, outcome: Outcome = "passing", detail: str = "") -> Decision:
        self._record_pass(self.passed)
        if overrun := self._overrun():
            slower = f"It is slower, not broken: it passed in {format_duration(overrun)} when given more than its"
            detail = f"{detail} {slower} `timeout`. Raise that; to find a slowdown, set `metric: seconds` too."
        return outcome, detail.strip()

    def _record_pass(self, earlier: Sequence[Nightly]) -> None:
        """A build that outlasts the timeout cannot be a control: it would look like a fault of the machine."""
        passed = (earlier or self.passed) if self._overrun() else [*earlier, self._tonight]
        self.state.passed, self.state.passed_digest = list(passed[-_PASSES_REMEMBERED:]), self.digest

    def _failing(self) -> Decision:
        oracle, incident, control = self.oracle, self._incident, self._control
        failure = self._seek_failure_of(self.newest)
        what = failure.headline
        if incident and not incident.doubt:
            return self._still_broken(incident, failure)
        if control is None:
            return self._without_control(what)
        if self.state.flaked_on and self._tonight.date - self.state.flaked_on <= _SUSPECT_FOR:
            oracle.assume_flaky()
        is_expected = bool(oracle.criterion.expect)
        if not oracle.fails_repeatedly(self.newest, lambda other: is_expected or same_failure(failure, other)):
            return "flaky", f"It failed this way in 1 of {len(self._seen(self.newest))} runs: {what}"
        good = self._good_build(control)
        if good is None:
            return self._control_failed(control, what)
        # Far cheaper than a search that has nothing to find.
        if oracle.is_flaky and not oracle.fails_more_often(good, self.newest):
            return "flaky", f"It fails now and then, and not clearly more than on {good.label}: {what}"
        return self._broken_if_proven(self.search(good.build, "regression"), what)

    def _without_control(self, what: str) -> Decision:
        if self.passed:
            return "unclear", f"{what}. No older nightly is left to compare with."
        return "never_passed", f"No nightly is known to pass, so no build is blamed. It fails with {what}"

    def _good_build(self, control: Candidate) -> Candidate | None:
        """A build that passed before and still does. If the bug comes and goes, the last pass may have been luck."""
        is_good = self.oracle.passes_repeatedly(control)
        if self._comes_and_goes(control, self.newest):
            self.oracle.assume_flaky()
        older = self.locate(self.passed[0]) if self.oracle.is_flaky else None
        if older and self.oracle.passes_repeatedly(older):
            return older
        return control if is_good else None

    def _control_failed(self, control: Candidate, what: str) -> Decision:
        if self._comes_and_goes(control, self.newest):
            return "flaky", f"It fails now and then, on {control.label} too: {what}"
        if self.state.passed_digest != self.digest:
            return "never_passed", f"Since it was edited, it does not pass on {control.label} either: {what}"
        return "machine", (
            f"{control.label} passed before and does not now, so the machine or the repro's data has changed and no "
            f"build is blamed: {what}"
        )

    def _broken_if_proven(self, finding: Finding, what: str) -> Decision:
        if not self._can_be_trusted(finding):
            return self._unproven(finding, what)
        final, result = self.conclude(finding)  # which may move the boundary
        if final.span != finding.span and not self._can_be_trusted(final):
            return self._unproven(final, what)
        if result.failure is None or self._is_on_unequal_terms(final, result):
            self.state.run = result.id
            return "unclear", result.message
        for earlier in self.state.incidents:
            earlier.lapsed = earlier.fix is None
        incident = Incident(
            failure=result.failure,
            broke=_change(final, result),
            last_bad=self._tonight,
            digest=self.digest,
            package=self.newest.build.package,
            flaky=self.oracle.is_flaky,
            api_error=is_api_error(result.failure),
            culprit=result.culprit.commit if result.culprit else None,
            cause_files=result.cause.files if result.cause else [],
            cause=cause_in_brief(result),
            pr=result.culprit.pr if result.culprit else None,
            pr_url=pull_request_url(result.culprit) if result.culprit else None,
        )
        self.state.incidents.append(incident)
        self.state.passed, self.state.passed_digest = [incident.broke.before], self.digest
        return "broken", result.failure.headline

    def _unproven(self, finding: Finding, what: str) -> Decision:
        if self.oracle.is_flaky or self._comes_and_goes(self.newest):
            return "flaky", f"It fails now and then, and no build could be shown to be the cause: {what}"
        if finding.reason == "both_pass" and self._overrun():
            return self._passing()
        if finding.reason == "both_fail":
            return self._control_failed(finding.ends[0], what)
        return "unclear", f"The search ended without a boundary ({finding.reason}): {what}"

    def _is_on_unequal_terms(self, finding: Finding, result: Result) -> bool:
        """A range that neither builds without a verdict nor two places of failure explain: more than torch differs."""
        fails_within = any(self.oracle.failures(finding.timeline[at]) for at in finding.between)
        return finding.reason == "untestable" and not (result.untestable or fails_within)

    def _can_be_trusted(self, finding: Finding) -> bool:
        if finding.boundary is None:
            return False
        reason = finding.reason
        if self.oracle.criterion.metric:
            return reason != "budget" and (reason != "gradual" or len(finding.timeline) > 2)
        if self._comes_and_goes(*finding.boundary):
            self.oracle.assume_flaky()
        sides = finding.sides(finding.boundary)
        return not self.oracle.is_flaky or (reason != "budget" and self.oracle.fails_more_often(*sides))

    def _still_broken(self, incident: Incident, failure: Failure) -> Decision:
        if self.oracle.still_fails(self.newest, lambda each: is_failure_of(incident, each, self.digest)):
            incident.last_bad, incident.changed_to = self._tonight, None
            incident.flaky |= self._comes_and_goes(self.newest)
            return "broken", incident.failure.headline
        if self._comes_and_goes(self.newest):
            return "flaky", f"It failed in one run and passed in another: {failure.headline}"
        if self._control and self.oracle.fails_at_once(self._control, lambda each: same_failure(failure, each)):
            return self._control_failed(self._control, failure.headline)
        incident.last_bad, incident.changed_to = self._tonight, failure
        return "changed", failure.headline

    def _maybe_fixed(self, incident: Incident) -> Decision:
        if not self.oracle.passes_repeatedly(self.newest):
            return self._not_steady(incident)
        bad = self._bad_build(incident)
        if bad is None:
            return self._unconfirmed(incident)
        self._seek_failure_of(bad)
        finding = self.search(bad.build, "fix")
        is_proven = not self._has_failed() and self._can_be_trusted(finding)
        if self._has_failed():
            return self._not_steady(incident)
        if not is_proven and self.oracle.is_flaky:
            return "flaky", f"It passes, but fails too seldom on {bad.label} to prove a fix."
        return self._fixed(incident, finding)

    def _not_steady(self, incident: Incident) -> Decision:
        if not self._has_failed():
            return "unusable", "It passed, and then could not be tested."
        return self._still_broken(incident, self._seek_failure_of(self.newest))

    def _bad_build(self, incident: Incident) -> Candidate | None:
        """A build that had the failure, and has it now."""

        def is_known(failure: Failure) -> bool:
            changed = incident.changed_to
            return is_failure_of(incident, failure, self.digest) or bool(changed and same_failure(changed, failure))

        fails = self.oracle.fails_at_once if incident.doubt else self.oracle.can_fail
        builds = filter(None, map(self.locate, (incident.last_bad, incident.broke.after)))
        return next((build for build in builds if fails(build, is_known)), None)

    def _unconfirmed(self, incident: Incident) -> Decision:
        incident.lapsed = incident.digest != self.digest
        cause = "The repro was edited, and" if incident.lapsed else "Newer builds pass, but"
        incident.doubt = f"{cause} the failure no longer shows on {incident.last_bad.version}, so no fix is proven."
        return self._passing("unconfirmed", incident.doubt)

    def _fixed(self, incident: Incident, finding: Finding) -> Decision:
        final, result = self.conclude(finding) if finding.boundary else (finding, None)
        if result is None or final.boundary is None:
            return self._unconfirmed(incident)
        for each in self.state.incidents:
            if each.is_open:
                each.fix, each.doubt = _change(final, result), None
        self._record_pass([])
        return "fixed", result.message

    def _measured(self) -> Decision:
        """Yesterday's figure says nothing of today's machine, so the last good build is measured again."""
        oracle, incident, control = self.oracle, self._incident, self._control
        if control is None:
            return self._passing() if oracle.verdict(self.newest) == "pass" else self._without_control(self._figure())
        is_broken = incident is not None and not incident.doubt
        if is_broken:
            finding = oracle.confirm(control, self.newest, "regression")
        else:
            finding = self.search(control.build, "regression")
        if finding.reason in _NOT_WORSE:
            return self._recovered(incident) if incident and is_broken else self._passing()
        if finding.boundary is None and finding.reason != "budget":
            return self._control_failed(control, self._figure())
        if incident and is_broken:
            incident.last_bad, incident.changed_to = self._tonight, None
            return "broken", incident.failure.headline
        return self._broken_if_proven(finding, self._figure())

    def _compared(self) -> Decision:
        """The build whose output is right runs again too, so another machine's digits are no regression."""
        oracle, incident = self.oracle, self._incident
        wanted = self._tonight.model_copy(update={"date": self.good}) if self.good else self._truth
        truth = (self.locate(wanted) if wanted else None) or self.newest
        oracle.compare_with(truth, [self.newest])
        if self._has_failed():
            return self._failing()
        if not oracle.outputs(truth):
            why = oracle.criterion.detail(self._seen(truth)[-1])
            return "unusable", f"{truth.label} gives no output to compare with; name a later nightly in `good`: {why}"
        self._truth = Nightly.of(truth.build)
        if incident and self._truth.date >= incident.broke.after.date:
            incident.lapsed, incident.doubt = True, f"The output of {truth.label} is now taken as right."
            if oracle.verdict(self.newest) == "pass":
                return self._passing("unconfirmed", incident.doubt)
        if oracle.verdict(self.newest) == "fail":
            what = oracle.failures(self.newest)[-1].headline
            if incident and not incident.doubt:
                incident.last_bad, incident.changed_to = self._tonight, None
                return "broken", what
            finding = self.search(truth.build, "regression")
            if finding.reason != "both_pass":  # else further runs showed it to be noise
                return self._broken_if_proven(finding, what)
        if not any(oracle.outputs(self.newest)):
            return "unusable", "It prints nothing, so there is nothing to compare."
        if oracle.all_output_varies:
            return "unusable", "All of its output varies from run to run, so nothing can be compared."
        if incident and not incident.doubt:
            return self._recovered(incident)
        is_first = truth == self.newest
        return self._passing(detail="Nothing was compared: its output is taken as right from now on." * is_first)

    def _recovered(self, incident: Incident) -> Decision:
        bad = self.locate(incident.broke.after if incident.changed_to else incident.last_bad)
        if bad and self.oracle.truth:
            self.oracle.compare_with(self.oracle.truth, [bad])
        return self._fixed(incident, self.search(bad.build, "fix")) if bad else self._unconfirmed(incident)

    def _seen(self, candidate: Candidate) -> list[Observation]:
        return [run.observation for run in self.oracle.runs(candidate)]

    def _has_failed(self) -> bool:
        return any(each.outcome == "failed" for each in self._seen(self.newest))

    def _comes_and_goes(self, *candidates: Candidate) -> bool:
        return any({each.outcome for each in self._seen(one)} >= {"passed", "failed"} for one in candidates)

    def _overrun(self) -> float:
        """The newest build's time, if it passed only because it was given more than the timeout."""
        seen = self._seen(self.newest)
        return max((each.seconds for each in seen if each.overran and each.outcome == "passed"), default=0.0)

    def _seek_failure_of(self, candidate: Candidate) -> Failure:
        self.oracle.seek_any_failure_of(candidate)
        failed = next(each for each in self._seen(candidate) if each.outcome == "failed")
        return next(reversed(self.oracle.failures(candidate)), failed.failures[0])

    def _figure(self) -> str:
        return next(filter(None, map(self.oracle.criterion.detail, reversed(self._seen(self.newest)))), "")


def _change(finding: Finding, result: Result) -> Change:
    assert finding.boundary
    before, after = (Nightly.of(side.build) for side in finding.boundary)
    return Change(before=before, after=after, exact=finding.status == "found", run=result.id)
