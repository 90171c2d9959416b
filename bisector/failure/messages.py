"""What a message says, less all that varies between runs, and whether `expect` names it."""

import functools
import re
from collections.abc import Sequence

from bisector.failure.lines import plain
from bisector.model.failure import Expectation, Failure

_LONGEST_LEAD = 1000
_SOURCE = r"[\w.+-]{1,80}\.(?:cpp|cc|cuh?|hpp|h|c|py|mm)"
_VARYING = [
    (re.compile(pattern), mask)
    for pattern, mask in (
        (r"\w{2,10}://\S+", "<path>"),
        (
            r"(?<![\w.+@~-])(?:[A-Za-z]:\\|\.{0,2}/(?=\w))[\w.+@~=/\\-]*[\w/]",
            "<path>",
        ),
        (rf"(?<![\w./+-])(?:(?:[\w.+-]++/)++{_SOURCE}\b|{_SOURCE}(?=\"?:\d))", "<path>"),
        (r"[\"']?<path>[\"']?(?::\d+)*", "<path>"),
        (r" at <path>,? please report a bug to PyTorch\.?", ""),
        (r"^\[(?:enforce fail at )?<path>\][ .]*", ""),
        (r"\b(?:tmp|temp(?=[_-])|pymp-|psm_|nccl-)[\w-]{5,}", "<tmp>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-fA-F]+\b", "#"),
        (r"\b(?=[a-z]*+\d)(?:[0-9a-f]{7,}|[0-9a-z]{20,})\b|\d{5,}", "#"),
        (r"\b\d+\.\d+\.\d+[\w.+#]*[\w#]|\b\d+\.\d+\.\d+", "#"),
    )
]
_QUOTED = re.compile(r"((?<!\w)'[^'\s]{1,200}'|\"[^\"\s]{1,200}\")")
_NUMBER = re.compile(
    r"[-+]?(?:(?<![\w#])(?<![A-Za-z]\.)[\d#]+(?:\.[\d#]*)?(?:e[-+]?\d+)?(?:x[\d#]+)*|\b(?:nan|inf)\b)"
    r"(?: ?(?:[KMGT]i?B|bytes?|[mun]?s)\b)?|(?<=rank)\d+"
)
_NUMBERS = re.compile(r"#(?:[\s,\[\]().]*+#)*(?:,(?=\)))?")
_WORD = re.compile(r"'[^'\s]+'|\"[^\"\s]+\"|<\w+>|\w+(?:(?:\.|::)\w+)*|#|[.!?;,](?= |$)|[<>=!]=?")
SENTENCE_ENDS = frozenset(".!?;")


_QUOTED_FRAME = re.compile(r'^ *File "[^"\n]+", line \d+.*\n {4,}.*', re.MULTILINE)


def lead(message: str) -> str:
    """The first line, and the next where the first only announces it. Later lines may be other output."""
    lines = [line.strip() for line in plain(message[: 4 * _LONGEST_LEAD]).splitlines() if line.strip()]
    count = next((index for index, line in enumerate(lines) if not line.endswith(":")), len(lines))
    return " ".join(lines[: count + 1])[:_LONGEST_LEAD]


@functools.lru_cache(maxsize=1024)
def masked_words(message: str, *, keep_small_numbers: bool = False) -> tuple[str, ...]:
    text = lead(message)
    for pattern, mask in _VARYING:
        text = pattern.sub(mask, text)
    if not keep_small_numbers:
        # Digits in a quoted name, such as '1.weight', are part of the name.
        parts = _QUOTED.split(text)
        text = "".join(
            part if index % 2 and _is_name(part) else _NUMBER.sub("#", part) for index, part in enumerate(parts)
        )
        text = _NUMBERS.sub("#", text)
    words = _WORD.findall(text)
    while words and words[-1] in {*SENTENCE_ENDS, ","}:
        words.pop()
    return tuple(word.replace('"', "'") for word in words)


def _is_name(quoted: str) -> bool:
    return any(map(str.isalpha, quoted)) and not quoted[1:].startswith("cuda:")


def matches(expect: Sequence[Expectation], failure: Failure) -> bool:
    return any(_matches(entry, failure) for entry in expect)


def _matches(entry: Expectation, failure: Failure) -> bool:
    if entry.hang:
        return failure.kind == "hang"
    if entry.signal:
        return failure.kind == "signal" and failure.type == entry.signal
    texts = _said(failure)
    if entry.regex:
        return any(re.search(entry.regex, form, re.MULTILINE) for text in texts for form in (text, _squeezed(text)))
    wanted = _squeezed(plain(entry.text or ""))
    return bool(wanted) and any(wanted in _squeezed(text) for text in texts)


def _said(failure: Failure) -> list[str]:
    """Never source lines: `assert ok, "text"` shows its text in every traceback that passes through it."""
    texts = [f"{failure.type}: {failure.message}", failure.message, *failure.related]
    if failure.kind == "exit":
        texts.append(failure.traceback)
    return [_QUOTED_FRAME.sub("", plain(text)) for text in texts]


def _squeezed(text: str) -> str:
    return " ".join(text.split())
