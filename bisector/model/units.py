"""Durations and sizes, as people write and read them."""

import math
import re


def parse_duration(text: str) -> float:
    """Seconds in "90", "90s", "2 min" or "1h30m"."""
    import pytimeparse2  # here, because most commands only format

    # Part by part, so that they may come in any order. 1:30 is refused: it may be minutes or hours.
    parts = re.split(r"(?<=[a-z])(?=\s*+[\d.]++\s*[a-z])", text.lower())
    each = [pytimeparse2.parse(part.strip()) for part in parts]
    seconds = 0 if ":" in text or None in each else sum(each)
    if not 0 < seconds < math.inf:
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 2 min or 1h30m.")
    return float(seconds)


def parse_size(text: str) -> int:
    """Bytes in "64m", "8 GB" or "1.5GiB". Units are powers of 1024, as for Docker."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size <= 0:
        raise ValueError(f"{text!r} is not a size. Write it like 64m or 8g.")
    return size


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def format_confidence(probability: float) -> str:
    """Rounded down, so that a likely answer never reads as a certain one."""
    return f"{min(int(probability * 1000 + 1e-6), 999) / 10:g}%"


def format_size(size: float) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GB"
    return f"{size / 2**20:.0f} MB" if size >= 2**20 else f"{size / 2**10:.0f} kB"
