"""Find Python's tracebacks among the lines of a log, with their chains and the tracebacks nested in them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from bisector.failure.lines import LogLine
from bisector.model.failure import Frame

HEAD = "Traceback (most recent call last):"
CHAIN = re.compile(r"\s*(?:During handling of the above exception|The above exception was the direct cause)")
EXCEPTION = re.compile(r"((?:[A-Za-z_][\w<>]*+\.|<\w+>\.)*+[A-Za-z_]\w*+)(?::(?: |$)(.*)|$)")
# Lines of loggers, warnings and shells, which belong to no message.
NOISE = re.compile(
    r"\[?[IWEF]\d{4} \d\d:|\[[IWEF] |\[?\d{4}-\d\d-\d\d[ T]\d\d:|(?:DEBUG|INFO|WARNING|ERROR|CRITICAL):"
    r"|\S+:\d+: \w*Warning: |\s+warnings\.warn\(|\*{20}|Setting OMP_NUM_THREADS|\S+ \[\d+\] NCCL INFO "
)

_FRAME = re.compile(r'( *)File "([^"]+)", line (\d{1,9})(?:, in (.+))?$')
_NAMED_AS_ERROR = re.compile(r"(?:Error|Exception|Interrupt|Exit|Iteration|Unsupported|Failed)$")
_CLASS_NAME = re.compile(r"[A-Z][a-z]|\.\w+$")
_LONE_LEAD = re.compile(r"\s*(?:E +|(?:FAILED|ERROR) \S+(?: [^-]+)? - |##\[error\]|\S+\.py:\d+: )?")
_MESSAGE_END = re.compile(
    r'[=-]{20}|"""$|```|##\[|Fatal Python error|terminate called|Exception (?:ignored|in thread)|Process \S+:$'
    r"|\[\d+\]:$|Exception raised from |(?:FAILED|ERROR) \S+::|\S*[$#] |\[\S+@.*\][$#] |\s*\+-"
    r"|(?:Segmentation fault|Aborted|Killed)(?: \(core dumped\))?$"
)
_IGNORED = re.compile(r"Exception ignored|Exception in thread|Logging error|Error in atexit|was never retrieved")
_LOGGED = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b|\wWarning: |(?i:\b(?:retrying|ignoring)\b)")
_UNITTEST_TITLE = re.compile(r"(?:ERROR|FAIL): \w+ \(")
_RELAYS = re.compile(r"Process \d+ (?:terminated|exited) with|^On WorkerInfo|RayTaskError|ExceptionGroup")
_NESTED_RANK = re.compile(r"\(RANK (\d{1,6})\)|Process (\d{1,6}) (?:terminated|exited) with")
_ENTRY_POINTS = {"<module>", "_run_module_as_main", "_bootstrap", "<cell line: 0>", ""}
_MOST_MESSAGE_LINES = 60

# test: a test runner reported it. fatal: it reached the top of the program, as far as can be told.
# caught: it was printed by a handler. lone: only its last line is there. ignored: Python went on after it.
Standing = Literal["test", "fatal", "caught", "lone", "ignored"]


@dataclass
class Traceback:
    position: int
    rank: int | None
    standing: Standing
    uncaught: bool = False
    type: str = ""
    bare: bool = False  # printed without a colon, so whatever follows is not its message
    message: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    earlier: list["Traceback"] = field(default_factory=list)  # its chain, the first one first
    nested: list["Traceback"] = field(default_factory=list)  # relayed from other processes, the outermost first


def read_tracebacks(lines: Iterable[LogLine], *, pasted: bool) -> list[Traceback]:
    found: list[Traceback] = []
    readers: dict[int | None, _Reader] = {}
    for position, line in enumerate(lines):
        if line.rank not in readers:
            readers[line.rank] = _Reader(found, pasted)
        readers[line.rank].read(position, line)
    return [traceback for traceback in found if traceback.type]


class _Reader:
    """Follows the lines of one rank."""

    def __init__(self, found: list[Traceback], pasted: bool) -> None:
        self.found = found
        self.pasted = pasted  # then prose may follow a message
        self.outer: Traceback | None = None  # the latest one that is not nested
        self.open: Traceback | None = None  # the one that takes lines now
        self.chained = False
        self.indent = 2
        self.overlapping = 0  # heads of other unlabelled ranks, printed into this traceback
        self.recent = ["", "", ""]

    def read(self, position: int, line: LogLine) -> None:
        text = line.text
        if HEAD in text:
            self._head(position, line)
        elif frame := _FRAME.match(text):
            self._frame(position, line, frame)
        elif CHAIN.match(text):
            self._chain(text)
        elif self.open and not self.open.type:
            self._source_or_exception(self.open, text)
        elif not (self.open and self._continues(self.open, text)) and text:
            self.open, self.chained = None, False
            self._lone_exception(position, line)
        self.recent = [*self.recent[1:], text]

    def _head(self, position: int, line: LogLine) -> None:
        self.overlapping += line.text.count(HEAD) - 1
        if self.open and not self.open.type:
            self.overlapping += 1
        elif self.open and self.outer and self._is_nested(self.open, line):
            rank = _NESTED_RANK.search(" ".join([line.text, *self.open.message[-2:]]))
            self.open = Traceback(position, int(rank[1] or rank[2]) if rank else None, self.outer.standing)
            self.outer.nested.append(self.open)
            self.outer.printed.append(line.text)
            self.chained = False
        else:
            self._begin(position, line).printed.append(HEAD)

    def _is_nested(self, latest: Traceback, line: LogLine) -> bool:
        if "Original Traceback" in line.text or "(RANK " in line.text:
            return True
        if self.chained:
            return latest is not self.outer
        return any(_RELAYS.search(text) for text in [latest.type, *latest.message[:3]])

    def _begin(self, position: int, line: LogLine) -> Traceback:
        new = Traceback(position, line.rank, self._standing(line), line.uncaught)
        if self.chained and self.outer and self.outer.type:
            # The chain is one failure, which takes the place of its first link.
            new, first = self.outer, Traceback(**vars(self.outer))
            new.earlier, first.earlier = first.earlier, []
            new.earlier.append(first)
            new.type, new.message, new.frames, new.nested = "", [], [], []
        else:
            self.found.append(new)
        self.outer = self.open = new
        self.chained, self.indent = False, 2
        return new

    def _standing(self, line: LogLine) -> Standing:
        if line.in_test or (self.recent[2].startswith("-----") and any(map(_UNITTEST_TITLE.match, self.recent))):
            return "test"
        if line.uncaught:
            return "fatal"
        if _IGNORED.search(self.recent[2]):
            return "ignored"
        return "caught" if _LOGGED.search(self.recent[2] + line.text) and "elastic" not in self.recent[2] else "fatal"

    def _chain(self, text: str) -> None:
        self.chained = True
        if self.outer:
            self.outer.printed.append(text)
        if self.open and not self.open.type:
            self.open = None

    def _frame(self, position: int, line: LogLine, frame: re.Match[str]) -> None:
        if self.open and self.open.type and self.open.standing != "lone" and not self.overlapping:
            # Messages quote stacks: the user's code under torch.compile, the forward pass, TorchScript.
            quoted = self.recent[2].endswith(":") or any(map(_FRAME.match, self.open.message))
            if quoted and self._continues(self.open, line.text):
                return
        if not self.open or self.open.type:
            self.open = self._begin(position, line)
            self.overlapping = max(0, self.overlapping - 1)
        self.indent = len(frame[1])
        self.open.frames.append(Frame(file=frame[2], line=int(frame[3]), function=frame[4] or ""))
        self._print(line.text)

    def _source_or_exception(self, current: Traceback, text: str) -> None:
        bare = text.strip()
        indent = len(text) - len(text.lstrip())
        found = EXCEPTION.match(bare)
        named = found and _NAMED_AS_ERROR.search(found[1])
        # Another process may print between the lines, and a paste may have lost its indentation.
        follows = current.frames and indent < self.indent and self.recent[2].startswith(" ")
        classlike = found and follows and (_CLASS_NAME.search(found[1]) or found[1] in current.frames[-1].code)
        if found and ((named and indent <= self.indent) or classlike):
            self._name(current, found[1], found[2] or "")
            current.bare = found[2] is None and not self.overlapping
            self._print(text)
        elif bare and indent >= self.indent:
            if current.frames and not current.frames[-1].code and bare.strip("^~ "):
                current.frames[-1] = current.frames[-1].model_copy(update={"code": bare})
            self._print(text)
        elif not (bare or self.recent[2] or self.overlapping):
            self.open = None

    def _name(self, current: Traceback, kind: str, message: str) -> None:
        if self.overlapping:
            kind, message = _untangled(kind, message)
        current.type, current.message = kind, [message]
        if current is self.outer and current.standing == "fatal" and not current.uncaught:
            whole = current.printed[:1] == [HEAD] and current.frames and not self.overlapping
            if whole and current.frames[0].function not in _ENTRY_POINTS:
                current.standing = "caught"

    def _continues(self, current: Traceback, text: str) -> bool:
        """Add the line to the message, if that is where it belongs."""
        if current.bare and text:
            return False
        last = current.message[-1]
        invited = not any(current.message) or last.endswith(":") or "".join(current.message[-2:]).endswith("!")
        if _MESSAGE_END.match(text) or NOISE.match(text) or (not text and not last and len(current.message) > 1):
            self.open = None
            return False
        if text and not invited and not text[0].isspace():
            doubtful = self.overlapping or current.standing == "lone" or (self.pasted and not last)
            if doubtful and not _RELAYS.search(text):
                return False
        if len(current.message) < _MOST_MESSAGE_LINES:
            current.message.append(text)
            self._print(text)
        return True

    def _lone_exception(self, position: int, line: LogLine) -> None:
        text = _LONE_LEAD.sub("", line.text, count=1)
        if text != line.text.lstrip() and text.startswith("assert "):
            text = f"AssertionError: {text}"
        found = EXCEPTION.match(text)
        if not found or not _NAMED_AS_ERROR.search(found[1][1:]) or not (found[2] or self.overlapping):
            return
        lone = self._begin(position, line)
        lone.standing = "fatal" if self.overlapping else "lone"
        self._name(lone, found[1], found[2] or "")
        self._print(text)
        self.overlapping = max(0, self.overlapping - 1)

    def _print(self, text: str) -> None:
        if self.outer:
            self.outer.printed.append(text)


def _untangled(kind: str, message: str) -> tuple[str, str]:
    """Python writes the type, the colon and the message separately, so ranks can give "EE: : msgmsg"."""
    kind = _once(kind)
    message = re.sub(rf"^(?:{re.escape(kind)}|: ?)+", "", message).removesuffix(kind)
    return kind, _once(message)


def _once(text: str) -> str:
    return text[: (text + text).find(text, 1)] if len(text) > 3 else text
