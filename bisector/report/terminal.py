"""Sections as text for a terminal, and the summary that ends a run."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from bisector.model.observation import Verdict
from bisector.model.result import Result
from bisector.report.difference import difference_section
from bisector.report.document import (
    Block,
    Bullets,
    Code,
    LabelledRows,
    Line,
    Paragraph,
    Section,
    Span,
    Table,
    line,
    mono,
)
from bisector.report.outline import (
    boundary_rows,
    cause_section,
    changed_functions_section,
    context_rows,
    effort,
    next_steps_section,
    notes_section,
    obstacles_section,
    opening,
    suspects_section,
)
from bisector.report.text import clean, in_columns, one_line, wrap

VERDICT_COLOURS: dict[Verdict, str] = {"pass": "green", "fail": "red", "other_failure": "magenta", "unusable": "yellow"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_INDENT = "  "
_SUMMARY_LINES = 30
_SUMMARY_ROWS = 5


def print_result(result: Result, folder: Path | None) -> None:
    """Print the short form of the result on standard output."""
    text, encoding = TextWriter.suiting(sys.stdout).write(_summary(result, folder)), sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "replace").decode(encoding))
    sys.stdout.flush()


def is_terminal(stream: object) -> bool:
    return bool(getattr(stream, "isatty", bool)()) and os.environ.get("TERM") != "dumb"


def _summary(result: Result, folder: Path | None) -> list[Section]:
    closing = [*context_rows(result), *([("Work", line(effort(result)))] if result.probes else [])]
    if folder:
        closing += [
            ("Report", line(mono(str(folder / "report.md")))),
            ("Page", line(mono(str(folder / "report.html")))),
        ]
    sections = [
        opening(result, *boundary_rows(result)),
        difference_section(result, as_table=False),
        cause_section(result, can_fold=False),
        next_steps_section(result),
        changed_functions_section(result, diffs=False),
        suspects_section(result),
        obstacles_section(result, tracebacks=False),
        notes_section(result),
        Section("", [LabelledRows(closing)] if closing else []),
    ]
    return [replace(section, blocks=[_brief(b) for b in section.blocks]) for section in sections if section.blocks]


def _brief(block: Block) -> Block:
    if isinstance(block, Code) and len(lines := block.text.splitlines()) > _SUMMARY_LINES:
        rest = f"... and {len(lines) - _SUMMARY_LINES} more lines in the report"
        return replace(block, text="\n".join([*lines[:_SUMMARY_LINES], rest]))
    if isinstance(block, Table):
        rows = [(*first, Span(": "), *second) for first, second in block.rows[:_SUMMARY_ROWS]]
        more = len(block.rows) - len(rows)
        return Bullets([*rows, line(f"... and {more} more in the report")] if more else rows)
    return block


@dataclass(frozen=True)
class TextWriter:
    width: int | None = None  # None leaves lines whole, for files and pipes
    colour: bool = False

    @staticmethod
    def suiting(stream: object) -> "TextWriter":
        if not is_terminal(stream):
            return TextWriter()
        return TextWriter(min(shutil.get_terminal_size().columns, 120), colour=not os.environ.get("NO_COLOR"))

    def write(self, sections: Sequence[Section]) -> str:
        return "\n\n".join(map(self._section, sections)) + "\n"

    def _section(self, section: Section) -> str:
        indent = _INDENT if section.title else ""
        body = "\n\n".join("\n".join(self._block(block, indent)) for block in section.blocks)
        return f"{self._style(one_line(section.title), bold=True)}\n{body}" if section.title else body

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        match block:
            case Paragraph():
                yield self._style(self._wrap(indent, block.spans), bold=block.strong)
            case Bullets():
                yield from (self._wrap(f"{indent}- ", row) for row in block.rows)
            case LabelledRows():
                width = max(len(name) for name, _ in block.rows)
                yield from (self._wrap(f"{indent}{name:{width}}  ", value) for name, value in block.rows)
            case Table():
                rows = [block.headers, *([_plain(cell) for cell in row] for row in block.rows)]
                yield from (indent + row for row in in_columns(rows))
            case Code():
                yield from self._code(block, indent)

    def _code(self, block: Code, indent: str) -> Iterator[str]:
        if block.caption:
            yield indent + one_line(block.caption)
        for text in clean(block.text).strip("\n").split("\n"):
            colour = _DIFF_COLOURS.get(text[:1]) if block.language == "diff" else None
            yield self._style(f"{indent}{_INDENT}{text}".rstrip(), colour)

    def _wrap(self, lead: str, spans: Line) -> str:
        return wrap(lead + _plain(spans), self.width, " " * len(lead))

    def _style(self, text: str, colour: str | None = None, *, bold: bool = False) -> str:
        return click.style(text, fg=colour, bold=bold or None) if self.colour and (colour or bold) else text


def _plain(spans: Line) -> str:
    return clean("".join(span.text for span in spans))
