"""The runs that can be trusted: the machine is ruled out before a candidate is blamed."""

import statistics
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from bisector.model.build import Candidate
from bisector.model.errors import MachineError
from bisector.model.events import Note, Notes, Probed
from bisector.model.failure import MachineFault
from bisector.model.observation import Run, Terms, Trace, Verdict
from bisector.oracle.criterion import Criterion

_RETRIES_OF_A_TRANSIENT_FAULT = 2
_ROUNDS_TO_TELL_HOSTS_APART = 3
_HANG_FACTOR = 3  # rule 5: a hang outlasts three times the passing side's time
_LIMIT_FACTOR = 4  # with a margin, so that one slower pass does not make the hangs so far too short


class Runner(Protocol):
    """Runs one repro. The oracle needs nothing else of the world."""

    jobs: int

    def run(self, candidates: Sequence[Candidate], upcoming: Sequence[Candidate], terms: Terms) -> Iterable[Run]:
        """Each once, `jobs` at a time. What finished is given even if the rest fails."""

    def stored(self, candidate: Candidate) -> list[Run]: ...

    def trace(self, candidate: Candidate, terms: Terms, *, reuse: bool) -> Trace | None:
        """From a run of its own, which is stored apart from the others."""

    def set_reusable(self, run: Run, is_reusable: bool) -> None: ...

    def discard_stored(self) -> None:
        """Something outside the key has changed, so no stored run of this repro counts any more."""

    def is_replaced(self, candidate: Candidate) -> bool:
        """Whether the index now serves other bytes under its wheel's name."""

    def with_same_dependencies(
        self, before: Candidate, after: Candidate
    ) -> tuple[tuple[Candidate, Candidate], list[str]]: ...

    def content_key(self, candidate: Candidate) -> str | None:
        """The same for two that differ in nothing but their version, where that is worth asking."""

    def install_cost(self, candidate: Candidate) -> float:
        """Seconds on top of a run."""

    def focus(self, before: Candidate, after: Candidate, *, is_final: bool) -> None:
        """A hint: the search now lies between these two."""


class MachineFaultError(MachineError):
    """A run failed in a way that is known to come from the machine, and no control run showed otherwise."""

    def __init__(self, run: Run, fault: MachineFault, control: str) -> None:
        failures = run.observation.failures
        what = failures[0].headline if failures else run.observation.detail
        super().__init__(
            f"This looks like a fault of the machine, so no build is blamed. {fault.advice} "
            f"On {run.candidate.label}: {what} ({control})."
        )
        self.run = run


class NoControlError(MachineFaultError):
    """A build that passes could still show that the machine is sound."""


