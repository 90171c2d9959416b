"""The incidents of an issue, hidden in its text, so that the issue outlives the database."""

import base64
import re
import zlib
from collections.abc import Callable

from pydantic import TypeAdapter

from bisector.service.sameness import bare
from bisector.service.state import Change, Incident
from bisector.service.threads import Thread

_ENTRIES = TypeAdapter(list[tuple[str, Incident]])
_MOST_ENTRIES = 400
_MOST_BYTES = 2_000_000
# Only the lines above the first visible text count, which no log can reach.
_MEMO = re.compile(r"(?:<!-- torch-bisector:\w+ -->\s+)+<!-- nightly-state:([A-Za-z0-9+/=]+) -->")


def write_memo(thread: Thread, mask: Callable[[str], str]) -> str:
    entries = [(entry.key, _essence(entry.incident)) for entry in thread.entries[-_MOST_ENTRIES:]]
    text = mask(_ENTRIES.dump_json(entries, exclude_defaults=True).decode())
    return f"<!-- nightly-state:{base64.b64encode(zlib.compress(text.encode(), 9)).decode()} -->"


def read_memo(body: str) -> list[tuple[str, Incident]]:
    """Each incident with the key of its watch. Empty if there is no memo, or someone has spoiled it."""
    match = _MEMO.match(body)
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(match[1]), _MOST_BYTES) if match else b"[]"
        return _ENTRIES.validate_json(text)
    except (ValueError, zlib.error):
        return []


def _essence(incident: Incident) -> Incident:
    def without_report(change: Change | None) -> Change | None:
        return change and change.model_copy(update={"run": None})

    return incident.model_copy(
        update={
            "failure": bare(incident.failure),
            "changed_to": incident.changed_to and bare(incident.changed_to),
            "broke": without_report(incident.broke),
            "fix": without_report(incident.fix),
            "announced": True,
        }
    )
