"""What a candidate does, and whether two candidates differ: the one place that says how many runs prove it."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bisector.model.build import Candidate
from bisector.model.errors import CancelledError, MachineError
from bisector.model.events import Notes, Window
from bisector.model.failure import Failure
from bisector.model.observation import Run, Trace, Verdict
from bisector.model.result import Direction
from bisector.oracle.criterion import Criterion, commonest_failure
from bisector.oracle.guide import Guide
from bisector.oracle.runs import Runner, TrustedRuns
from bisector.oracle.side_by_side import Width, disagree, may_have_collided, was_seen_apart, widened
from bisector.oracle.timeline import Finding, Span, Timeline
from bisector.oracle.truth import Outputs, Truth
from bisector.oracle.twins import Twins
from bisector.search import Ask, Conclusion, MetricGoal, Probe, Problem, best_so_far, next_step, runs_for_a_guess
from bisector.search.ends import FAILING_END_TRIES, FLAKY_FAILING_END_TRIES

_RUNS_OF_A_FLAKY_PASS = 12
_RUNS_OF_A_STEADY_PASS = 3
_RUNS_OF_A_METRIC = 3
_CHANCE = 0.005
_LEAD, _LEAD_PER_STRAY, _MOST_STRAYS, _MOST_PAIRS = 10, 4, 2, 120


@dataclass(frozen=True)
class Confirmation:
    """How many more runs each side of a boundary gets, once it is chosen."""

    passing: int = Problem.confirm_passing
    failing: int = Problem.confirm_failing

    @staticmethod
    def of(runs: int | None) -> "Confirmation":
        return Confirmation() if runs is None else Confirmation(runs, runs)

    @staticmethod
    def every_night() -> "Confirmation":
        """A check that runs every night has many chances to err."""
        return Confirmation(5, 3)


class Oracle:
    def __init__(
        self,
        runner: Runner,
        criterion: Criterion,
        notes: Notes,
        *,
        timeout: float,
        confirmation: Confirmation | None = None,
        flaky: bool = False,
        reuse: bool = True,
        control: Candidate | None = None,
        guide: Guide | None = None,
        width: Width | None = None,
    ) -> None:
        """`control` is said to pass. It stands in for a control run until a candidate has been seen to."""
        self.jobs = runner.jobs
        self._runner = runner
        self._given = criterion
        self._notes = notes
        self._confirmation = confirmation or Confirmation()
        self._may_be_flaky = flaky
        self._control = control
        self._guide = guide
        self._width = width
        self._twins = Twins(
            runner.content_key, self.runs, self.verdict_of, lambda: not (self.criterion.metric or self.is_flaky)
        )
        self._bad_end: Candidate | None = None
        self._cut_from: tuple[str | None, Finding] | None = None  # where and between what a metric's cut was measured
        self._truth = Truth(self.runs)
        self._learned: tuple[object, Criterion] = ((), criterion)
        self._runs = TrustedRuns(runner, lambda: self.criterion, timeout, notes, reuse=reuse and not criterion.metric)

    @property
    def criterion(self) -> Criterion:
        """Without `expect`, the failure sought is the bad end's: with `compare`, its output, unless it crashes."""
        compare, bad_end = self._given.compare, self._bad_end
        if compare and not (bad_end and self.runs(bad_end) and not self._truth.finishes(bad_end)):
            compare = self._truth.applied_to(compare, flaky=self._may_be_flaky)
            return replace(self._given, compare=compare, only_differences=bad_end is not None)
        if self._bad_end is None or self._given.metric:
            return self._given
        runs = self._runs.of(self._bad_end)
        if self._learned[0] != (state := (self._given, [run.id for run in runs])):
            seen = [run.observation for run in runs]
            if self._given.expect:
                # A build that cannot be imported is untestable, unless that is the very bug of the bad end.
                learned = replace(self._given, at_import=not any(each.outcome == "failed" for each in seen))
            else:
                learned = replace(self._given, learned=commonest_failure(seen, at_import=self._given.learns_at_import))
            self._learned = state, replace(learned, compare=None)
        return self._learned[1]

    @property
    def is_flaky(self) -> bool:
        """It was said to be, or one candidate has both passed and failed."""
        if self._may_be_flaky or self._given.metric:
            return self._may_be_flaky
        return disagree(self._runs.all(), self.verdict_of)

    def assume_flaky(self) -> None:
        """For evidence from outside this search, such as earlier nights."""
        self._may_be_flaky = True

    def seek_failure_of(self, bad_end: Candidate) -> None:
        """Only the first call counts."""
        self._bad_end = self._bad_end or bad_end

    def seek_any_failure_of(self, bad_end: Candidate) -> None:
        """As above, but a repro's `expect` and `metric` do not hide another failure."""
        self._given = replace(self._given, metric=None, compare=None)
        failed = [run.observation for run in self.runs(bad_end) if run.observation.outcome == "failed"]
        if not any(map(self._given.is_expected, failed)):
            self._given = replace(self._given, expect=())
        self.seek_failure_of(bad_end)

    @property
    def truth(self) -> Candidate | None:
        """With `compare`, the build whose output is right."""
        return self._truth.good

    @property
    def all_output_varies(self) -> bool:
        compare = self.criterion.compare
        return bool(compare and compare.comparison and compare.comparison.all_varies)

    def outputs(self, candidate: Candidate) -> list[Outputs]:
        """What is compared, from each run that ended well."""
        return self._truth.outputs(candidate)

    def compare_with(self, good: Candidate, others: Sequence[Candidate], *, any_size: bool = False) -> None:
        """Take this build's output as the truth from now on, and run until it is known where the others differ.

        Without a tolerance, a build fails if it has most of their difference, or with `any_size` any of it.
        """
        self._truth.good, self._truth.others, self._truth.is_pinned = good, tuple(others), True
        self._truth.cut = 0.0 if any_size else None
        self._learn_outputs()

    def has_output_of(self, candidate: Candidate, failing: Candidate, passing: Candidate) -> bool:
        """Whether it differs as `failing` does. A broken experiment differs too, but in a way of its own."""
        compare = self.criterion.compare
        return not compare or compare.is_nearer_to_bad(*map(self.outputs, (candidate, failing, passing)))

    def is_on_the_way(self, candidate: Candidate, bad_end: Candidate) -> bool:
        """Whether its output lies between the truth and that end's, and so can be a part of that difference."""
        compare = self.criterion.compare
        return not compare or compare.lies_between(self.outputs(candidate), self.outputs(bad_end))

    def all_runs(self) -> list[Run]:
        return self._runs.all()

    def runs(self, candidate: Candidate) -> list[Run]:
        return self._runs.of(candidate)

    def verdict_of(self, run: Run) -> Verdict:
        return self.criterion.verdict(run.observation)

    def failures(self, candidate: Candidate) -> list[Failure]:
        """The failure that is sought, from each run that showed it."""
        return list(filter(None, (self.criterion.sought_in(run.observation) for run in self.runs(candidate))))

    def observe(
        self, candidates: Sequence[Candidate], upcoming: Sequence[Candidate] = (), host: str | None = None
    ) -> list[Run]:
        """One new, trusted run of each."""
        runs = self._runs.add(candidates, upcoming, self._control, host, is_steady=not self.is_flaky)
        if self._cut_from and self._cut_from[0] != self._runs.measured_on:
            self._measure_cut_again(self._cut_from[1])
        return runs

    def trace(self, candidate: Candidate) -> Trace:
        """Rule 9: tracing can hide a race, so what a traced run does is no verdict. Empty if it could not run."""
        return self._runs.trace(candidate) or Trace()

    def verdict(self, candidate: Candidate) -> Verdict:
        """From stored runs, or from as few new ones as the kind of bug allows."""
        while True:
            verdicts = Counter(map(self.verdict_of, self.runs(candidate)))
            if self.criterion.metric:
                if verdicts.total() >= _RUNS_OF_A_METRIC or verdicts["unusable"]:
                    return verdicts.most_common(1)[0][0]
            elif verdicts["fail"]:
                return "fail"
            elif verdicts["pass"] >= (_RUNS_OF_A_FLAKY_PASS if self.is_flaky else 1):
                return "pass"
            elif verdicts.total() > 2 * verdicts["pass"]:
                return "other_failure" if verdicts["other_failure"] else "unusable"
            self.observe([candidate])

    def firm_verdict(self, candidate: Candidate) -> Verdict:
        """For one that should fail, or whose pass the answer rests on: it is tried as often as a bad end."""
        while (verdict := self.verdict(candidate)) == "pass" and len(self.runs(candidate)) < FAILING_END_TRIES:
            self.observe([candidate])
        return verdict

    def passes_repeatedly(self, candidate: Candidate) -> bool:
        """Whether a few runs all pass. It gets them all if one fails, so that a flaky one shows as such."""
        while len(runs := self.runs(candidate)) < _RUNS_OF_A_STEADY_PASS:
            if any(run.observation.outcome == "unusable" for run in runs):
                break
            self.observe([candidate])
        return all(run.observation.outcome == "passed" for run in self.runs(candidate))

    def first_run(self, candidate: Candidate) -> Run:
        """Rule 5: a timeout counts only once the control has shown how long a pass takes."""
        (run,) = self.observe([candidate])
        if run.observation.timed_out and self._control:
            self.passes_repeatedly(self._control)
        return run if run in self.runs(candidate) else self.observe([candidate])[0]

    def fails_repeatedly(self, candidate: Candidate, is_sought: Callable[[Failure], bool]) -> bool:
        """Whether it fails that way twice, before even a rare failure would have."""
        return self._fails(candidate, is_sought, times=2)

    def can_fail(self, candidate: Candidate, is_sought: Callable[[Failure], bool]) -> bool:
        """Whether it fails that way at all, when it is tried as often as a bad end."""
        return self._fails(candidate, is_sought)

    def still_fails(self, candidate: Candidate, is_sought: Callable[[Failure], bool]) -> bool:
        """For a failure that is known: one run that does something else does not end it."""
        return self._fails(candidate, is_sought, tries=2)

    def fails_at_once(self, candidate: Candidate, is_sought: Callable[[Failure], bool]) -> bool:
        """For one that is expected to pass."""
        return self._fails(candidate, is_sought, tries=1)

    def fails_more_often(self, passing: Candidate, failing: Candidate) -> bool:
        """For a failure that comes and goes: whether new runs of the two in turn show that only one has it.

        Were they alike, each failure would fall on either side as a coin does, whatever its rate: under 1 in 500 gets
        through.
        """
        fails: Counter[Candidate] = Counter()
        for _ in range(_MOST_PAIRS):
            fails.update(run.candidate for run in self.observe([passing, failing]) if self.verdict_of(run) == "fail")
            if fails[passing] > _MOST_STRAYS:
                return False
            if fails[failing] >= _LEAD + _LEAD_PER_STRAY * fails[passing]:
                return True
        return False

    def confirm(self, before: Candidate, after: Candidate, direction: Direction) -> Finding:
        """Whether the behaviour changes between these two, on the evidence that a boundary needs."""
        return self.narrow(Timeline([before, after]), direction)

    def narrow(self, timeline: Timeline, direction: Direction, window: Span | None = None) -> Finding:
        """Run until a boundary is confirmed, or the ends are not as was said. A cancel gives the range so far."""
        first, last = window = window or (0, len(timeline) - 1)
        timeline.load(window)
        passing, failing = (timeline[at] for at in (window if direction == "regression" else window[::-1]))
        self._control = self._control or passing
        self.seek_failure_of(failing)
        if self._given.compare and not self._truth.is_pinned:
            self._truth.good, self._truth.others = passing, (failing,)
        extra, guess = 0, None
        guide = self._guide if self._guide and not self._given.metric and self._guide.covers(timeline) else None
        shared: list[Run] = []  # made side by side, unasked
        while True:
            shared = self._unless_collided(shared, timeline)
            try:
                self._learn_outputs()
            except CancelledError:
                return Finding("inconclusive", "budget", direction, timeline, window)
            problem, probes = self._state(timeline, direction, window)
            step = next_step(replace(problem, guess=guess), probes)
            if isinstance(step, Conclusion):
                finding = _finding(step, timeline, direction, window)
                if owed := self._still_owed(finding):
                    with suppress(CancelledError):
                        if (extra := extra + 1) <= _MOST_PAIRS:
                            self.observe(owed)
                            continue
                    finding = finding.as_range("budget")
                # The answer may rest on stored runs of a wheel that has since been replaced under its name.
                if not self._runs.forget_replaced(finding.boundary or finding.ends):
                    break
                continue
            step = replace(step, likely_next=()) if timeline.is_costly else step
            try:
                if guide and not problem.flaky and step.purpose == "narrow":
                    span, runs = (first + step.low, first + step.high), runs_for_a_guess(problem, step.low, step.high)
                    found, guide = guide.guess(self, timeline, span, direction, runs), None
                    guess = found and (found[0] - first, found[1] - first)
                    continue
                if self._width and (wider := widened(step, problem, probes, self._width)):
                    shared += self._take_step(wider, timeline.candidates[first : last + 1], direction, is_shared=True)
                    continue
                if guide:  # it may lead elsewhere than to the middle
                    step = replace(step, likely_next=tuple(at for at in step.likely_next if first + at in window))
                if not timeline.load([first + at for at in (*step.positions, *step.likely_next)]):
                    self._take_step(step, timeline.candidates[first : last + 1], direction)
            except CancelledError:
                finding = _finding(best_so_far(*self._state(timeline, direction, window)), timeline, direction, window)
                break
        if finding.boundary and self.criterion.compare:
            self._truth.settle(*finding.sides(finding.boundary))
        if finding.levels and finding.span and self._given.cut is None:
            self._given = replace(self._given, cut=statistics.fmean(finding.levels))
            self._cut_from = self._runs.measured_on, finding
        return finding

    def overturns_stored(self, ends: Sequence[Candidate]) -> bool:
        """Rule 1: ends that only stored runs speak for are run now. If that disagrees, no stored run counts."""
        for end in dict.fromkeys(ends):
            stored = {self.verdict_of(run) for run in self.runs(end)}
            if stored and all(run.stored for run in self.runs(end)):
                (fresh,) = self.observe([end])
                if self.verdict_of(fresh) not in stored:
                    self._notes.add(f"{end.label} no longer does what its stored runs say, so none of them is reused.")
                    self._runs.discard(lambda run: False)
                    return True
        return False

    def with_same_dependencies(
        self, before: Candidate, after: Candidate
    ) -> tuple[tuple[Candidate, Candidate], list[str]]:
        return self._runner.with_same_dependencies(before, after)

    def redo_setup(self, candidates: Sequence[Candidate]) -> None:
        self._runs.redo_setup(candidates)

    def confirm_on(self, host: str, pair: tuple[Candidate, Candidate], direction: Direction) -> Finding:
        """On that host's runs alone. If they do not bear the boundary out, no other host counts from then on."""
        earlier = self._runs.host
        self._runs.keep_to(host, pair)
        finding = self.confirm(*pair, direction)
        if finding.status == "found" or finding.reason == "budget":
            self._runs.keep_to(earlier, ())
        else:
            self._runs.keep_to(host, None)
        return finding

    def start_over(self) -> None:
        self._runs.discard(lambda run: True)

    def _learn_outputs(self) -> None:
        while compare := self.criterion.compare:
            # One build that both passes and fails may be noise that the ends have not shown yet.
            owed = self._truth.owed(compare.comparison, is_flaky=self.is_flaky)
            if not owed:
                return
            runs = self.observe(owed)
            self._truth.learned_by, hosts = max(run.id for run in runs), [run.observation.host for run in runs]
            if self._runs.host is None and hosts[0]:  # another processor gives other digits
                self._runs.keep_to(hosts[0], None if len({*hosts} - {""}) > 1 else ())

    def _measure_cut_again(self, finding: Finding) -> None:
        """One host's value between good and bad says nothing of another's."""
        assert finding.boundary
        self._given, self._cut_from = replace(self._given, cut=None), None
        if self.confirm(*finding.boundary, finding.direction).reason == "budget":
            raise CancelledError
        if self._given.cut is None:
            before, after = (side.label for side in finding.boundary)
            raise MachineError(
                f"The change between {before} and {after} does not show on {self._runs.measured_on}, and the node "
                "that showed it is lost. Run the command again when it is back."
            )

    def _fails(
        self, candidate: Candidate, is_sought: Callable[[Failure], bool], times: int = 1, tries: int | None = None
    ) -> bool:
        tries = tries or (FLAKY_FAILING_END_TRIES if self.is_flaky else FAILING_END_TRIES)
        while True:
            seen = [run.observation for run in self.runs(candidate)]
            if sum(each.outcome == "failed" and any(map(is_sought, each.failures)) for each in seen) >= times:
                return True
            if len(seen) >= tries or any(each.outcome == "unusable" for each in seen):
                return False
            self.observe([candidate])

    def _still_owed(self, finding: Finding) -> list[Candidate]:
        """Sides that only a twin or runs on spare cores speak for; or both, while one rate of failure could fit all.

        The flaky search expects a change, so between two neighbours one stray failure can satisfy it.
        """
        if not (finding.span and finding.boundary):
            return []
        if unseen := [each for each in finding.boundary if not was_seen_apart(self.runs(each))]:
            return unseen
        if finding.status != "found" or self._given.metric or not self.is_flaky:
            return []
        (first, last), (low, high) = finding.window, finding.span
        passing, failing = (
            Counter(
                self.verdict_of(run) for each in finding.timeline.candidates[start : end + 1] for run in self.runs(each)
            )
            for start, end in finding.sides(((first, low), (high, last)))
        )
        return list(finding.boundary) if _chance_if_alike(passing, failing) > _CHANCE else []

    def _unless_collided(self, shared: list[Run], timeline: Timeline) -> list[Run]:
        """Rule 5: after anything odd, those runs are void, and from then on runs are made one at a time."""
        runs = [run for each in timeline.candidates for run in self.runs(each)] if shared else []
        if not may_have_collided(shared, runs, self.verdict_of):
            return shared
        self._may_be_flaky |= disagree(runs, self.verdict_of)  # it may as well have been the bug that came and went
        self._width = None
        self._runs.forget(lambda run: run in shared)
        return []

    def _take_step(
        self, step: Ask, candidates: Sequence[Candidate], direction: Direction, *, is_shared: bool = False
    ) -> list[Run]:
        labels = tuple(candidate.label for candidate in candidates)
        self._notes.listener(Window(labels, step.low, step.high, step.steps_left))
        if step.purpose == "narrow" and self._twins.find([candidates[at] for at in step.positions], candidates):
            return []
        before, after, host = candidates[step.low], candidates[step.high], None
        self._runner.focus(before, after, is_final=step.purpose == "confirm")
        if step.purpose == "confirm":  # where the failure was seen, so that a faulty host fails both sides
            failed = [
                run for run in self.runs(after if direction == "regression" else before) if run.observation.failures
            ]
            host = failed[0].observation.host if failed else None
        now, upcoming = ([candidates[at] for at in some] for some in (step.positions, step.likely_next))
        return self._runs.add(now, upcoming, self._control, host, is_steady=not self.is_flaky, side_by_side=is_shared)

    def _state(self, timeline: Timeline, direction: Direction, window: Span) -> tuple[Problem, list[Probe]]:
        first, last = window
        candidates = timeline.candidates[first : last + 1]
        for candidate in candidates:
            self.runs(candidate)  # a stored pass can void another candidate's timeouts
        placed = [(run, at) for at, candidate in enumerate(candidates) for run in self.runs(candidate)]
        placed += self._twins.borrowed_runs(candidates)
        placed.sort(key=lambda pair: pair[0].id)
        criterion, probes = self.criterion, []
        for run, at in placed:
            value = criterion.value(run.observation)
            probes.append(Probe(at, criterion.verdict(run.observation) if value is None else "pass", value))
        times = [run.observation.seconds for run, _ in placed if run.observation.outcome != "unusable"]
        closed = [at for at in range(first, last + 1) if timeline.is_absent(at) or timeline.why_excluded(at)]
        problem = Problem(
            size=len(candidates),
            direction=direction,
            flaky=self.is_flaky,
            metric=MetricGoal(criterion.metric.worse, criterion.metric.threshold) if criterion.metric else None,
            confirm_passing=self._confirmation.passing,
            confirm_failing=self._confirmation.failing,
            confirm_from=sum(run.id <= self._truth.learned_by for run, _ in placed),
            jobs=1 if timeline.is_costly else self.jobs,
            excluded=frozenset(at - first for at in closed),
            run_cost=max(statistics.fmean(times or [1.0]), 0.01),
            install_costs={at: cost for at, each in enumerate(candidates) if (cost := self._runner.install_cost(each))},
        )
        return problem, probes


def _chance_if_alike(passing: Counter[Verdict], failing: Counter[Verdict]) -> float:
    """That so many of the failures fall on the failing side: Fisher's exact test."""
    here, there = (side["pass"] + side["fail"] for side in (failing, passing))
    fails = failing["fail"] + passing["fail"]
    ways = sum(math.comb(here, count) * math.comb(there, fails - count) for count in range(failing["fail"], fails + 1))
    return ways / math.comb(here + there, fails)


def _finding(conclusion: Conclusion, timeline: Timeline, direction: Direction, window: Span) -> Finding:
    first, (before, after) = window[0], (conclusion.before, conclusion.after)
    labels = [candidate.label for candidate in timeline.candidates[first:]]
    finding = Finding(
        conclusion.status,
        conclusion.reason,
        direction,
        timeline,
        window,
        None if before is None or after is None else (first + before, first + after),
        conclusion.confidence,
        conclusion.levels,
        tuple(note.format(*labels) for note in conclusion.notes),
    )
    is_gap = finding.span and finding.span[1] - finding.span[0] > 1 and not finding.between
    return replace(finding, status="found", reason=None) if is_gap and finding.reason == "untestable" else finding
