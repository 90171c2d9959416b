"""The text of a user's file, however an editor or a shell saved it."""

import codecs
import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from bisector.model.errors import UsageError
from bisector.model.units import format_size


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
    data = data.removeprefix(codecs.BOM_UTF8)
    text = data.decode(encoding_of(data, "utf_8", "cp1252"), errors="replace")
    return re.sub(r"\r\r?\n?", lambda end: "\n\n" if end[0] == "\r\r" else "\n", text).lstrip("\ufeff").rstrip("\x1a\0")


def encoding_of(data: bytes, *narrow: str) -> str:
    """UTF-16, UTF-32, or one of `narrow`. With a free choice, short or coloured UTF-8 is taken for Chinese UTF-16."""
    wide = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
    sample, choices = (data[: min(len(data) // 4 * 4, 4096)], wide) if is_wide(data) else (data, list(narrow))
    matches = from_bytes(sample, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False)
    names = [name for match in matches for name in match.could_be_from_charset] or choices
    return "utf_8" if "utf_8" in names else names[0]  # valid UTF-8 is no accident, however odd it looks


def is_wide(data: bytes) -> bool:
    return data.strip(b"\0").count(0) * 10 > len(data)
