"""Differences between versions of a file: to show, and to undo. Pure."""

import difflib
import io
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


def patch_file(files: Mapping[str, tuple[bytes | None, bytes | None]]) -> bytes:
    """Whole, and byte for byte, for `patch -p1`. Git's headers let it make and delete empty files."""
    lines = []
    for path, (old, new) in files.items():
        mode = "new file mode 100644\n" if old is None else "deleted file mode 100644\n" if new is None else ""
        mode += "index e69de29..0000000\n" * (old == b"" and new is None)  # or patch takes it for reversed
        a, b = (f'"{side}/{path}"' if " " in path else f"{side}/{path}" for side in "ab")
        lines.append(f"diff --git {a} {b}\n{mode}".encode())
        names = [b"/dev/null" if text is None else name.encode() for name, text in ((a, old), (b, new))]
        before, after = (io.BytesIO(text or b"").readlines() for text in (old, new))
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, names[0], names[1]):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def undo(current: bytes | None, old: bytes | None, new: bytes | None) -> bytes | None:
    """A later version of a file, less the change from `old` to `new`. As it is, if it no longer holds that change."""
    if current == new:
        return old
    if current is None or old is None or new is None:
        return current
    undone = b"\n" + current
    for was, became in _hunks(old, new):
        if became not in undone or undone.find(became) != undone.rfind(became):
            return current
        undone = undone.replace(became, was)
    return undone[1:]


def is_undone(current: bytes | None, old: bytes | None, new: bytes | None) -> bool:
    """Whether a later version of a file has the old lines back."""
    if current is None or old is None or new is None:
        return current == old
    return all(was in b"\n" + current and became not in b"\n" + current for was, became in _hunks(old, new))


def _hunks(old: bytes, new: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each with a line of context. They begin at the end of the line before, so that only whole lines match."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(1):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield b"".join([b"\n", *before[old_start:old_end]]), b"".join([b"\n", *after[new_start:new_end]])


def _file_diff(path: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    old_lines, new_lines = (
        [line.decode(errors="replace") for line in (text or b"").splitlines()] for text in (old, new)
    )
    yield "--- /dev/null" if old is None else f"--- a/{path}"
    yield "+++ /dev/null" if new is None else f"+++ b/{path}"
    yield from list(difflib.unified_diff(old_lines, new_lines, lineterm=""))[2:]
