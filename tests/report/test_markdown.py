"""Reports are read back with a CommonMark parser that knows GitHub's tables."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bisector.github import with_marker
from bisector.report import render
from bisector.report.document import line
from bisector.report.markdown import inline, to_markdown
from bisector.report.outline import outline
from tests.support.results import found, saturated

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKER = with_marker("", "0" * 24).strip()
PIECES = [
    *"`|\\*_~#-+>[]()!<&$= \n\r\ta1.",
    *("```", "~~~", "\n```\n", "`" * 300, "    ", "1. ", "---", "@someone", "&#64;someone", "#12", "GH-3", MARKER),
    *("<img src=x>", "</details>", "![a](b)", "[a]: b", " https://a.example", "\x1b[0m", "\u2028"),
]
awkward_text = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


def structure(markdown):
    return [(token.type, token.info) for token in PARSER.parse(markdown) if token.type != "inline"]


def inline_tokens(markdown):
    return [child for token in PARSER.parse(markdown) for child in token.children or ()]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(awkward_text)
@example("\n".join(PIECES))
@example("".join(PIECES))
def test_borrowed_text_stays_text(text):
    report = render(saturated(f"{text}x"), "markdown")
    assert structure(report) == structure(render(saturated("x\n" * text.count("\n") + "x"), "markdown"))
    tokens = inline_tokens(report)
    assert {token.type for token in tokens} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(re.search(r"@|#\d|GH-\d|://", token.content) for token in tokens if token.type == "text")
    assert MARKER not in report


@pytest.mark.parametrize("text", ["__reduce_ex__ in a_b.py", "1. a*b*c [x](y) \\ ~~z~~ &amp; $1", "- a <b> @c #1"])
def test_prose_reads_as_it_was_written(text):
    assert "".join(token.content for token in inline_tokens(inline(line(text)))) == text


@pytest.mark.parametrize("limit", [65_000, 12_000, 3_000])
def test_a_long_report_is_shortened_section_by_section(limit):
    huge = found(
        failure={"kind": "exception", "type": "E", "message": "m", "traceback": "TOP\n" + "```\n" * 40_000 + "END"},
        cause={"kind": "python", "diff": "+first\n" + "+x" * 100_000},
        probes=found().probes * 100,
        notes=["note " * 100] * 300,
    )
    text = to_markdown(outline(huge), limit)
    assert limit / 2 < len(text) <= limit
    fences = [token.content for token in PARSER.parse(text) if token.type == "fence"]
    assert [text.endswith("END\n") for text in fences if text.startswith("TOP\n")] == [True]
    assert fences[0].startswith("+first") and fences[-1] == huge.command + "\n"
    assert huge.message in text
    assert inline_tokens(text)[-1].content == " has all of it."


def test_a_report_that_is_long_everywhere_still_fits_an_issue():
    assert len(render(saturated("@a`" * 2_000), "markdown")) <= 65_536
