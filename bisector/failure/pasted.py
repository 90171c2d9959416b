"""Read a log of unknown origin, where there is no exit code and several jobs may have written."""

import re
from collections.abc import Iterable
from itertools import islice

from bisector.failure.faults import fault_behind, find_fault
from bisector.failure.lines import LogLine
from bisector.failure.quoted import quoted_errors, told_crashes
from bisector.failure.reading import ParsedLog, Role, distinct, read_log, role_of, without_bystanders
from bisector.failure.runners import read_exits
from bisector.failure.stacks import native_words, signal_failure, signal_of_exit, stack_frames, with_abort_words
from bisector.model.failure import Failure
from bisector.model.observation import Diagnosis

_CI_ERROR = re.compile(r"(?:##\[error\]|::error[^:]*::|ERROR: (?=Job failed)|Error: (?=Process completed))(.+)")
_EXIT_CODE = re.compile(r"exit (?:code|status) (\d{1,3})\b")
_STOPPED = re.compile(r"Received (?:15|Signals.SIGTERM) death signal|SignalException: Process \d+ got signal: 15")
_WATCHDOG = re.compile(r"Timeout \(\d+:\d\d:[\d.]+\)!")
_STOPPED_WORDS = "stopped from outside (SIGTERM) before any rank reported an error: a hang, or a cancelled job"


def diagnose_log(lines: Iterable[str]) -> Diagnosis:
    """The lines may come with or without their line ends."""
    ended = (line if line.endswith("\n") else line + "\n" for line in lines)
    return diagnose_stream(iter(lambda: "".join(islice(ended, 64)), ""))


def diagnose_stream(pieces: Iterable[str]) -> Diagnosis:
    """The same for text that is cut anywhere, so that even one endless line is never held whole."""
    log = read_log(pieces, pasted=True)
    failures = distinct(_failures(log.trusting_marks() if log.marks_uncaught else log))
    return Diagnosis(failures, fault=fault_behind(failures, (line.text for line in log.lines)))


def _failures(log: ParsedLog) -> list[Failure]:
    tests = [seen.failure for seen in log.sightings if seen.standing == "test"]
    fatal = [seen.failure for seen in log.sightings if seen.standing in ("test", "fatal")]
    lesser = [seen.failure for seen in log.sightings if seen.standing in ("caught", "lone")]
    ignored = [seen.failure for seen in log.sightings if seen.standing == "ignored"]
    deaths, exits = _rank_deaths(log, explained=sum(role_of(each) != Role.LAUNCHER for each in fatal + lesser))
    if not any(failure.kind == "signal" for failure in fatal + deaths):
        deaths = [with_abort_words(crash, log.lines) for crash in told_crashes([line.text for line in log.lines])]
    everything = fatal + deaths + exits + lesser
    # A failed test is a failure even if it only lost a connection.
    wanted = {id(failure) for failure in without_bystanders(everything) + tests}
    telling = [failure for failure in everything if id(failure) in wanted]
    if telling and role_of(telling[0]) != Role.LAUNCHER:
        return telling + _ci_errors(_before_first_traceback(log))
    return _hangs(log) or ignored or telling or _ci_errors(log.lines) or _last_resort(log)


def _rank_deaths(log: ParsedLog, explained: int) -> tuple[list[Failure], list[Failure]]:
    """Signals and exit codes that only torchrun's summary tells of."""
    deaths, exits = [], []
    raised = {seen.stream for seen in log.sightings if seen.uncaught and seen.failure.kind == "exception"}
    for rank, code in read_exits(log.lines).items():
        if rank in raised:
            continue
        if name := signal_of_exit(code):
            deaths.append(with_abort_words(signal_failure(name, rank), log.lines))
        elif code != 1 or not explained:
            exits.append(Failure(kind="exit", type=f"exit {code}", message="", rank=rank))
    return deaths, exits


def _before_first_traceback(log: ParsedLog) -> list[LogLine]:
    """A CI error after a traceback is its echo. One before it is another step's failure."""
    return log.lines[: log.sightings[0].position] if log.sightings else []


def _ci_errors(lines: list[LogLine]) -> list[Failure]:
    failures = []
    for line in lines:
        if found := _CI_ERROR.match(line.text):
            code = _EXIT_CODE.search(found[1])
            if code and (name := signal_of_exit(int(code[1]))):
                failures.append(signal_failure(name, None))
            else:
                failures.append(Failure(kind="exit", type=f"exit {code[1]}" if code else "error", message=found[1]))
    return failures


def _hangs(log: ParsedLog) -> list[Failure]:
    for index, line in enumerate(log.lines):
        if _WATCHDOG.match(line.text):
            dump = [line.text for line in log.lines[index : index + 200]]
            return [Failure(kind="hang", type="timeout", message=line.text, frames=stack_frames(dump))]
        if _STOPPED.search(line.text):
            return [Failure(kind="hang", type="timeout", message=_STOPPED_WORDS)]
    return []


def _last_resort(log: ParsedLog) -> list[Failure]:
    """Errors that come with no traceback: those of native code, the engine or the loader, and quoted ones."""
    if native_words(log.lines):
        return [with_abort_words(signal_failure("SIGABRT", None), log.lines)]
    if quoted := quoted_errors([line.text for line in log.lines]):
        return quoted
    said = [line.text.strip() for line in log.lines if "Warning" not in line.text]
    if not find_fault("\n".join(said)):
        return []
    words = next((text for text in said if text and find_fault(text)), "")
    return [Failure(kind="exit", type="error", message=words)] if words else []
