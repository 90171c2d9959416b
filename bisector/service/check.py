"""One repro on the newest nightly: what that says, given what is known of the repro."""

import datetime as dt

from bisector.failure import is_api_error, same_failure
from bisector.model.build import Build, Candidate
from bisector.model.failure import Failure
from bisector.oracle import Finding
from bisector.service.inquiry import Inquiry
from bisector.service.sameness import is_failure_of
from bisector.service.state import Incident, Outcome, Standing

Reading = tuple[Outcome, str]

_PASSES_REMEMBERED = 8
_SUSPECT_FOR = dt.timedelta(days=90)  # after a stray failure, a few runs that agree prove too little
_NOT_WORSE = ("both_pass", "ends_swapped")


class Check:
    """`run` brings `standing` up to date, apart from the outcome that it returns."""

    def __init__(self, inquiry: Inquiry, standing: Standing, digest: str) -> None:
        self._inquiry = inquiry
        self._oracle = inquiry.oracle
        self._newest = inquiry.newest
        self._standing = standing
        self._digest = digest
        self._incident = standing.open_incident

    def run(self) -> Reading:
        outcome, detail = self._read()
        if outcome == "flaky":
            self._standing.flaked_on = self._inquiry.tonight.date
        return outcome, detail

    def _read(self) -> Reading:
        incident, inquiry = self._incident, self._inquiry
        if incident and incident.flaky:
            self._oracle.assume_flaky()
        first = inquiry.run(self._newest)
        if first.outcome == "passed" and self._oracle.is_flaky and not self._oracle.criterion.metric:
            self._oracle.verdict(Candidate(self._newest))
        if inquiry.failures(self._newest):
            return self._failing()
        if first.outcome == "unusable" or self._oracle.criterion.verdict(first) == "other_failure":
            self._standing.settled = first.lasting
            return "unusable", self._oracle.criterion.detail(first) or ""
        if incident and incident.failure.kind != "metric":
            return self._maybe_fixed(incident)
        return self._measured() if self._oracle.criterion.metric else self._passing()

    def _passing(self, outcome: Outcome = "passing", detail: str = "") -> Reading:
        self._standing.passed = [*self._inquiry.older_passes, self._inquiry.tonight][-_PASSES_REMEMBERED:]
        self._standing.passed_digest = self._digest
        return outcome, detail

    def _failing(self) -> Reading:
        inquiry, incident = self._inquiry, self._incident
        failure = inquiry.focus(self._newest)
        if incident and not incident.doubt:
            return self._still_broken(incident, failure)
        if inquiry.control is None:
            return self._without_control(failure.headline)
        flaked_on = self._standing.flaked_on
        if flaked_on and inquiry.tonight.date - flaked_on <= _SUSPECT_FOR:
            self._oracle.assume_flaky()
        if not inquiry.fails(self._newest, lambda other: self._is_sought(other, failure), times=2):
            return "flaky", f"It failed this way in 1 of {len(inquiry.seen(self._newest))} runs: {failure.headline}"
        good = self._good_build(inquiry.control)
        if good is None:
            return self._control_failed(inquiry.control, failure.headline)
        # Far cheaper than a search that has nothing to find.
        if self._oracle.is_flaky and not self._oracle.fails_more_often(Candidate(good), Candidate(self._newest)):
            return "flaky", f"It fails now and then, and not clearly more than on {good.version}: {failure.headline}"
        return self._searched(inquiry.search(good, "regression"), failure.headline)

    def _is_sought(self, other: Failure, failure: Failure) -> bool:
        return bool(self._oracle.criterion.expect) or same_failure(failure, other)

    def _without_control(self, what: str) -> Reading:
        if self._inquiry.older_passes:
            return "unclear", f"{what}. No older nightly is left to compare with."
        return "never_passed", f"No pass is on record, so no build is blamed; `bisect run` finds an older break: {what}"

    def _good_build(self, control: Build) -> Build | None:
        """A build that passed before and still does. If the bug comes and goes, the last pass may have been luck."""
        inquiry = self._inquiry
        is_good = inquiry.passes_repeatedly(control)
        if self._comes_and_goes(control) or self._comes_and_goes(self._newest):
            self._oracle.assume_flaky()
        older = inquiry.locate(inquiry.older_passes[0]) if self._oracle.is_flaky else None
        if older and inquiry.passes_repeatedly(older):
            return older
        return control if is_good else None

    def _comes_and_goes(self, build: Build) -> bool:
        return {each.outcome for each in self._inquiry.seen(build)} >= {"passed", "failed"}

    def _control_failed(self, control: Build, what: str) -> Reading:
        if self._comes_and_goes(control) or self._comes_and_goes(self._newest):
            return "flaky", f"It fails now and then, on {control.version} too: {what}"
        if self._standing.passed_digest != self._digest:
            return "never_passed", f"Since it was edited, it does not pass on {control.version} either: {what}"
        return "machine", (
            f"{control.version} passed before and does not now, so the machine or the repro's data has changed and no "
            f"build is blamed: {what}"
        )

    def _searched(self, finding: Finding, what: str) -> Reading:
        if not self._can_be_trusted(finding):
            if self._oracle.is_flaky or self._comes_and_goes(self._newest):
                return "flaky", f"It fails now and then, and no build could be shown to be the cause: {what}"
            return "unclear", f"The search ended without a boundary ({finding.reason}): {what}"
        result, change = self._inquiry.report(finding)
        if result.failure is None or (result.reason == "untestable" and not result.untestable):
            self._standing.run = result.id  # the two sides differ in more than torch
            return "unclear", " ".join([result.message, *result.notes[-1:]])
        for earlier in self._standing.incidents:
            earlier.lapsed = earlier.fix is None
        incident = Incident(
            failure=result.failure,
            broke=change,
            last_bad=self._inquiry.tonight,
            digest=self._digest,
            flaky=self._oracle.is_flaky,
            api_error=is_api_error(result.failure),
        )
        self._standing.incidents.append(incident)
        self._standing.passed, self._standing.passed_digest = [change.before], self._digest
        return "broken", result.failure.headline

    def _can_be_trusted(self, finding: Finding) -> bool:
        if finding.boundary is None:
            return False
        reason = finding.reason
        if self._oracle.criterion.metric:
            return reason != "budget" and (reason != "gradual" or len(finding.timeline) > 2)
        if any(self._comes_and_goes(side.build) for side in finding.boundary):
            self._oracle.assume_flaky()
        sides = finding.sides(finding.boundary)
        return not self._oracle.is_flaky or (reason != "budget" and self._oracle.fails_more_often(*sides))

    def _still_broken(self, incident: Incident, failure: Failure) -> Reading:
        inquiry = self._inquiry
        if inquiry.fails(self._newest, lambda each: is_failure_of(incident, each, self._digest), times=1, tries=2):
            incident.last_bad, incident.changed_to = inquiry.tonight, None
            incident.flaky |= self._comes_and_goes(self._newest)
            return "broken", incident.failure.headline
        if self._comes_and_goes(self._newest):
            return "flaky", f"It failed in one run and passed in another: {failure.headline}"
        if inquiry.control and inquiry.fails(inquiry.control, lambda each: same_failure(failure, each), 1, tries=1):
            return self._control_failed(inquiry.control, failure.headline)
        incident.last_bad, incident.changed_to = inquiry.tonight, failure
        return "changed", failure.headline

    def _maybe_fixed(self, incident: Incident) -> Reading:
        inquiry = self._inquiry
        if not inquiry.passes_repeatedly(self._newest):
            return self._not_steady(incident)
        bad = self._bad_build(incident)
        if bad is None:
            return self._unconfirmed(incident)
        inquiry.focus(bad)
        finding = inquiry.search(bad, "fix")
        is_proven = not inquiry.failures(self._newest) and self._can_be_trusted(finding)
        if inquiry.failures(self._newest):
            return self._not_steady(incident)
        if not is_proven and self._oracle.is_flaky:
            return "flaky", f"It passes, but fails too seldom on {bad.version} to prove a fix."
        return self._fixed(incident, finding)

    def _not_steady(self, incident: Incident) -> Reading:
        if not self._inquiry.failures(self._newest):
            return "unusable", "It passed, and then could not be tested."
        return self._still_broken(incident, self._inquiry.focus(self._newest))

    def _bad_build(self, incident: Incident) -> Build | None:
        """A build that had the failure, and has it now."""

        def is_known(failure: Failure) -> bool:
            changed = incident.changed_to
            return is_failure_of(incident, failure, self._digest) or bool(changed and same_failure(changed, failure))

        builds = filter(None, map(self._inquiry.locate, (incident.last_bad, incident.broke.after)))
        tries = 1 if incident.doubt else None
        return next((build for build in builds if self._inquiry.fails(build, is_known, times=1, tries=tries)), None)

    def _unconfirmed(self, incident: Incident) -> Reading:
        incident.lapsed = incident.digest != self._digest
        cause = "The repro was edited, and" if incident.lapsed else "Newer builds pass, but"
        incident.doubt = f"{cause} the failure no longer shows on {incident.last_bad.version}, so no fix is proven."
        return self._passing("unconfirmed", incident.doubt)

    def _fixed(self, incident: Incident, finding: Finding) -> Reading:
        if finding.boundary is None:
            return self._unconfirmed(incident)
        result, change = self._inquiry.report(finding)
        for each in self._standing.incidents:
            if each.is_open:
                each.fix, each.doubt = change, None
        self._standing.passed, self._standing.passed_digest = [self._inquiry.tonight], self._digest
        return "fixed", result.message

    def _measured(self) -> Reading:
        """Yesterday's figure says nothing of today's machine, so the last good build is measured again."""
        inquiry, incident, control = self._inquiry, self._incident, self._inquiry.control
        if control is None:
            verdict = self._oracle.verdict(Candidate(self._newest))
            return self._passing() if verdict == "pass" else self._without_control(self._figure())
        is_broken = incident is not None and not incident.doubt
        finding = inquiry.compare(control) if is_broken else inquiry.search(control, "regression")
        reason = finding.reason
        if reason in _NOT_WORSE:
            return self._recovered(incident) if incident and is_broken else self._passing()
        if finding.boundary is None and reason != "budget":
            return self._control_failed(control, self._figure())
        if incident and is_broken:
            incident.last_bad, incident.changed_to = inquiry.tonight, None
            return "broken", incident.failure.headline
        return self._searched(finding, self._figure())

    def _recovered(self, incident: Incident) -> Reading:
        bad = self._inquiry.locate(incident.broke.after if incident.changed_to else incident.last_bad)
        return self._fixed(incident, self._inquiry.search(bad, "fix")) if bad else self._unconfirmed(incident)

    def _figure(self) -> str:
        return self._oracle.criterion.detail(self._inquiry.seen(self._newest)[-1]) or ""
