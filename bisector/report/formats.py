"""A result in a chosen format: as text, as a run's report files, or as a post on GitHub."""

import json
import logging
import re
import uuid
from collections.abc import Sequence
from pathlib import Path

from bisector.github import BODY_LIMIT, GitHub, PostTarget, Tracker, marker_for, with_marker
from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.report.junit import result_junit
from bisector.report.markdown import heading, to_markdown
from bisector.report.outline import outline, repro_name, title
from bisector.report.terminal import TextWriter
from bisector.report.text import clean

FORMATS = ("terminal", "markdown", "html", "json", "junit")
_FILES = {"result.json": "json", "report.md": "markdown", "report.html": "html"}
# report.md must fit in an issue, with room for a few words from whoever pastes it.
_MARKDOWN_LIMIT = 63_000


log = logging.getLogger(__name__)


def render(result: Result, format: str, folder: Path | None = None) -> str:
    """The report as text. `folder` holds the logs, which the HTML page embeds."""
    match format:
        case "terminal":
            return TextWriter().write(outline(result))
        case "markdown":
            return heading(title(result)) + to_markdown(outline(result), _MARKDOWN_LIMIT)
        case "html":
            from bisector.report.page import result_page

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


def post_result(
    result: Result, target: PostTarget, client: GitHub | None, labels: Sequence[str] = (), dry_run: bool = False
) -> str:
    """Open an issue or add a comment, or update the one that this finding already has, and return its URL.

    With `dry_run`, return the text that would be sent. Without a client, one is made from the environment.
    """
    marker, body = _marker(result), to_markdown(outline(result), BODY_LIMIT)
    if dry_run:
        return f"{_envelope(result, target, labels)}\n\n{with_marker(body, marker)}\n"
    client = client or GitHub.from_environment(target.repo)
    tracker = Tracker(client)
    if target.number is not None:
        return tracker.comment_once(client.issue(target.number), marker, body)
    opened = tracker.open_once(marker, title(result), body, labels)
    if opened.warning:
        log.warning("%s", clean(opened.warning))
    return tracker.edit(opened.issue, body).url


def _marker(result: Result) -> str:
    """What was found, and nothing of how or when."""
    from bisector.failure import fingerprint

    if result.before and result.after:
        finding = [result.direction, result.before.version, result.after.version]
    else:
        finding = [result.status, result.reason or "", *sorted({probe.version for probe in result.probes})]
    return marker_for("result", repro_name(result), *finding, fingerprint(result.failure) if result.failure else "")


def _envelope(result: Result, target: PostTarget, labels: Sequence[str]) -> str:
    if target.number is not None:
        return f"Comment on {target}"
    return f"Issue in {target}\nTitle: {title(result)}" + (f"\nLabels: {', '.join(labels)}" if labels else "")
