"""A report's text: fetched, cleaned, and cut into fenced blocks and the text between them."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from bisector.model.errors import UsageError
from bisector.model.units import format_size
from bisector.repro.encoding import decode, read_text

MAX_BYTES = 2**20

_COLOURS = re.compile(r"[\x1b\ufffd]\[[0-9;]{0,20}[A-Za-z]")
_UNSEEN = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
# Ways of fencing that people use and Markdown does not allow, each with its replacement.
_LOOSE_FENCES = (
    (r"^[ \t]*(?:[-*] |\d\. )?(```|~{3,}+\w*[ \t]*$)", r"\1"),  # indented, or in a list
    (r"^`{3,}+(.*[^`\n])`{3,}+[ \t]*$", r"\1"),  # opened and closed on one line
    (r"^(`{3,}+)(?![ \t]*+[\w+-]*+(?: \w+=\S+)?[ \t]*$)", "\\1\n"),  # content on the opening line
    (r"^((?:[^`\n]|``?+(?!`))++)(`{3,}+)[ \t]*$", "\\1\n\\2"),  # a fence at the end of a line
    (r"^[ \t]*+(?=~{3,}+(?!\w*[ \t]*$))", "    "),  # no fence, but the marks under a line of a traceback
)
_TEMPLATE_HEADING = re.compile(r"(?i)(describe the bug|bug|(issue )?description|bug report|summary|to reproduce)\W*")
# A copied page has the repository's name and the labels above its title.
_TITLE_BELOW = re.compile(r"(?:[^#\n].*\n){1,3}# (.+)(?:\n\n|\Z)")


@dataclass(frozen=True)
class Block:
    lines: tuple[str, ...]
    fenced: bool
    language: str = ""


def read_report(source: str) -> str:
    """The text of a file, of standard input ("-"), or of a GitHub issue."""
    if is_url(source):
        from bisector.github import read_issue

        return read_issue(source)[:MAX_BYTES]
    if source != "-":
        return read_text(Path(source), MAX_BYTES)
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UsageError(f"The report is larger than the limit of {format_size(MAX_BYTES)}. Cut its logs.")
    return decode(data)


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def clean(text: str) -> str:
    """Drop control and direction marks, so that the script which is reviewed is the script which runs."""
    text = _COLOURS.sub("", re.sub(r"\r\n?", "\n", text)).replace("\xa0", " ")
    return _without_html_comments(_UNSEEN.sub("", text))


def _without_html_comments(text: str) -> str:
    """Issue templates hold sample code and sample errors in comments."""
    first, *rest = re.split(r"(?m)^<!--", text)
    return first + "".join(part.partition("-->")[2] if "-->" in part else part for part in rest)


def split_blocks(text: str) -> list[Block]:
    for pattern, replacement in _LOOSE_FENCES:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    lines = text.split("\n")
    blocks: list[Block] = []
    position = 0
    for token in MarkdownIt("zero").enable(["code", "fence"]).disable("inline").parse(text):
        if token.type == "fence" and token.map:
            blocks.append(Block(tuple(lines[position : token.map[0]]), fenced=False))
            blocks.append(Block(tuple(token.content.split("\n")), True, token.info.strip().lower()))
            position = token.map[1]
    return [*blocks, Block(tuple(lines[position:]), fenced=False)]


def title_of(blocks: list[Block]) -> str | None:
    text = "\n".join(blocks[0].lines).strip()
    first = text.partition("\n")[0].strip("# \t")
    if re.match(r"import |from \S+ import |>>>|Traceback", first):
        return None
    if heading := _TITLE_BELOW.match(text):
        first = heading[1].strip()
    words = re.sub(r"^\W+", "", first)
    return first[:200] if words and not _TEMPLATE_HEADING.fullmatch(words) else None
