"""GitHub's REST API: one issue or comment per finding."""

from bisector.github.client import GitHub, Issue
from bisector.github.marker import BODY_LIMIT, defuse_markers, marker_for, with_marker
from bisector.github.reading import read_issue
from bisector.github.refusal import LockedError, MissingError
from bisector.github.target import Target, parse_target
from bisector.github.tracker import Opened, Tracker

__all__ = [
    "BODY_LIMIT",
    "GitHub",
    "Issue",
    "LockedError",
    "MissingError",
    "Opened",
    "Target",
    "Tracker",
    "defuse_markers",
    "marker_for",
    "parse_target",
    "read_issue",
    "with_marker",
]
