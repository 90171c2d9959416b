"""Content keys."""

import hashlib
import json


def digest(*parts: object) -> str:
    """A stable hash of JSON-like values. Bytes count by their own hash, anything else by its text."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _plain(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)
