"""What ended one process, given its log and its exit code."""

from bisector.failure.crashes import native_words, signal_failure, signal_of_exit
from bisector.failure.reading import Reading, Sighting
from bisector.failure.wrappers import Role, role_of
from bisector.model.failure import Failure

_UNCAUGHT_EXCEPTION = 1


def ending(reading: Reading, code: int) -> list[Failure]:
    """Never empty."""
    tests = [seen.failure for seen in reading.sightings if seen.standing == "test"]
    if name := signal_of_exit(code):
        return tests + _death(reading, name)
    if tests:
        return tests
    crashes = [seen.failure for seen in reading.sightings if seen.failure.kind == "signal"]
    last = last_exception(reading)
    if last and (_ended_it(last, code) or _is_last_output(last, reading)):
        # Under mp.spawn or a DataLoader, the exception may only be the echo of a child's crash.
        echo = role_of(last.failure) != Role.CAUSE or last.failure.kind == "signal"
        return [*crashes, last.failure] if echo else [last.failure]
    summaries = [seen.failure for seen in reading.sightings if seen.standing == "lone"]
    by_pytest = any(line.text.startswith(("FAILED ", "ERROR ")) and " - " in line.text for line in reading.lines)
    return crashes or (summaries if by_pytest else []) or [exit_failure(reading, code)]


def last_exception(reading: Reading) -> Sighting | None:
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


def exit_failure(reading: Reading, code: int) -> Failure:
    tail = reading.tail()
    return Failure(kind="exit", type=f"exit {code}", message="".join(tail[-1:]).strip(), traceback="\n".join(tail))


def _ended_it(seen: Sighting, code: int) -> bool:
    return seen.uncaught or (seen.standing == "fatal" and code == _UNCAUGHT_EXCEPTION)


def _is_last_output(seen: Sighting, reading: Reading) -> bool:
    """A handler printed it and exited. Whatever is printed next looks like more of the message, but is not indented."""
    unindented = [text for text in reading.tail() if not text[0].isspace()]
    return bool(unindented) and seen.failure.type in unindented[-1] and unindented[-1] in seen.failure.traceback


def _death(reading: Reading, name: str) -> list[Failure]:
    dumps = [seen.failure for seen in reading.sightings if seen.failure.type == name]
    crash = max(reversed(dumps), key=lambda dump: bool(dump.frames), default=signal_failure(name, None))
    if not dumps and name == "SIGABRT" and (words := native_words(reading.lines)):
        crash = crash.model_copy(update={"message": f"{crash.message}: {words}"})
    last = last_exception(reading)
    # With no stack left, the crash came while Python was shutting down after the exception.
    if last and (last.uncaught or (last.standing == "fatal" and not crash.frames and name in ("SIGABRT", "SIGINT"))):
        return [last.failure]
    return [crash]
