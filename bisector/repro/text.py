"""Text files in whatever way an editor saved them."""

import codecs
import re
from pathlib import Path

from bisector.model.errors import UsageError
from bisector.model.units import format_size

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {format_size(limit)}. Is it the right file?")
    return decode(data)


def decode(data: bytes) -> str:
    """The text, with plain newlines and no byte order mark or DOS end mark."""
    encoding = wide_encoding(data)
    try:
        text = data.decode(encoding, errors="replace") if encoding else data.decode()
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return re.sub(r"\r\r?\n?", lambda end: "\n\n" if end[0] == "\r\r" else "\n", text).lstrip("\ufeff").rstrip("\x1a\0")


def wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, by the mark or by the zero bytes that Latin letters have there."""
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if marked or len(data) < 4:
        return marked
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:4:2] == b"\0\0" else None
