"""Gather observations that can be trusted: the machine is ruled out before a build is blamed."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from bisector.judge.verdicts import Criterion, commonest_failure
from bisector.model.build import Subject
from bisector.model.errors import MachineError
from bisector.model.events import Listener, Note, Probed
from bisector.model.failure import Failure, MachineFault
from bisector.model.observation import Verdict
from bisector.repro import Repro
from bisector.runner.runner import Prober, Trial, is_in_doubt, needs_solitude

_RETRIES_OF_A_TRANSIENT_FAULT = 2
_RUNS_TO_TRUST_A_FLAKY_PASS = 12
_RUNS_OF_A_METRIC = 3


class MachineFaultError(MachineError):
    """A run failed in a way that is known to come from the machine, and no control run showed otherwise."""

    def __init__(self, trial: Trial, fault: MachineFault, control: str) -> None:
        failures = trial.observation.failures
        what = failures[0].headline if failures else trial.observation.detail
        super().__init__(
            f"This looks like a fault of the machine, so no build is blamed. {fault.advice} "
            f"On {trial.subject.label}: {what} ({control})."
        )
        self.trial = trial


class NoControlError(MachineFaultError):
    """A build that passes could still show that the machine is sound."""


class Judge:
    def __init__(self, prober: Prober, repro: Repro, listener: Listener, *, fresh: bool = False) -> None:
        self.prober = prober
        self.listener = listener
        self.criterion = Criterion(repro.expect, metric=repro.metric)
        self.is_flaky = repro.flaky
        self.said_to_pass: Subject | None = None  # the control, until a build has been seen to pass
        self._teacher: Subject | None = None
        self._reuses = not fresh and repro.metric is None
        self._trials: dict[Subject, list[Trial]] = {}
        self._faulted: set[Subject] = set()
        self._checked_for_replacement: set[Subject] = set()
        self._vindicated: set[str] = set()  # ids of faults that a control run has shown to be a build's own

    @property
    def trials(self) -> list[Trial]:
        """All that count, in the order in which they happened."""
        return sorted((trial for trials in self._trials.values() for trial in trials), key=lambda trial: trial.id)

    def history(self, subject: Subject) -> list[Trial]:
        if subject not in self._trials:
            self._trials[subject] = self.prober.stored(subject) if self._reuses else []
        return self._trials[subject]

    def verdict(self, trial: Trial) -> Verdict:
        return self.criterion.verdict(trial.observation)

    def failure_on(self, subject: Subject) -> Failure | None:
        """The failure that is sought, as this subject last showed it."""
        failures = (self.criterion.sought_in(trial.observation) for trial in reversed(self.history(subject)))
        return next(filter(None, failures), None)

    def learn_from(self, subject: Subject) -> None:
        """Without `expect`, the failure sought is this subject's. Only the first call counts."""
        self._teacher = self._teacher or subject
        self._learn()

    def forget_replaced(self, subjects: Sequence[Subject]) -> bool:
        """Drop what is known of wheels that the index now serves with other bytes. Returns whether there were any."""
        unchecked = [each for each in dict.fromkeys(subjects) if each not in self._checked_for_replacement]
        self._checked_for_replacement.update(unchecked)
        replaced = [subject for subject in unchecked if self.prober.orders.forget_if_replaced(subject.build)]
        for subject in replaced:
            self._trials[subject] = []
            self.listener(Note(f"The wheel of {subject.build.version} was replaced on the index, so it is run anew."))
        return bool(replaced)

    def observe(self, subjects: Sequence[Subject], likely_next: Sequence[Subject] = ()) -> list[Trial]:
        """One new, trusted trial of each subject."""
        self.forget_replaced(subjects)
        for subject in subjects:
            self.history(subject)  # load what is stored before we add to it
        learned = self.criterion.learned
        seeks_hang = any(each.hang for each in self.criterion.expect) or (learned and learned.kind == "hang")
        # A hang would be run again alone, so with one job it is cheaper to be alone at once.
        alone = self.criterion.metric is not None or bool(seeks_hang and self.prober.jobs == 1)
        trusted, doubtful = [], []
        for trial in self.prober.run(subjects, likely_next, alone=alone):
            if self._is_doubtful(trial):
                doubtful.append(trial)
            else:
                trusted.append(self._accept(trial))
        return trusted + [self._accept(self._resolve_doubt(trial)) for trial in doubtful]

    def settle(self, subject: Subject) -> Verdict:
        """One verdict for a subject, from stored runs or as few new ones as the kind of bug allows."""
        while True:
            verdicts = Counter(self.verdict(trial) for trial in self.history(subject))
            if self.criterion.metric:
                if verdicts.total() >= _RUNS_OF_A_METRIC or verdicts["unusable"]:
                    return verdicts.most_common(1)[0][0]
            elif verdicts["fail"]:
                return "fail"
            elif verdicts["pass"] >= (_RUNS_TO_TRUST_A_FLAKY_PASS if self.is_flaky else 1):
                return "pass"
            elif verdicts.total() > 2 * verdicts["pass"]:
                return "other_failure" if verdicts["other_failure"] else "unusable"
            self.observe([subject])

    def _accept(self, trial: Trial) -> Trial:
        self.history(trial.subject).append(trial)
        self._learn()
        observation = trial.observation
        if is_in_doubt(observation) and self.verdict(trial) != "unusable":
            self.prober.allow_reuse(trial)
        detail = self.criterion.detail(observation)
        self.listener(Probed(trial.subject.label, self.verdict(trial), observation.seconds, detail))
        return trial

    def _learn(self) -> None:
        if self._teacher is None or self.criterion.metric:
            return
        seen = [trial.observation for trial in self.history(self._teacher)]
        if self.criterion.expect:
            # A build that cannot be imported is untestable, unless that is the very bug of the failing end.
            at_import = not any(observation.outcome == "failed" for observation in seen)
            self.criterion = dataclasses.replace(self.criterion, at_import=at_import)
        else:
            self.criterion = dataclasses.replace(self.criterion, learned=commonest_failure(seen))

    def _fault(self, trial: Trial) -> MachineFault | None:
        return None if self.criterion.is_expected(trial.observation) else trial.observation.suspicion

    def _is_doubtful(self, trial: Trial) -> bool:
        return needs_solitude(trial.observation) or self._fault(trial) is not None

    def _resolve_doubt(self, trial: Trial) -> Trial:
        if needs_solitude(trial.observation):
            trial = self._again(trial.subject)
        for _ in range(_RETRIES_OF_A_TRANSIENT_FAULT):
            if (fault := self._fault(trial)) and fault.transient and fault.id not in self._vindicated:
                trial = self._again(trial.subject)
        fault = self._fault(trial)
        if fault is None:
            return trial
        self._run_control(trial, fault)
        if fault.id not in self._vindicated:
            # The machine may have recovered just before the control, so the failure must outlast it.
            trial = self._again(trial.subject)
            if (again := self._fault(trial)) and again.id != fault.id:
                raise MachineFaultError(trial, again, f"the run before met another fault, {fault.id}")
            self._vindicated |= {fault.id} if again else set()
        return trial

    def _run_control(self, trial: Trial, fault: MachineFault) -> None:
        """Raises unless a build that is known to work, and has never shown a fault, works now."""
        self._faulted.add(trial.subject)
        # For a build that did not get as far as the repro, any that does get there clears the machine.
        working = ("passed", "failed") if trial.observation.outcome == "unusable" else ("passed",)
        known = [each.subject for each in self.trials if each.observation.outcome in working]
        control = next((each for each in reversed(known) if each not in self._faulted), self.said_to_pass)
        if control is None:
            raise NoControlError(trial, fault, "no build is known to pass, so no control run could make sure")
        self.history(control)
        check = self._again(control)
        if check.observation.outcome not in working or self._fault(check):
            raise MachineFaultError(trial, fault, f"a control run on {control.label}, which should pass, did not")
        self._accept(check)

    def _again(self, subject: Subject) -> Trial:
        (trial,) = self.prober.run([subject], alone=True)
        return trial