class TrustedRuns:
    def __init__(
        self, runner: Runner, criterion: Callable[[], Criterion], timeout: float, notes: Notes, *, reuse: bool
    ) -> None:
        self._runner = runner
        self._criterion = criterion
        self._timeout = timeout
        self._notes = notes
        self._reuses = reuse
        self._runs: dict[Candidate, list[Run]] = {}
        self._terms = Terms()
        self._passing_time = 0.0
        self.measured_on: str | None = None  # the host of all of a metric's runs
        self._faulted: set[Candidate] = set()
        self._checked_for_replacement: set[Candidate] = set()
        self._vindicated: set[str] = set()  # ids of faults that a control run has shown to be a build's own

    @property
    def host(self) -> str | None:
        """The only one that is used, if that has been decided."""
        return self._terms.host

    def all(self) -> list[Run]:
        """In the order in which they happened."""
        return sorted((run for runs in self._runs.values() for run in runs), key=lambda run: run.id)

    def of(self, candidate: Candidate) -> list[Run]:
        if candidate not in self._runs:
            self._runs[candidate] = self._runner.stored(candidate) if self._reuses else []
            if self._runs[candidate]:
                self._drop_short_timeouts(candidate)
        return self._runs[candidate]

    def add(
        self,
        candidates: Sequence[Candidate],
        upcoming: Sequence[Candidate],
        control: Candidate | None,
        host: str | None,
        *,
        is_steady: bool,
        side_by_side: bool = False,
    ) -> list[Run]:
        """One new run of each. `control` is said to pass."""
        self.forget_replaced(candidates)
        for candidate in candidates:
            self.of(candidate)  # load what is stored before adding to it
        criterion = self._criterion()
        seeks_hang = any(each.hang for each in criterion.expect) or (
            criterion.learned is not None and criterion.learned.kind == "hang"
        )
        # A hang would be run again alone, so with one job it is cheaper to be alone at once.
        alone = criterion.metric is not None or (seeks_hang and self._runner.jobs == 1)
        terms = replace(self._terms, alone=alone, side_by_side=side_by_side, host=self._terms.host or host)
        trusted, doubtful = [], []
        for run in self._runner.run(candidates, upcoming, terms):
            if run.observation.needs_solitude or self._fault(run):
                doubtful.append(run)
            else:
                trusted.append(self._accept(run))
        trusted += [self._accept(self._resolve_doubt(run, control)) for run in doubtful]
        for run in trusted if is_steady else ():
            self._compare_hosts(run, control)
        return trusted

    def trace(self, candidate: Candidate) -> Trace | None:
        return self._runner.trace(candidate, self._terms, reuse=self._reuses)

    def forget_replaced(self, candidates: Sequence[Candidate]) -> bool:
        """Drop what is known of wheels that the index now serves with other bytes. Returns whether there were any."""
        unchecked = [each for each in dict.fromkeys(candidates) if each not in self._checked_for_replacement]
        self._checked_for_replacement.update(unchecked)
        replaced = [candidate for candidate in unchecked if self._runner.is_replaced(candidate)]
        for candidate in replaced:
            self._runs[candidate] = []
            self._notes.listener(Note(f"The wheel of {candidate.label} was replaced on the index, so it is run anew."))
        return bool(replaced)

    def discard(self, is_stale: Callable[[Run], bool]) -> None:
        """These runs, and all that are stored."""
        self._runner.discard_stored()
        self._reuses = False
        self.forget(lambda run: run.stored or is_stale(run))

    def redo_setup(self, candidates: Sequence[Candidate]) -> None:
        """From now on `setup` is run afresh in each environment, and the runs of these so far do not count."""
        self._terms = replace(self._terms, setup_round=uuid.uuid4().hex)
        self.forget(lambda run: run.candidate in candidates)

    def keep_to(self, host: str | None, candidates: Sequence[Candidate] | None) -> None:
        """From now on runs are made there, or anywhere. Those of `candidates`, or of all, on other hosts are void."""
        self._terms = replace(self._terms, host=host)
        self.forget(lambda run: run.observation.host != host and (candidates is None or run.candidate in candidates))

    def forget(self, is_void: Callable[[Run], bool]) -> None:
        for runs in self._runs.values():
            for run in [run for run in runs if is_void(run)]:
                runs.remove(run)
                self._runner.set_reusable(run, False)

    def _verdict(self, run: Run) -> Verdict:
        return self._criterion().verdict(run.observation)

    def _accept(self, run: Run) -> Run:
        observation = run.observation
        if self._criterion().metric and observation.outcome != "unusable":
            self._measure_on(observation.host)
        self.of(run.candidate).append(run)
        if observation.is_in_doubt and self._verdict(run) != "unusable":
            self._runner.set_reusable(run, True)
        criterion = self._criterion()
        said = (
            self._verdict(run),
            observation.seconds,
            criterion.detail(observation),
            criterion.can_judge(observation),
        )
        self._notes.listener(Probed(run.candidate.label, *said))
        self._drop_short_timeouts(run.candidate)
        return run

    def _measure_on(self, host: str) -> None:
        """Alike hosts still differ in speed. An executor leaves one only if it is lost, and its samples go with it."""
        if self.measured_on not in (None, host):
            self._notes.add(f"{self.measured_on} dropped out, so the measurements start again on {host}.")
            self.forget(lambda run: run.observation.host == self.measured_on)
        self.measured_on = host

    def _drop_short_timeouts(self, candidate: Candidate) -> None:
        """Rule 5: where passing takes much of the timeout, runs get longer before one is called a hang."""
        passes = [run.observation for run in self._runs[candidate] if run.observation.outcome == "passed"]
        in_time = [each.seconds for each in passes if not each.overran]
        self._passing_time = max(self._passing_time, statistics.median(in_time or [0.0]))
        if _HANG_FACTOR * self._passing_time > self._timeout:
            self._terms = replace(self._terms, time_limit=_LIMIT_FACTOR * self._passing_time)
            least = _HANG_FACTOR * self._passing_time
            self.forget(lambda run: run.observation.timed_out and run.observation.seconds < least)

    def _fault(self, run: Run) -> MachineFault | None:
        return None if self._criterion().is_expected(run.observation) else run.observation.suspicion

    def _resolve_doubt(self, run: Run, control: Candidate | None) -> Run:
        if run.observation.needs_solitude:
            run = self._again(run.candidate)
        for _ in range(_RETRIES_OF_A_TRANSIENT_FAULT):
            if (fault := self._fault(run)) and fault.transient and fault.id not in self._vindicated:
                run = self._again(run.candidate)
        fault = self._fault(run)
        if fault is None:
            return run
        self._run_control(run, fault, control)
        if fault.id not in self._vindicated:
            # The machine may have recovered just before the control, so the failure must outlast it.
            run = self._again(run.candidate, run.observation.host)
            if (again := self._fault(run)) and again.id != fault.id:
                raise MachineFaultError(run, again, f"the run before met another fault, {fault.id}")
            self._vindicated |= {fault.id} if again else set()
        return run

    def _run_control(self, run: Run, fault: MachineFault, said_to_pass: Candidate | None) -> None:
        """Raises unless a build that is known to work, and has never shown a fault, works now."""
        self._faulted.add(run.candidate)
        # For a build that did not get as far as the repro, any that does get there clears the machine.
        working = ("passed", "failed") if run.observation.outcome == "unusable" else ("passed",)
        known = [each.candidate for each in self.all() if each.observation.outcome in working]
        control = next((each for each in reversed(known) if each not in self._faulted), said_to_pass)
        if control is None:
            raise NoControlError(run, fault, "no build is known to pass, so no control run could make sure")
        self.of(control)
        check = self._again(control, run.observation.host)
        if check.observation.outcome not in working or self._fault(check):
            raise MachineFaultError(run, fault, f"a control run on {control.label}, which should pass, did not")
        self._accept(check)

    def _compare_hosts(self, run: Run, control: Candidate | None) -> None:
        """A candidate that fails on one host and passes on another says more about the hosts than about itself."""
        here, runs = run.observation.host, self.of(run.candidate)
        passed_on = [each.observation.host for each in runs if each.observation.outcome == "passed"]
        if run not in runs or run.observation.outcome != "failed" or not passed_on or here in passed_on:
            return
        for host, outcome in [(passed_on[0], "passed"), (here, "failed")] * _ROUNDS_TO_TELL_HOSTS_APART:
            seen = self._accept(self._again(run.candidate, host)).observation
            if (seen.host, seen.outcome) != (host, outcome):
                return
        if control and self._accept(self._again(control, here)).observation.outcome == "passed":
            self._notes.add(f"The failure shows on {here} and not on {passed_on[0]}, so only {here} is used.")
            self._terms = replace(self._terms, host=here)
            self.forget(lambda each: each.observation.host != here)
        else:
            self._notes.add(f"Builds that pass elsewhere fail on {here}, so it is left out and its runs do not count.")
            self._terms = replace(self._terms, faulty_hosts=self._terms.faulty_hosts | {here})
            self.forget(lambda each: each.observation.host == here)

    def _again(self, candidate: Candidate, host: str | None = None) -> Run:
        (run,) = self._runner.run([candidate], (), replace(self._terms, alone=True, host=self._terms.host or host))
        return run
