"""Make text from logs, issues and indexes harmless, whatever it is then written into."""

import re
import textwrap
from collections.abc import Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)")
_LINE_BREAK = re.compile("\r\n?|[\x85\u2028\u2029]")
# Control codes, marks that reorder or hide text, and what XML or UTF-8 cannot hold. Joiners are part of some scripts.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb"
    "\ufffe\uffff\U000e0000-\U000e007f]"
)


def clean(text: str) -> str:
    """The text with nothing in it that a terminal or a parser would act on."""
    return _UNPRINTABLE.sub("\ufffd", _LINE_BREAK.sub("\n", _ESCAPE_SEQUENCE.sub("", text)))


def one_line(text: str) -> str:
    return re.sub(r"\s+", " ", clean(text))


def clip(text: str, size: int) -> str:
    return text if len(text) <= size else text[: max(size - 3, 0)] + "..."


def cut_middle(text: str, size: int) -> str:
    """About `size` characters, in whole lines where possible. The end gets more, since errors come last."""
    if len(text) <= size:
        return text
    head, tail = text[: size // 3], text[len(text) - size * 2 // 3 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def wrap(text: str, width: int | None, indent: str = "") -> str:
    """Between words only, so that a URL, a path or a version can still be copied. None leaves the text whole."""
    if width is None:
        return text
    return textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def wrap_prose(text: str, width: int | None) -> str:
    """Indented lines are commands, and stay whole."""
    return "\n".join(row if row.startswith(" ") else wrap(row, width) for row in text.split("\n"))


def web_url(url: str | None) -> str | None:
    """The URL if it is fit to be a link."""
    return url if url and re.fullmatch(r"https?://[A-Za-z0-9._~:/?#@!$&*+,;=%-]+", url) else None


def natural_order(name: str) -> str:
    """A sort key that puts rank2 before rank10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def first_few(names: Sequence[str], most: int = 6) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
