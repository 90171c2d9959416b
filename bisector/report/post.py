"""Publish a result on GitHub, once."""

import logging
from collections.abc import Sequence

from bisector.github import BODY_LIMIT, GitHub, Target, Tracker, marker_for, with_marker
from bisector.model.result import Result
from bisector.report.markdown import to_markdown
from bisector.report.outline import outline, repro_name, title

log = logging.getLogger(__name__)


def post_result(
    result: Result, target: Target, client: GitHub | None, labels: Sequence[str] = (), dry_run: bool = False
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
        log.warning("%s", opened.warning)
    return tracker.edit(opened.issue, body).url


def _marker(result: Result) -> str:
    """What was found, and nothing of how or when."""
    from bisector.failure import fingerprint

    if result.before and result.after:
        finding = [result.direction, result.before.version, result.after.version]
    else:
        finding = [result.status, result.reason or "", *sorted({probe.version for probe in result.probes})]
    return marker_for("result", repro_name(result), *finding, fingerprint(result.failure) if result.failure else "")


def _envelope(result: Result, target: Target, labels: Sequence[str]) -> str:
    if target.number is not None:
        return f"Comment on {target}"
    return f"Issue in {target}\nTitle: {title(result)}" + (f"\nLabels: {', '.join(labels)}" if labels else "")
