"""Content keys."""

import functools
import hashlib
import json


def digest(*parts: object) -> str:
    """A stable hash of JSON-like values. Bytes count by their own hash, anything else by its text."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _plain(value: object) -> str:
    return _sha256(value) if isinstance(value, bytes) else str(value)


@functools.lru_cache(maxsize=4096)  # the overlays of a search share most of their files
def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
