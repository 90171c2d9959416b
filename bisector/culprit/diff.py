"""A unified diff that fits in a report. Pure."""

import difflib
from collections.abc import Iterator, Mapping

_MOST_LINES = 400
_FEWEST_LINES_OF_A_FILE = 40
_LONGEST_LINE = 300


def bounded_diff(files: Mapping[str, tuple[bytes | None, bytes | None]]) -> str | None:
    """`files` has each path's content before and after. They share the room, so one long diff hides no other."""
    shown = list(files)[: _MOST_LINES // _FEWEST_LINES_OF_A_FILE]
    lines = []
    for path in shown:
        own, room = list(_file_diff(path, *files[path])), _MOST_LINES // len(shown)
        lines += own[:room] + [f"[{len(own) - room} more lines]"] * (len(own) > room)
    if len(files) > len(shown):
        lines.append(f"[{len(files) - len(shown)} more files]")
    return "".join(f"{line[:_LONGEST_LINE]}\n" for line in lines) or None


def _file_diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    old_lines, new_lines = (
        [line.decode(errors="replace") for line in (text or b"").splitlines()] for text in (old, new)
    )
    yield "--- /dev/null" if old is None else f"--- a/{path}"
    yield "+++ /dev/null" if new is None else f"+++ b/{path}"
    yield from list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:]
