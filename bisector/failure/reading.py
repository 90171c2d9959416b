"""Everything that one log holds, and the choice among failures that runs and pasted logs share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bisector.failure.crashes import read_crashes
from bisector.failure.excerpt import excerpt
from bisector.failure.identity import fingerprint, same_failure
from bisector.failure.lines import Line, split_lines
from bisector.failure.runners import with_plain_tracebacks
from bisector.failure.tracebacks import NOISE, Standing, read_tracebacks
from bisector.failure.wrappers import Role, failure_of, role_of
from bisector.model.failure import Failure

_MOST_FIRST, _MOST_LAST = 80, 20
_TAIL_LINES = 20


@dataclass(frozen=True)
class Sighting:
    position: int
    failure: Failure
    standing: Standing
    stream: int | None  # the rank whose output it is in
    uncaught: bool = False  # known for sure to have ended its process


@dataclass(frozen=True)
class Reading:
    lines: list[Line]
    sightings: list[Sighting]  # exceptions and crashes, in the log's order

    def of_rank(self, rank: int | None) -> "Reading":
        lines = [line for line in self.lines if line.rank == rank]
        return Reading(lines, [seen for seen in self.sightings if seen.stream == rank])

    @property
    def marks_uncaught(self) -> bool:
        return any(seen.uncaught and seen.failure.kind == "exception" for seen in self.sightings)

    def trusting_marks(self) -> "Reading":
        """Where torch marks the tracebacks that end a rank, those without the mark were handled."""
        sightings = [
            replace(seen, standing="caught") if seen.standing == "fatal" and not seen.uncaught else seen
            for seen in self.sightings
        ]
        return Reading(self.lines, sightings)

    def tail(self) -> list[str]:
        """The program's last lines, less those of loggers and warnings unless there are no others."""
        said = [line.text for line in self.lines[-50 * _TAIL_LINES :] if line.text]
        own = [text for text in said if not NOISE.match(text) or text.startswith(("ERROR", "CRITICAL"))]
        return (own or [text for text in said if text[0].isdigit()])[-_TAIL_LINES:]


def read_log(pieces: Iterable[str], *, pasted: bool = False) -> Reading:
    lines = split_lines(excerpt(pieces))
    rewritten = list(with_plain_tracebacks(lines))
    sightings = [
        Sighting(found.position, failure_of(found), found.standing, found.rank, found.uncaught)
        for found in read_tracebacks(rewritten, pasted=pasted)
    ]
    sightings += [Sighting(at, crash, "fatal", crash.rank, uncaught=True) for at, crash in read_crashes(rewritten)]
    return Reading(lines, sorted(sightings, key=lambda seen: seen.position))


def without_bystanders(failures: Sequence[Failure]) -> list[Failure]:
    best = min(map(role_of, failures), default=Role.CAUSE)
    return [failure for failure in failures if role_of(failure) == best]


def distinct(failures: Sequence[Failure]) -> tuple[Failure, ...]:
    """One of each, in order, filled in with what its repeats know. Of very many, the first and the last stay."""
    unique: dict[tuple[str, bool], Failure] = {}
    for failure in failures:
        unique.setdefault((fingerprint(failure), failure.rank is None), failure)
    candidates = list(unique.values())
    del candidates[_MOST_FIRST:-_MOST_LAST]
    kept: list[Failure] = []
    for failure in candidates:
        index = next((index for index, other in enumerate(kept) if same_failure(other, failure)), None)
        if index is None:
            kept.append(failure)
        else:
            kept[index] = _merged(kept[index], failure)
    return tuple(kept)


def _merged(first: Failure, repeat: Failure) -> Failure:
    fuller = repeat if repeat.frames and not first.frames else first
    return fuller.model_copy(update={"rank": repeat.rank if first.rank is None else first.rank})
