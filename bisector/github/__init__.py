"""GitHub's REST API: one issue or comment per finding."""

from bisector.github.marker import BODY_LIMIT, defuse_markers, marker_for, with_marker

__all__ = ["BODY_LIMIT", "defuse_markers", "marker_for", "with_marker"]
