"""GitHub's REST API: one issue or comment per finding."""

from bisector.github.client import GitHub, Issue, PostTarget, parse_target, read_issue
from bisector.github.tracker import BODY_LIMIT, Opened, Tracker, defuse_markers, marker_for, with_marker
from bisector.github.transport import LockedError, MissingError

__all__ = [
    "BODY_LIMIT",
    "GitHub",
    "Issue",
    "LockedError",
    "MissingError",
    "Opened",
    "PostTarget",
    "Tracker",
    "defuse_markers",
    "marker_for",
    "parse_target",
    "read_issue",
    "with_marker",
]
