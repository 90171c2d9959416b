"""Failures as debuggers, editors and people retell them: with no Python traceback, or inside other text."""

import re
from collections.abc import Sequence

from bisector.failure.stacks import signal_failure, signal_of_exit
from bisector.failure.tracebacks import NOISE
from bisector.model.failure import Failure, Frame

_CRASH = r"(SIG(?:SEGV|ABRT|BUS|FPE|ILL|KILL))\b"
_TOLD_SIGNAL = re.compile(
    rf"(?:received|terminated (?:with|by)|stop reason = ) ?signal {_CRASH}"  # gdb, lldb, fish
    rf"|^\W{{0,4}}{_CRASH}(?:\(\d+\), PID| received at)"  # the handlers of c10 and abseil
    rf"|(?:by signal|action of signal) \d+(?:: ?| \(){_CRASH}"  # PyCharm, valgrind
)
_TOLD_NUMBER = re.compile(r"Caught signal (\d\d?) \(|Signal: [\w ]{1,40} \((\d\d?)\)")  # UCX, Open MPI
_BAD_ADDRESS = re.compile(
    r"stop reason = EXC_BAD_ACCESS|AddressSanitizer: SEGV|Windows fatal exception: access violation"
    r"|^\[\d+\] +\d+ segmentation fault"
)
_NATIVE_FRAME = re.compile(r"#(\d{1,4}) +(?:0x\w+ in )?(\S.{0,300}?) \(.*\) (?:from (\S+)|at (\S+):(\d{1,9}))$")

_TYPE = r"(?<![\w.])((?:\w{1,40}\.){0,6}[A-Z]\w{0,60}(?:Error|Exception)|torch\._dynamo\.exc\.\w{1,60})"
_INSIDE = re.compile(rf"{_TYPE}[*`]*(?::[*`]* +|\([\"'](?=\w))(.{{1,1000}})")
_IN_EDITOR = re.compile(r"\W{0,4}Exception has occurred: ([\w.]+)")
_SOURCE = re.compile(r"\b(?:except|raise|class|lambda|def|Raises)\b|\wWarning\b")
_FRAME = re.compile(r'\s*File "([^"]+)", line (\d{1,9})(?:, in (.+))?$')
_WHERE = re.compile(r"(?i) \(?(?:in|on|with|since) (?:py)?torch ?v?\d[\w.+]*\)?$")  # how a title goes on
_MARKS = ("**", "`", '"', "'")
_MOST_FRAMES = 200


def told_crashes(lines: Sequence[str]) -> list[Failure]:
    """The first crash that a debugger or a signal handler tells of, with gdb's stack."""
    for at, text in enumerate(lines):
        if name := _signal_in(text):
            stack = (found for line in lines[at : at + _MOST_FRAMES] if (found := _NATIVE_FRAME.match(line)))
            frames: dict[str, Frame] = {}  # other threads number theirs from 0 again
            for found in stack:
                line = int(found[5]) if found[5] else None
                frames.setdefault(found[1], Frame(file=found[3] or found[4], line=line, function=found[2]))
            return [signal_failure(name, None).model_copy(update={"frames": tuple(frames.values())[::-1]})]
    return []


def _signal_in(text: str) -> str | None:
    if found := _TOLD_SIGNAL.search(text):
        return found[found.lastindex or 0]
    if found := _TOLD_NUMBER.search(text):
        return signal_of_exit(-int(found[found.lastindex or 0]))
    return "SIGSEGV" if _BAD_ADDRESS.search(text) else None


def quoted_errors(lines: Sequence[str]) -> list[Failure]:
    """Errors in a quotation, a comment, a sentence, or the dialog of VS Code's debugger."""
    failures = []
    for at, text in enumerate(lines):
        if found := _IN_EDITOR.match(text):
            failures.append(_from_editor(found[1], lines[at + 1 : at + _MOST_FRAMES]))
        elif (found := _INSIDE.search(text)) and not (NOISE.match(text) or _SOURCE.search(text[: found.start()])):
            failures.append(Failure(kind="exception", type=found[1], message=_unquoted(found)))
    return failures


def _from_editor(kind: str, rest: Sequence[str]) -> Failure:
    """It gives the message first, and then the frames from the innermost."""
    frames = [
        Frame(file=found[1], line=int(found[2]), function=found[3] or "")
        for found in filter(None, map(_FRAME.match, rest))
    ]
    message = rest[0].strip() if rest and not _FRAME.match(rest[0]) else ""
    return Failure(kind="exception", type=kind, message=message, frames=tuple(frames[::-1]))


def _unquoted(found: re.Match[str]) -> str:
    """The message ends where the mark that opened the quotation closes it."""
    before, message = found.string[: found.start(2)], found[2]
    if before.endswith(("('", '("')):
        return message.partition(f"{before[-1]})")[0]
    if said := re.match(r"“([^”]+)”", message):
        return said[1]
    opened = next((mark for mark in _MARKS if found.string[: found.start()].endswith(mark)), None)
    if opened and before.count(opened) % 2:
        message = message.partition(opened)[0] if opened != "'" else message.rpartition(opened)[0] or message
    return _WHERE.sub("", message.strip())
