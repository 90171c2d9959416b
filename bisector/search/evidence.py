"""The runs of a search, sorted by position."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from bisector.model.observation import Verdict
from bisector.model.result import Reason
from bisector.search.problem import Ask, Conclusion, Probe, Problem, Purpose
from bisector.search.splits import Terrain

# A position that has given a verdict is given up only after this many runs in a row without one.
PATIENCE: dict[Verdict, int] = {"unusable": 2, "other_failure": 6}


@dataclass(slots=True)
class Record:
    """What one position did."""

    first_run: int
    verdicts_at: list[int] = field(default_factory=list)  # indexes of the runs that passed or failed
    fails: int = 0
    other_failures: int = 0
    silent_streak: int = 0  # the latest runs that gave no verdict
    latest: Verdict = "pass"

    def add(self, index: int, verdict: Verdict) -> None:
        self.latest = verdict
        if verdict in PATIENCE:
            self.silent_streak += 1
            self.other_failures += verdict == "other_failure"
        else:
            self.silent_streak = 0
            self.verdicts_at.append(index)
            self.fails += verdict == "fail"

    @property
    def passes(self) -> int:
        return self.verdicts - self.fails

    @property
    def verdicts(self) -> int:
        return len(self.verdicts_at)

    @property
    def blocked(self) -> bool:
        return self.silent_streak > 0 and (not self.verdicts or self.silent_streak >= PATIENCE[self.latest])

    @property
    def deserves_retry(self) -> bool:
        """Whether all that speaks against it is one other failure, which may be a one-off."""
        return not self.verdicts and self.latest == "other_failure" and self.silent_streak == 1

    @property
    def reason_as_end(self) -> Reason:
        """Why the search cannot start from this position, when it is blocked."""
        return "wrong_failure" if self.latest == "other_failure" else "end_unusable"


class Evidence:
    def __init__(self, problem: Problem, runs: Sequence[Probe]) -> None:
        self.problem = problem
        self.runs = runs
        self.last = problem.size - 1
        self.passing_end, self.failing_end = problem.sides(0, self.last)
        self.records = _tally(problem, runs)
        walls = {position for position, record in self.records.items() if record.blocked}
        self.terrain = Terrain(problem.excluded, walls, problem.install_costs)
        self.tested = sorted(self.records.keys() - walls)

    def __getitem__(self, position: int) -> Record:
        return self.records.get(position) or Record(first_run=len(self.runs))

    @property
    def is_flaky(self) -> bool:
        return self.problem.flaky or any(record.fails and record.passes for record in self.records.values())

    def retries(self, low: int, high: int) -> list[int]:
        """The edges of a stretch of other failures that get another run before it is believed to hide the boundary."""
        failed = [position for position in range(low + 1, high) if self[position].latest == "other_failure"]
        come_and_go = any(record.other_failures and record.verdicts for record in self.records.values())
        tries = PATIENCE["other_failure"] if come_and_go else 2
        return [
            position for position in dict.fromkeys(failed[:1] + failed[-1:]) if self[position].silent_streak < tries
        ]

    def confirmations_due(self, low: int, high: int) -> list[int]:
        """Rule 2: the runs still owed to a boundary, its sides in turn. Only those made after it was chosen count."""
        known_at = [self[side].verdicts_at[0] if self[side].verdicts else len(self.runs) for side in (low, high)]
        known_at += [self.records[between].first_run for between in range(low + 1, high) if between in self.records]
        start = max(max(known_at) + 1, self.problem.confirm_from)
        wanted = (self.problem.confirm_passing, self.problem.confirm_failing)
        return in_turn(
            (side, count - sum(index >= start for index in self[side].verdicts_at))
            for side, count in zip(self.problem.sides(low, high), wanted, strict=True)
        )

    def ask(
        self,
        wanted: Sequence[int],
        purpose: Purpose,
        window: tuple[int, int],
        runs_after: int = 0,
        likely_next: Iterable[int] = (),
    ) -> Ask:
        """Ask for as many of the wanted runs as can be made at once."""
        positions = tuple(wanted[: max(self.problem.jobs, 1)])
        upcoming = tuple(position for position in dict.fromkeys(likely_next) if position not in positions)
        return Ask(positions, purpose, *window, steps_left=len(wanted) + runs_after, likely_next=upcoming)

    def conclude(self, low: int, high: int, witness: int | None = None, confidence: float | None = None) -> Conclusion:
        """Name a confirmed boundary. A `witness` is a position elsewhere that one change cannot explain."""
        notes = tuple(
            f"{{{side}}} failed in another way in {self[side].other_failures} of its runs; those prove nothing."
            for side in (low, high)
            if self[side].other_failures
        )
        if witness is not None:
            does = "fails" if self[witness].fails else "passes"
            notes += (f"The window holds more than one change: {{{witness}}} {does} in every run.",)
        return replace(Conclusion.at_boundary(low, high), confidence=confidence, notes=notes)


def in_turn(counts: Iterable[tuple[int, int]]) -> list[int]:
    """Each position as often as its count says, taking turns; whichever is owed most goes first."""
    turns = [(owed, position) for position, count in counts for owed in range(count)]
    return [position for _, position in sorted(turns, key=lambda turn: -turn[0])]


def _tally(problem: Problem, runs: Sequence[Probe]) -> dict[int, Record]:
    records: dict[int, Record] = {}
    for index, run in enumerate(runs):
        record = records.get(run.position)
        if record is None:
            if run.position in problem.excluded or not 0 <= run.position < problem.size:
                continue
            record = records[run.position] = Record(first_run=index)
        record.add(index, run.verdict)
    return records
