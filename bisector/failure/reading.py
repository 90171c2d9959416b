"""The failures that one log holds, and the choice of the telling ones among those that are chained or relayed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from bisector.failure.identity import fingerprint, place_of, same_failure
from bisector.failure.lines import LogLine, excerpt, split_lines
from bisector.failure.runners import with_plain_tracebacks
from bisector.failure.stacks import read_crashes, signal_failure
from bisector.failure.tracebacks import NOISE, Standing, Traceback, read_tracebacks
from bisector.model.failure import Failure

_MOST_RELATED = 8
_MOST_FRAMES = 200

_RELAY = re.compile(
    r"[\w.]*(?:ProcessRaisedException|CheckpointException|RemoteTraceback|ExceptionGroup|CalledProcessError):"
    r"|[\w.]+: (?:Caught \w+ in |DataLoader worker \(pid\(s\) [\d, ]+\) exited|Process \d+ exited with error code)"
)
_SPAWNED_SIGNAL = re.compile(r"process (\d{1,6}) terminated with signal (SIG\w+)")
_SPAWNED_EXIT = re.compile(r"process (\d{1,6}) terminated with exit code (\d{1,3})")
_LOST_PEER = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|Broken pipe|Connection was likely closed|failed to recv, got 0"
    r"|remote process exited|ncclRemoteError|NCCL communicator was aborted|Socket (?:unexpectedly )?closed"
    r"|(?:gloo|connectFullMesh).{0,200}Connection refused|Application timeout caused pair closure"
    r"|terminate called without an active exception",
    re.IGNORECASE,
)
_WAITED = re.compile(
    r"Socket Timeout|wait timeout after|Timed out (?:waiting|after|initializing)|collective operation timeout"
    r"|client socket has timed out|failed to pass monitoredBarrier|DistStoreError",
    re.IGNORECASE,
)
_LAUNCHER_TYPES = ("ChildFailedError", "SignalException", "SIGTERM")


_MOST_FIRST, _MOST_LAST = 80, 20
_TAIL_LINES = 20


class Role(IntEnum):
    """How much a failure says about the cause. Only those with the lowest value in a run are reported."""

    CAUSE = 0
    WAITED = 1  # gave up waiting for a peer
    LOST_PEER = 2
    LAUNCHER = 3  # the launcher's own account, or its clearing up


def role_of(failure: Failure) -> Role:
    return _role(failure.type, failure.message)


def _role(kind: str, message: str) -> Role:
    if kind.endswith(_LAUNCHER_TYPES):
        return Role.LAUNCHER
    if kind == "AssertionError":
        return Role.CAUSE
    text = f"{kind}: {message.lstrip()[:1000]}".partition("\n")[0]
    if _LOST_PEER.search(text):
        return Role.LOST_PEER
    return Role.WAITED if _WAITED.search(text) else Role.CAUSE


def failure_of(traceback: Traceback) -> Failure:
    # The exception that ended the program comes first; of those relayed to it, the last one printed.
    family = [(member, link) for link in [traceback, *traceback.earlier[::-1]] for member in [*link.nested[::-1], link]]
    family = [(member, link) for member, link in family if member.type]
    telling, carrier = min(family, key=lambda pair: _dullness(*pair))
    others = [_described(member) for member, _ in family if member is not telling]
    path = {id(member): member for member in (traceback, carrier, telling)}
    frames = [frame for member in path.values() for frame in member.frames]
    ranks = [member.rank for member in [telling, *carrier.nested, traceback] if member.rank is not None]
    return _unspawned(
        Failure(
            kind="exception",
            type=telling.type,
            message="\n".join(telling.message).strip(),
            rank=ranks[0] if ranks else None,
            frames=tuple(frames[-_MOST_FRAMES:]),
            traceback="\n".join(traceback.printed[-4 * _MOST_FRAMES :]).rstrip(),
            related=tuple(dict.fromkeys(others))[:_MOST_RELATED],
        )
    )


def _dullness(member: Traceback, link: Traceback) -> tuple[bool, Role]:
    relays = (member is link and bool(link.nested)) or bool(_RELAY.match(_described(member)))
    role = _role(member.type, "\n".join(member.message))
    return relays, role


def _described(traceback: Traceback) -> str:
    return f"{traceback.type}: " + "\n".join(traceback.message).strip()


def _unspawned(failure: Failure) -> Failure:
    """mp.spawn turns the death of a process into an exception."""
    if found := _SPAWNED_SIGNAL.match(failure.message):
        death = signal_failure(found[2], int(found[1]))
    elif found := _SPAWNED_EXIT.match(failure.message):
        death = Failure(kind="exit", type=f"exit {found[2]}", message="", rank=int(found[1]))
    else:
        return failure
    return death.model_copy(update={"traceback": failure.traceback, "related": (f"{failure.type}: {failure.message}",)})


@dataclass(frozen=True)
class Sighting:
    position: int
    failure: Failure
    standing: Standing
    stream: int | None  # the rank whose output it is in
    uncaught: bool = False  # known for sure to have ended its process


@dataclass(frozen=True)
class ParsedLog:
    lines: list[LogLine]
    sightings: list[Sighting]  # exceptions and crashes, in the log's order

    def of_rank(self, rank: int | None) -> "ParsedLog":
        lines = [line for line in self.lines if line.rank == rank]
        return ParsedLog(lines, [seen for seen in self.sightings if seen.stream == rank])

    @property
    def marks_uncaught(self) -> bool:
        return any(seen.uncaught and seen.failure.kind == "exception" for seen in self.sightings)

    def trusting_marks(self) -> "ParsedLog":
        """Where torch marks the tracebacks that end a rank, those without the mark were handled."""
        sightings = [
            replace(seen, standing="caught") if seen.standing == "fatal" and not seen.uncaught else seen
            for seen in self.sightings
        ]
        return ParsedLog(self.lines, sightings)

    def tail(self) -> list[str]:
        """The program's last lines, less those of loggers and warnings unless there are no others."""
        said = [line.text for line in self.lines if line.text]
        own = [text for text in said if not NOISE.match(text) or text.startswith(("ERROR", "CRITICAL"))]
        return (own or [text for text in said if text[0].isdigit()])[-_TAIL_LINES:]


def read_log(pieces: Iterable[str], *, pasted: bool = False) -> ParsedLog:
    lines = split_lines(excerpt(pieces))
    rewritten = list(with_plain_tracebacks(lines))
    sightings = [
        Sighting(found.position, failure_of(found), found.standing, found.rank, found.uncaught)
        for found in read_tracebacks(rewritten, pasted=pasted)
    ]
    sightings += [Sighting(at, crash, "fatal", crash.rank, uncaught=True) for at, crash in read_crashes(rewritten)]
    return ParsedLog(lines, sorted(sightings, key=lambda seen: seen.position))


def without_bystanders(failures: Sequence[Failure]) -> list[Failure]:
    best = min(map(role_of, failures), default=Role.CAUSE)
    return [failure for failure in failures if role_of(failure) == best]


def distinct(failures: Sequence[Failure]) -> tuple[Failure, ...]:
    """One of each, in order, filled in with what its repeats know. Of very many, the first and the last stay."""
    unique: dict[tuple[str, str | None, bool], Failure] = {}
    for failure in failures:
        unique.setdefault((fingerprint(failure), place_of(failure), failure.rank is None), failure)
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
