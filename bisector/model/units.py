"""Durations and sizes, as people write and read them."""

import re

_SECONDS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"


def parse_duration(text: str) -> float:
    """Seconds in "90", "90s", "2 min" or "1h30m"."""
    compact = text.strip().lower()
    seconds = 0.0
    if re.fullmatch(_NUMBER, compact):
        seconds = float(compact)
    elif re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*){{1,4}}", compact):
        parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", compact)
        if all(unit in _SECONDS for _, unit in parts):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 2 min or 1h30m.")
    return seconds


def parse_size(text: str) -> int:
    """Bytes in "64m", "8 GB" or "1.5GiB". Units are powers of 1024, as for Docker."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size <= 0:
        raise ValueError(f"{text!r} is not a size. Write it like 64m or 8g.")
    return size


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_size(size: float) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GB"
    return f"{size / 2**20:.0f} MB" if size >= 2**20 else f"{size / 2**10:.0f} kB"
