"""Hidden markers, by which a post is found again."""

import hashlib
import json
import re

_TEMPLATE = "<!-- torch-bisector:{} -->"
_MARKER = re.compile(rf"^{_TEMPLATE.format('([0-9a-f]{24})')}\r?$", re.MULTILINE)
# Tells this program's closing from that of the person whose token it uses.
CLOSING_STAMP = _TEMPLATE.format("closed")
_MARKER_ROOM = 100
BODY_LIMIT = 65_536 - _MARKER_ROOM


def marker_for(*parts: object) -> str:
    """A marker that depends on these parts alone."""
    return hashlib.sha256(json.dumps([str(part) for part in parts]).encode()).hexdigest()[:24]


def defuse_markers(text: str) -> str:
    """Spoil anything that could pass for a marker, without changing the length."""
    return re.sub(r"(<!--\s{0,20}torch)-(bisector)", r"\1 \2", text)


def with_marker(body: str, marker: str) -> str:
    """The marker comes first, where nothing in the body can make it visible."""
    return f"{_TEMPLATE.format(marker)}\n\n{defuse_markers(body).strip()}"


def read_marker(body: str | None) -> str | None:
    match = _MARKER.search(body or "")
    return match[1] if match else None


def with_closing_stamp(body: str, stamped: bool) -> str:
    plain = body.replace(CLOSING_STAMP, "").strip()
    return f"{CLOSING_STAMP}\n{plain}" if stamped else plain
