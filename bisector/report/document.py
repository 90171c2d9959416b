"""What a report says, apart from its format. Every string here is raw: the writers escape it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisector.model.observation import Verdict
from bisector.report.text import clip, cut_middle, one_line, web_url

VERDICT_WORDS: dict[Verdict, str] = {
    "pass": "pass",
    "fail": "fail",
    "other_failure": "other failure",
    "unusable": "unusable",
}


@dataclass(frozen=True)
class Span:
    text: str
    mono: bool = False
    url: str | None = None
    verdict: Verdict | None = None


Line = tuple[Span, ...]


@dataclass(frozen=True)
class Paragraph:
    spans: Line
    strong: bool = False


@dataclass(frozen=True)
class Bullets:
    rows: Sequence[Line]


@dataclass(frozen=True)
class LabelledRows:
    rows: Sequence[tuple[str, Line]]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Line]]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"
    caption: str = ""
    folded: bool = False


Block = Paragraph | Bullets | LabelledRows | Table | Code


@dataclass(frozen=True)
class Section:
    title: str  # empty for the opening
    blocks: Sequence[Block]
    weight: int = 1  # its share of the room when a post must be shortened
    folded: bool = False  # evidence, which a reader opens when they want it


def line(*parts: str | Span) -> Line:
    """Spans from prose, in which `quoted` stretches are code."""
    spans: list[Span] = []
    for part in parts:
        if isinstance(part, Span):
            spans.append(part)
        else:
            pieces = re.split(r"(?<!`)`([^`]+)`(?!`)", one_line(part))
            spans += [Span(piece, mono=bool(index % 2)) for index, piece in enumerate(pieces) if piece]
    return tuple(spans)


def mono(text: str, url: str | None = None) -> Span:
    return Span(one_line(text).strip(), mono=True, url=web_url(url))


def link(text: str, url: str | None) -> Span:
    return Span(one_line(text), url=web_url(url))


def verdict_span(verdict: Verdict) -> Span:
    return Span(VERDICT_WORDS[verdict], verdict=verdict)


def shorten(section: Section, size: int) -> Section:
    """The section with about `size` characters, at most, in each block."""
    most = max(size // 100, 3)
    blocks = [_shorten_block(block, size) for block in section.blocks[:most]]
    return replace(section, blocks=blocks + [Paragraph(note) for note in _more(section.blocks, most)])


def _shorten_block(block: Block, size: int) -> Block:
    most, width = max(size // 100, 2), max(size // 10, 80)
    match block:
        case Code():
            return replace(block, text=cut_middle(block.text, size), caption=clip(block.caption, width))
        case Paragraph():
            return replace(block, spans=_clip_line(block.spans, size))
        case LabelledRows():
            return LabelledRows([(name, _clip_line(value, size)) for name, value in block.rows])
        case Bullets():
            return Bullets([_clip_line(row, size) for row in block.rows[:most]] + _more(block.rows, most))
        case Table():
            rows = [[_clip_line(cell, width) for cell in row] for row in block.rows[:most]]
            blanks: list[Line] = [()] * (len(block.headers) - 1)
            return replace(block, rows=rows + [[note, *blanks] for note in _more(block.rows, most)])


def _more(items: Sequence[object], shown: int) -> list[Line]:
    return [line(f"... and {len(items) - shown} more")] if len(items) > shown else []


def _clip_line(spans: Line, size: int) -> Line:
    kept = []
    for span in spans:
        if size <= 0:
            break
        kept.append(replace(span, text=clip(span.text, size)))
        size -= len(span.text)
    return tuple(kept)
