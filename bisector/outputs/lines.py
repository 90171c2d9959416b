"""Text as lines of words and numbers, less what differs between two builds whatever they compute."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

NUMBER = "\0"  # stands for a number among a line's words
ANYTHING = "\1"

Words = tuple[str, ...]

_FIGURE = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TIME_UNIT = (
    r"(?:[mµun]?s|m?secs?|(?:milli|micro)?seconds?|mins?(?![ :]*(?:[-+.\d]|tensor))|minutes?|[a-z]*/s(?:ec)?|s/[a-z]+)"
)
_TIME_LABEL = (
    r"(?:\w+_)?(?:(?:run)?time|timestamp|elapsed|took|duration|seconds|secs?|latency|ms|throughput|pid)(?:_s)?"
)
_IRRELEVANT = "|".join(
    [
        r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?",
        r"(?<![\w.])(?:\d+:)?\d\d:\d\d(?:[.,]\d+)?(?![\w.])",
        r"(?<![\w.])v?\d+\.\d+\.\d[\w.+]*(?: 1\d\.\d(?![\w.]))?",  # a version, and perhaps CUDA's
        r"cuda[ :=]+1\d\.\d(?![\w.])|cudnn[ :=]+\d{4,5}\b",
        r"\b(?:git_)?version['\"]?[ :=]{1,3}['\"(]?(?=\S*\d)[\w.+]+",
        r"\b0x[0-9a-f]{9,}\b",  # an address
        r"/(?:venv|tmp)/[^\s'\"]+",
        r"(?<=grad_fn=)<\w+>",
        rf"(?<![\w.]){_FIGURE} ?{_TIME_UNIT}\b(?!\s*=)",
        rf"{_TIME_LABEL}(?: \(\w+\))?['\"]?[ :=]+{_FIGURE}(?: ?{_TIME_UNIT}\b)?",
    ]
)
_NUMBER = r"(?<![\w.])[-+]?(?:(?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?|(?:\d+e[-+]?\d{1,3}|\d{1,15}|nan|inf(?:inity)?)(?![\w]))"
_TOKEN = re.compile(
    rf"(?P<word>[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})|(?P<irrelevant>{_IRRELEVANT})"
    rf"|(?P<number>{_NUMBER})|\w+|\S",
    re.IGNORECASE | re.ASCII,
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CHATTER = re.compile(r"\[Gloo\] Rank \d+ is connected|NCCL version |\S+:\d+:\d+ \[\d+\] NCCL ")  # printed by torch


class Line(NamedTuple):
    """One line, or all the lines of a printed tensor, since those are wrapped by the width of its numbers."""

    words: Words
    values: tuple[float, ...]
    rows: tuple[int, ...]  # on which line of the text each value stands
    first_row: int


def rows_of(text: str) -> list[str]:
    """As a terminal would show them: a progress bar leaves only its last state."""
    return [row.rstrip("\r").rpartition("\r")[2] for row in _COLOUR.sub("", text).split("\n")]


@lru_cache(maxsize=64)
def read_lines(text: str) -> list[Line]:
    groups: list[list[tuple[int, re.Match[str]]]] = []
    depth = 0
    for at, row in enumerate(rows_of(text)):
        if not row.strip() or _CHATTER.match(row):
            continue
        if depth <= 0 or not row[0].isspace():
            depth = 0
            groups.append([])
        depth += row.count("[") - row.count("]")
        groups[-1] += [(at, token) for token in _TOKEN.finditer(row)]
    return [_line(tokens) for tokens in groups]


def _line(tokens: Sequence[tuple[int, re.Match[str]]]) -> Line:
    stand_ins: dict[str | None, str] = {"number": NUMBER, "irrelevant": ANYTHING}
    numbers = [(at, float(token[0])) for at, token in tokens if token.lastgroup == "number"]
    words = tuple(stand_ins.get(token.lastgroup, token[0]) for _, token in tokens)
    return Line(words, tuple(value for _, value in numbers), tuple(at for at, _ in numbers), tokens[0][0])


def varying_words(texts: Sequence[str]) -> frozenset[Words]:
    """From runs of one build: the lines in which a word varies, such as a random name, with `ANYTHING` for it."""
    first, *others = ([line.words for line in read_lines(text)] for text in dict.fromkeys(texts))
    patterns = set()
    for other in others:
        common = set(first) & set(other)
        for ours, theirs in zip(
            *([each for each in run if each not in common] for run in (first, other)), strict=False
        ):
            pattern = tuple(one if one == two else ANYTHING for one, two in zip(ours, theirs, strict=False))
            if len(ours) == len(theirs) and NUMBER in pattern and 2 * pattern.count(ANYTHING) <= len(pattern):
                patterns.add(pattern)
    return frozenset(patterns)


def masked(lines: Iterable[Line], patterns: frozenset[Words]) -> Iterable[Line]:
    """So that the numbers beside a word that varies are still compared."""
    masks = {(len(each), tuple(at for at, word in enumerate(each) if word == ANYTHING)) for each in patterns}
    widest_first = sorted(masks, key=lambda mask: (-len(mask[1]), mask))
    for line in lines:
        for size, hidden in widest_first:
            if size != len(line.words):
                continue
            words = tuple(ANYTHING if at in hidden else word for at, word in enumerate(line.words))
            if words in patterns:
                kept = [new == NUMBER for old, new in zip(line.words, words, strict=True) if old == NUMBER]
                values = tuple(value for value, keep in zip(line.values, kept, strict=True) if keep)
                rows = tuple(row for row, keep in zip(line.rows, kept, strict=True) if keep)
                line = Line(words, values, rows, line.first_row)
                break
        yield line
