"""From a log of any size to the lines that matter, as the program printed them: no colours, timestamps or prefixes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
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


_BLOCK = 256 * 1024
_BEFORE, _AFTER = 12 * 1024, 4 * 1024
_MOST_PER_SIGN = 60
_GAP = "\n\n\n"  # ends whatever a reader was in the middle of

# One pattern each, because a pattern that starts with literal text is searched many times faster.
_SIGNS = tuple(
    re.compile(sign + r"[^\n]{0,160}")
    for sign in (
        r"Error(?![\w (])",
        r"Exception(?![\w (])",
        r"  raise ",
        r"E   +assert ",
        r"Fatal Python error",
        r"Segmentation fault",
        r"core dumped",
        r"Killed\b",
        r"exitcode *:",
        r"terminate called",
        r"##\[error\]",
    )
)
_ZEROS = str.maketrans("123456789", "000000000")
_NUMBER = re.compile(r"\d[\da-fx.]*")


class LogLine(NamedTuple):
    text: str
    rank: int | None = None
    uncaught: bool = False  # torch writes "[rankN]: " only before a traceback that ends the process
    in_test: bool = False  # part of pytest's account of a failed test


def plain(text: str) -> str:
    """Without colour codes and control characters."""
    return _CONTROL.sub("", _COLOUR.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))).replace("\xa0", " ")


def split_lines(text: str) -> list[LogLine]:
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


def _line(text: str, prefix: re.Pattern[str] | None) -> LogLine:
    rank, uncaught = None, False
    if prefix and (found := prefix.match(text)):
        text = text[found.end() :]
        if label := _TASK_LABEL.fullmatch(found[0]):
            rank = int(label[1])
    while found := _RANK.match(text):
        rank = int(found[found.lastindex or 0]) if rank is None else rank
        uncaught = found[2] is not None
        text = text[found.end() :]
    return LogLine(text.rstrip(), rank, uncaught)


def excerpt(pieces: Iterable[str]) -> str:
    """A log's head, its tail and the surroundings of each new error in between; up to 768 KiB, all of it.

    The pieces may be cut anywhere. Only searches for literal text touch the bulk, so the careful line-by-line readers
    see a few megabytes at most.
    """
    kept: list[str] = []
    seen: list[set[str]] = [set() for _ in _SIGNS]
    waiting: list[str] = []
    before, owed = "", _BLOCK
    for block in _blocks(pieces):
        waiting.append(block)
        if len(waiting) > 2:
            text = before + waiting.pop(0)
            # A sign may begin in this block and end in the next.
            spots = _new_signs(text[len(before) :] + waiting[0][:200], seen)
            before, owed = _keep(text, len(before), owed, [len(before) + spot for spot in spots], kept)
    return "".join(kept) + (_GAP if len(before) == _BEFORE else "") + before + "".join(waiting)


def _keep(text: str, start: int, owed: int, spots: list[int], kept: list[str]) -> tuple[str, int]:
    """Keep what lies round the spots. Returns the end that was not kept, and how much of the next block is wanted."""
    end = start + owed if owed else 0
    kept.append(text[:end])
    for spot in spots:
        if spot - _BEFORE > end or (not end and start == _BEFORE):
            kept.append(_GAP)
        kept.append(text[max(end, spot - _BEFORE) : spot + _AFTER])
        end = max(end, spot + _AFTER)
    return text[max(end, len(text) - _BEFORE) :], max(0, end - len(text))


def _new_signs(text: str, seen: list[set[str]]) -> list[int]:
    spots = []
    for sign, shapes in zip(_SIGNS, seen, strict=True):
        if len(shapes) >= _MOST_PER_SIGN:
            continue
        found = sign.findall(text)
        # Repeats that differ only in their digits are dropped in bulk.
        for zeroed, line in dict(zip("\n".join(found).translate(_ZEROS).split("\n"), found, strict=False)).items():
            shape = _NUMBER.sub("", zeroed)
            if shape not in shapes and len(shapes) < _MOST_PER_SIGN:
                shapes.add(shape)
                spots.append(text.find(line))
    return sorted(spots)


def _blocks(pieces: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= _BLOCK:
            text = "".join(held)
            size %= _BLOCK
            yield from (text[start : start + _BLOCK] for start in range(0, len(text) - size, _BLOCK))
            held = [text[len(text) - size :]]
    yield "".join(held)
