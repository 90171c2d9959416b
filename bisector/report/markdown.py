"""Sections as GitHub's Markdown, in which borrowed text stays text."""

import html
import itertools
import re
from collections.abc import Sequence

from bisector.github import defuse_markers
from bisector.report.document import Block, Bullets, Code, LabelledRows, Line, Paragraph, Section, Table, line, shorten
from bisector.report.text import clean, one_line

# GitHub finds mentions, references and links after it has undone backslashes, so only a code span stops them.
_LIVE_WORD = re.compile(r"[@`]|#\d|(?i:gh-\d|www\.)|://|<\S|:[\w+-]+:")
_SYNTAX = re.compile(r"[\\*\[\]<~$]|&(?=[#\w])|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d{1,9}(?=[.)](?: |$))|(?=[-+=>#]))")
_SMALLEST = 100


def to_markdown(sections: Sequence[Section], limit: int | None = None) -> str:
    """The sections in at most `limit` characters. Text is cut before it is quoted, so every fence is closed."""
    texts = [_section(section) for section in sections]
    if limit is None or len(_join(texts)) <= limit:
        return _join(texts)
    notice = "Shortened to fit. `bisect report --format html` has all of it."
    sizes = [min(len(text), limit) for text in texts]
    while any(texts) and len(_join([*texts, notice])) > limit:
        index = max(range(len(texts)), key=lambda i: len(texts[i]) / sections[i].weight)
        sizes[index] = sizes[index] // 2 if len(texts[index]) > 2 * limit else sizes[index] * 3 // 4
        texts[index] = _section(shorten(sections[index], sizes[index])) if sizes[index] >= _SMALLEST else ""
    return _join([*texts, notice])


def heading(text: str) -> str:
    return defuse_markers(f"## {inline(line(text))}\n\n")


def inline(spans: Line) -> str:
    pieces: list[tuple[bool, str]] = []  # (is code, text)
    for span in spans:
        if span.url:
            label = code_span(span.text) if span.mono else _escape(span.text)
            pieces.append((False, f"[{label}]({span.url})"))
        elif span.mono:
            pieces.append((True, span.text))
        else:
            words = re.split("( )", span.text) if _LIVE_WORD.search(span.text) else [span.text]
            pieces += [(True, word) if _LIVE_WORD.search(word) else (False, _escape(word)) for word in words if word]
    # Code spans that touch would run their backticks together.
    runs = itertools.groupby(pieces, key=lambda piece: piece[0])
    merged = [(is_code, "".join(text for _, text in run)) for is_code, run in runs]
    text = "".join(code_span(text) if is_code else text for is_code, text in merged)
    return _BLOCK_START.sub(r"\1\\", text.strip())


def code_span(text: str) -> str:
    text, ticks = _quotable(text, shortest=1)
    padding = " " if len(ticks) > 1 else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def fenced(text: str, language: str = "text") -> str:
    text, fence = _quotable(clean(text).strip("\n"), shortest=3)
    return f"{fence}{language}\n{text}\n{fence}"


def _quotable(text: str, shortest: int) -> tuple[str, str]:
    """The text, and a run of backticks longer than any in it."""
    # Parsers give up on very long runs, so those are broken instead of outdone.
    text = re.sub("`{40}(?=`)", r"\g<0> ", text)
    longest = max(map(len, re.findall("`+", text)), default=0)
    return text, "`" * max(shortest, longest + 1)


def _escape(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", text)


def _join(texts: Sequence[str]) -> str:
    return "\n\n".join(text for text in texts if text) + "\n"


def _section(section: Section) -> str:
    body = "\n\n".join(map(_block, section.blocks))
    if section.folded:
        body = _folded(section.title, body)
    elif section.title:
        body = f"### {inline(line(section.title))}\n\n{body}"
    return defuse_markers(clean(body))


def _folded(summary: str, body: str) -> str:
    # GitHub finds mentions and references between HTML tags too.
    words = ((word, html.escape(word)) for word in one_line(summary).split(" "))
    text = " ".join(f"<code>{escaped}</code>" if _LIVE_WORD.search(word) else escaped for word, escaped in words)
    return f"<details><summary>{text}</summary>\n\n{body}\n\n</details>"


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            text = inline(block.spans)
            return f"**{text}**" if block.strong and text else text
        case Bullets():
            return "\n".join(f"- {inline(row)}" for row in block.rows)
        case LabelledRows():
            return "\n".join(f"- **{name}:** {inline(value)}" for name, value in block.rows)
        case Table():
            rows = [block.headers, ["---"] * len(block.headers), *([inline(c) for c in row] for row in block.rows)]
            return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)
        case Code():
            return _code(block)


def _code(block: Code) -> str:
    code = fenced(block.text, block.language)
    if block.folded:
        return _folded(block.caption, code)
    return f"{inline(line(block.caption))}\n\n{code}" if block.caption else code
