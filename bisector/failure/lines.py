"""Log text -> lines as the program printed them: no colours, no timestamps, no rank prefixes."""

import re
from collections import Counter
from typing import NamedTuple

_LONGEST_LINE = 4000

# The escape byte is often replaced, spelled out or lost on its way through a web page.
_COLOUR = re.compile(
    r"\x1b\[[0-9;?]{0,30}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)"
    r"|(?:[\ufffd\u241b\u2190?]|\^\[|\\x1b|\\033|\\u001b|\\e|ESC|#033)?\[\d{1,2}(?:;\d{1,3}){0,9}m(?![\w ]?\])"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff\ud800-\udfff]")
_EMPTY_LINES = re.compile(r"\n\n\n\n+")
_STAMP = r"(?:[^\t]{1,200}\t[^\t]{1,200}\t)?\[?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:?\d\d)\]? ?"
_RANK = re.compile(r"\[default(\d{1,6})\]:|\[rank(\d{1,6})\]: ?|\[\d{1,6},(\d{1,6})\]<std(?:out|err)>:")
_LEAD = re.compile(rf"(?:{_STAMP})?")
_BEFORE_FRAME = re.compile(r'(.{1,160}?)  File "[^"]{1,500}", line \d')
_TASK_LABEL = re.compile(r" *(\d{1,6}): ?")  # srun --label
_NOT_A_PREFIX = re.compile(r'File "|Traceback|^E\s|^[\s^~]*$')


class Line(NamedTuple):
    text: str
    rank: int | None = None
    uncaught: bool = False  # torch writes "[rankN]: " only before a traceback that ends the process
    in_test: bool = False  # part of pytest's account of a failed test


def plain(text: str) -> str:
    """Without colour codes and control characters."""
    return _CONTROL.sub("", _COLOUR.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))).replace("\xa0", " ")


def split_lines(text: str) -> list[Line]:
    texts = [_unstamped(_shortened(line)) for line in _EMPTY_LINES.sub("\n" * 4, plain(text)).split("\n")]
    prefix = _learn_prefix(texts)
    return [_line(text, prefix) for text in texts]


def _shortened(text: str) -> str:
    half = _LONGEST_LINE // 2
    return text if len(text) <= _LONGEST_LINE else f"{text[:half]} … {text[-half:]}"


def _unstamped(text: str) -> str:
    return _LEAD.sub("", text, count=1) if ":" in text else text


def _learn_prefix(texts: list[str]) -> re.Pattern[str] | None:
    """Whatever stands before the frames of a traceback was put there by a logger, a scheduler or a quotation."""
    shapes: Counter[str] = Counter()
    for text in texts:
        if '  File "' in text and (found := _BEFORE_FRAME.match(text)):
            prefix = _RANK.split(found[1], maxsplit=1)[0]
            if not _NOT_A_PREFIX.search(prefix):
                parts = re.split(r" {0,8}\d[\d ]*(?<! )", prefix.rstrip())
                shapes[r" {0,8}+\d(?: {0,8}+\d)*+".join(map(re.escape, parts))] += 1
    common = sorted((shape for shape, _ in shapes.most_common(16)), key=len, reverse=True)
    return re.compile(f"(?:{'|'.join(common)}) ?") if common else None


def _line(text: str, prefix: re.Pattern[str] | None) -> Line:
    rank, uncaught = None, False
    if prefix and (found := prefix.match(text)):
        text = text[found.end() :]
        if label := _TASK_LABEL.fullmatch(found[0]):
            rank = int(label[1])
    while found := _RANK.match(text):
        rank = int(found[found.lastindex or 0]) if rank is None else rank
        uncaught = found[2] is not None
        text = text[found.end() :]
    return Line(text.rstrip(), rank, uncaught)
