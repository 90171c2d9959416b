"""Choose a format, and write a run's report files."""

import json
import re
import uuid
from pathlib import Path

from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.report.junit import result_junit
from bisector.report.markdown import heading, to_markdown
from bisector.report.outline import outline, title
from bisector.report.terminal import TextWriter

FORMATS = ("terminal", "markdown", "html", "json", "junit")
_FILES = {"result.json": "json", "report.md": "markdown", "report.html": "html"}
# report.md must fit in an issue, with room for a few words from whoever pastes it.
_MARKDOWN_LIMIT = 63_000


def render(result: Result, format: str, folder: Path | None = None) -> str:
    """The report as text. `folder` holds the logs, which the HTML page embeds."""
    match format:
        case "terminal":
            return TextWriter().write(outline(result))
        case "markdown":
            return heading(title(result)) + to_markdown(outline(result), _MARKDOWN_LIMIT)
        case "html":
            from bisector.report.result_page import result_page

            return result_page(result, folder)
        case "json":
            return _json(result)
        case "junit":
            return result_junit(result)
    raise UsageError(f"The format {format!r} is unknown. Choose one of: {', '.join(FORMATS)}.")


def write_reports(result: Result, folder: Path) -> None:
    for name, format in _FILES.items():
        write_atomically(folder / name, render(result, format, folder))


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _json(result: Result) -> str:
    """ASCII that strict parsers accept: no NaN, and no lone surrogate from an undecodable file name."""
    text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(result.model_dump(mode="json"), ensure_ascii=False))
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2) + "\n"
