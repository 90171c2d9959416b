"""Read what one launch left behind: what ended each process, and which of those failures came first."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from bisector.failure.faults import fault_behind
from bisector.failure.reading import ParsedLog, Role, Sighting, distinct, read_log, role_of, without_bystanders
from bisector.failure.runners import read_exits, why_nothing_ran
from bisector.failure.stacks import hang_failure, is_own, signal_failure, signal_of_exit, stack_frames, with_abort_words
from bisector.model.failure import Failure
from bisector.model.observation import Diagnosis, RunOutput

_UNTESTABLE = 125
_DECLINED = f"exit {_UNTESTABLE}"
_NO_TESTS = 5  # pytest, and unittest from Python 3.12
_MOST_RANKS = 256
_UNCAUGHT_EXCEPTION = 1


@dataclass(frozen=True)
class _Run:
    output: RunOutput
    main: ParsedLog
    ranks: dict[int, ParsedLog]  # those whose output can be told from the rest
    exits: dict[int, int]

    @property
    def logs(self) -> list[ParsedLog]:
        return [self.main, *self.ranks.values()]


def diagnose_run(output: RunOutput) -> Diagnosis:
    run = _read(output)
    if output.timed_out_after is not None:
        return _failed(run, _deaths_before_timeout(run) or [hang_failure(output.timed_out_after, named_stacks(output))])
    if output.exit_code == 0 or {*run.exits.values()} == {_NO_TESTS} or output.exit_code == _NO_TESTS:
        reason = why_nothing_ran([line for log in run.logs for line in log.lines])
        if reason or output.exit_code == 0:
            return Diagnosis(untestable=reason)
    if output.exit_code == _UNTESTABLE:
        return _untestable(run.main)
    failures = _failures(run)
    if declined := _declined(run, failures):
        return declined
    return _failed(run, [failure for failure in failures if failure.type != _DECLINED])


def named_stacks(output: RunOutput) -> dict[str, str]:
    """On several nodes, each rank is named with its host."""
    names = {f"rank {rank}": f"rank {rank} on {node.host}" for node in output.nodes for rank in node.ranks}
    return {names.get(name, name): stack for name, stack in output.stacks.items()}


def _read(output: RunOutput) -> _Run:
    main = read_log([output.main_log])
    # Each launcher knows its ranks by their local numbers.
    launchers = [(node.ranks.start, read_log([node.main_log])) for node in output.nodes] or [(0, main)]
    ended = ((first + local, code) for first, log in launchers for local, code in read_exits(log.lines).items())
    exits = dict(islice(ended, _MOST_RANKS))
    ranks = {rank: read_log([log]) for rank, log in sorted(output.rank_logs.items())}
    if not ranks and exits:
        labelled = sorted({line.rank for line in main.lines if line.rank is not None})[:_MOST_RANKS]
        ranks = {rank: main.of_rank(rank) for rank in labelled}
    if any(log.marks_uncaught for log in ranks.values()):
        ranks = {rank: log.trusting_marks() for rank, log in ranks.items()}
    return _Run(output, main, ranks, exits)


def _failed(run: _Run, failures: list[Failure]) -> Diagnosis:
    chosen = tuple(_with_host(failure, run.output) for failure in distinct(failures))
    return Diagnosis(chosen, fault=fault_behind(chosen, (line.text for log in run.logs for line in log.lines)))


def _with_host(failure: Failure, output: RunOutput) -> Failure:
    if not output.nodes or failure.kind == "hang":
        return failure
    host = output.nodes[0].host if failure.rank is None else output.host_of(failure.rank)
    return failure.model_copy(update={"host": host})


def _untestable(log: ParsedLog | None) -> Diagnosis:
    words = log.tail()[-1:] if log else []
    return Diagnosis(untestable=words[0].strip() if words else f"the script exited with {_UNTESTABLE}")


def _declined(run: _Run, failures: list[Failure]) -> Diagnosis | None:
    """A rank that exits 125 takes the others down with it, unless one of them had failed by itself."""
    ranks = [failure.rank for failure in failures if failure.type == _DECLINED]
    others = [failure for failure in failures if failure.type != _DECLINED and role_of(failure) == Role.CAUSE]
    if not ranks or others:
        return None
    return _untestable(run.ranks.get(ranks[0]) if ranks[0] is not None else None)


def _failures(run: _Run) -> list[Failure]:
    own_account = _ending(run.main, run.output.exit_code)
    if any(seen.standing == "test" for seen in run.main.sightings) and not run.output.rank_logs:
        return own_account
    failures = [failure for rank, code in run.exits.items() for failure in _rank_ending(run, rank, code)]
    # A rank that was stopped while it was dying has no exit code of its own.
    stopped = {rank: log for rank, log in run.ranks.items() if rank not in run.exits}
    failures += _dying(stopped, sure_only=any(role_of(failure) == Role.CAUSE for failure in failures))
    if not run.output.rank_logs and run.exits:
        failures = _with_unlabelled(run, failures)
    failures.sort(key=lambda failure: _when(run, failure))
    if failures and min(map(role_of, failures)) < Role.LAUNCHER:
        return without_bystanders(failures)
    return without_bystanders(failures + own_account)


def _rank_ending(run: _Run, rank: int, code: int) -> list[Failure]:
    log = run.ranks.get(rank, ParsedLog([], []))
    if code == _UNTESTABLE:
        return [Failure(kind="exit", type=_DECLINED, message="", rank=rank)]
    return _on_rank(_ending(log, code), rank)


def _on_rank(failures: Iterable[Failure], rank: int | None) -> list[Failure]:
    """A checkpoint error names the rank that it came from; any other belongs to the rank that printed it."""
    relayed = "(RANK "
    return [each if relayed in each.traceback else each.model_copy(update={"rank": rank}) for each in failures]


def _dying(logs: Mapping[int, ParsedLog], *, sure_only: bool) -> list[Failure]:
    failures = []
    for rank, log in logs.items():
        last = _last_exception(log)
        found = [seen.failure for seen in log.sightings if seen.failure.kind == "signal" and seen.failure.frames]
        if last and (last.uncaught or (last.standing == "fatal" and not sure_only)):
            found = [last.failure]
        failures += _on_rank(found, rank)
    return failures


def _with_unlabelled(run: _Run, failures: list[Failure]) -> list[Failure]:
    """Where ranks share one log without prefixes, its last tracebacks stand for the ranks that left none."""
    silent = [failure for failure in failures if failure.type == "exit 1"]
    fatal = [seen.failure for seen in run.main.sightings if seen.stream is None and seen.standing == "fatal"]
    exceptions = [each for each in fatal if each.kind == "exception" and role_of(each) != Role.LAUNCHER]
    crashes = [each for each in fatal if each.kind == "signal"]
    if not silent or not exceptions:
        return crashes + failures
    telling = without_bystanders(exceptions)
    telling = telling[-max(1, len(silent) - (len(exceptions) - len(telling))) :]
    if len(silent) == 1 and len(exceptions) == 1:
        telling = _on_rank(telling, silent[0].rank)
    return crashes + telling + [failure for failure in failures if failure not in silent]


def _when(run: _Run, failure: Failure) -> float:
    if failure.rank in run.output.first_error_at and failure.kind != "exit":
        return run.output.first_error_at[failure.rank]
    if failure.kind == "signal" and (failure.frames or failure.type != "SIGABRT"):
        return -math.inf  # a silent death is noticed by the others only afterwards
    printed = (seen.position for seen in run.main.sightings if seen.failure.traceback == failure.traceback)
    return next(printed, math.inf) if not run.output.rank_logs else math.inf


def _deaths_before_timeout(run: _Run) -> list[Failure]:
    """A rank that died of a real error is the failure, and the wait of the others only its consequence."""
    stacks = run.output.stacks
    failures = [failure for rank, code in run.exits.items() for failure in _rank_ending(run, rank, code)]
    failures = [failure for failure in failures if failure.kind != "exit" and failure.type != "SIGKILL"]
    for rank, log in run.ranks.items():
        if not _in_script([stacks.get(f"rank {rank}", "")]):
            failures += _dying({rank: log}, sure_only=not stacks)
    if not run.ranks:
        last = _last_exception(run.main) if stacks and not _in_script(stacks.values()) else None
        failures += [
            seen.failure
            for seen in run.main.sightings
            if (seen.uncaught and seen.failure.frames) or seen is last
            if seen.standing == "fatal"
        ]
    causes = [each for each in failures if role_of(each) == Role.CAUSE and each.type != "KeyboardInterrupt"]
    return sorted(causes, key=lambda failure: _when(run, failure))


def _in_script(dumps: Iterable[str]) -> bool:
    return any(is_own(frame) for dump in dumps for frame in stack_frames(dump.splitlines()))


def _ending(reading: ParsedLog, code: int) -> list[Failure]:
    """Never empty."""
    tests = [seen.failure for seen in reading.sightings if seen.standing == "test"]
    if name := signal_of_exit(code):
        return tests + _death(reading, name)
    if tests:
        return tests
    crashes = [seen.failure for seen in reading.sightings if seen.failure.kind == "signal"]
    last = _last_exception(reading)
    if last and (_ended_it(last, code) or _is_last_output(last, reading)):
        # Under mp.spawn or a DataLoader, the exception may only be the echo of a child's crash.
        echo = role_of(last.failure) != Role.CAUSE or last.failure.kind == "signal"
        return [*crashes, last.failure] if echo else [last.failure]
    summaries = [seen.failure for seen in reading.sightings if seen.standing == "lone"]
    by_pytest = any(line.text.startswith(("FAILED ", "ERROR ")) and " - " in line.text for line in reading.lines)
    return crashes or (summaries if by_pytest else []) or [_exit_failure(reading, code)]


def _last_exception(reading: ParsedLog) -> Sighting | None:
    exceptions = [seen for seen in reading.sightings if seen.failure.kind != "signal" or seen.failure.related]
    for standings in (("fatal",), ("caught", "lone", "ignored")):
        if found := [seen for seen in exceptions if seen.standing in standings]:
            sure = [seen for seen in found if seen.uncaught]
            # A handler that prints and exits comes after a handled exception from the top level.
            later = exceptions[-1]
            if not sure and later.standing == "caught" and _is_last_output(later, reading):
                return later
            return (sure or found)[-1]
    return None


def _exit_failure(reading: ParsedLog, code: int) -> Failure:
    tail = reading.tail()
    return Failure(kind="exit", type=f"exit {code}", message="".join(tail[-1:]).strip(), traceback="\n".join(tail))


def _ended_it(seen: Sighting, code: int) -> bool:
    return seen.uncaught or (seen.standing == "fatal" and code == _UNCAUGHT_EXCEPTION)


def _is_last_output(seen: Sighting, reading: ParsedLog) -> bool:
    """A handler printed it and exited. Whatever is printed next looks like more of the message, but is not indented."""
    unindented = [text for text in reading.tail() if not text[0].isspace()]
    return bool(unindented) and seen.failure.type in unindented[-1] and unindented[-1] in seen.failure.traceback


def _death(reading: ParsedLog, name: str) -> list[Failure]:
    dumps = [seen.failure for seen in reading.sightings if seen.failure.type == name]
    crash = max(reversed(dumps), key=lambda dump: bool(dump.frames), default=signal_failure(name, None))
    if not dumps:
        crash = with_abort_words(crash, reading.lines)
    last = _last_exception(reading)
    # With no stack left, the crash came while Python was shutting down after the exception.
    if last and (last.uncaught or (last.standing == "fatal" and not crash.frames and name in ("SIGABRT", "SIGINT"))):
        return [last.failure]
    return [crash]
