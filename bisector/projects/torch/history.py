"""What PyTorch built, and roughly when. Only used to guess: whatever an index lists overrides it."""

import datetime as dt
from itertools import pairwise

from bisector.index.names import numbers

_day = dt.date.fromisoformat
_OPEN = "9999-01"

# About when nightlies took on each base version. That happens a little after the previous one's branch is cut.
_BASES = (
    ("1.5.0", "2020-01-01"), ("1.6.0", "2020-03-20"), ("1.7.0", "2020-07-01"), ("1.8.0", "2020-10-01"),
    ("1.9.0", "2021-02-10"), ("1.10.0", "2021-05-25"), ("1.11.0", "2021-09-22"), ("1.12.0", "2022-02-12"),
    ("1.13.0", "2022-05-20"), ("1.14.0", "2022-10-06"), ("2.0.0", "2022-12-09"), ("2.1.0", "2023-02-25"),
    ("2.2.0", "2023-09-05"), ("2.3.0", "2023-12-08"), ("2.4.0", "2024-03-16"), ("2.5.0", "2024-06-14"),
    ("2.6.0", "2024-09-14"), ("2.7.0", "2025-01-04"), ("2.8.0", "2025-03-13"), ("2.9.0", "2025-06-28"),
    ("2.10.0", "2025-09-09"), ("2.11.0", "2025-12-16"), ("2.12.0", "2026-02-20"), ("2.13.0", "2026-04-15"),
    ("2.14.0", "2026-06-05"), ("2.15.0", "2026-08-12"),
)  # fmt: skip
_CADENCE = dt.timedelta(days=60)  # between base versions past the end of the table
_DOUBT = dt.timedelta(days=30)

# The first and last month of nightlies.
_VARIANTS = {
    "cpu": ("2019-01", _OPEN), "cu101": ("2019-09", "2021-03"), "cu102": ("2020-03", "2022-09"),
    "cu110": ("2020-08", "2021-02"), "cu111": ("2021-02", "2022-02"), "cu113": ("2021-06", "2022-09"),
    "cu116": ("2022-04", "2023-02"), "cu117": ("2022-07", "2023-05"), "cu118": ("2022-12", "2025-06"),
    "cu121": ("2023-04", "2024-11"), "cu124": ("2024-05", "2025-02"), "cu126": ("2024-11", _OPEN),
    "cu128": ("2025-02", "2026-04"), "cu129": ("2025-06", _OPEN), "cu130": ("2025-08", _OPEN),
    "cu132": ("2026-04", _OPEN), "cu134": ("2026-08", _OPEN), "rocm5.3": ("2022-12", "2023-06"),
    "rocm5.4.2": ("2023-02", "2023-07"), "rocm5.5": ("2023-06", "2023-09"), "rocm5.6": ("2023-07", "2024-03"),
    "rocm5.7": ("2023-09", "2024-05"), "rocm6.0": ("2024-03", "2024-08"), "rocm6.1": ("2024-05", "2024-12"),
    "rocm6.2": ("2024-08", "2024-12"), "rocm6.2.4": ("2024-12", "2025-04"), "rocm6.3": ("2024-12", "2025-11"),
    "rocm6.4": ("2025-04", "2025-11"), "rocm7.0": ("2025-09", "2026-02"), "rocm7.1": ("2025-11", "2026-08"),
    "rocm7.2": ("2026-02", _OPEN), "rocm7.14": ("2026-08", _OPEN),
}  # fmt: skip
_PYTHONS = {
    "3.7": ("2019-01", "2023-01"), "3.8": ("2020-01", "2024-07"), "3.9": ("2020-12", "2025-08"),
    "3.10": ("2022-02", "2026-08"), "3.11": ("2022-10", _OPEN), "3.12": ("2023-12", _OPEN),
    "3.13": ("2024-10", _OPEN), "3.14": ("2025-08", _OPEN), "3.15": ("2026-08", _OPEN),
}  # fmt: skip

KNOWN_VARIANTS = tuple(_VARIANTS)
KNOWN_PYTHONS = tuple(_PYTHONS)


def was_built(date: dt.date, python: str, variant: str) -> bool:
    """False only where the tables say that no such nightly existed."""
    month = f"{date:%Y-%m}"
    spans = (_PYTHONS.get(python), _VARIANTS.get(variant))
    return date >= _day(_BASES[0][1]) and all(span is None or span[0] <= month <= span[1] for span in spans)


def likely_bases(date: dt.date) -> list[str]:
    """The base versions that a nightly of this day may have."""
    starts = _base_starts(date + 2 * _CADENCE)
    return [base for (base, start), (_, end) in pairwise(starts) if start - _DOUBT <= date < end + _DOUBT]


def branch_cut(series: tuple[int, int]) -> tuple[dt.date, dt.date] | None:
    """Two days that enclose the one on which this series' release branch left main."""
    for base, start in _base_starts(dt.date.today() + _CADENCE):
        if numbers(base)[:2] > series:
            return start - _DOUBT, start + dt.timedelta(days=7)
    return None


def _base_starts(until: dt.date) -> list[tuple[str, dt.date]]:
    starts = [(base, _day(start)) for base, start in _BASES]
    while starts[-1][1] <= until:
        major, minor, _ = numbers(starts[-1][0])
        starts.append((f"{major}.{minor + 1}.0", starts[-1][1] + _CADENCE))
    return starts


def releases_around(first: dt.date, last: dt.date) -> tuple[str, str]:
    """A release that was cut before the first day, and one that was cut after the last. Both are known to exist."""
    starts = [(base, dt.date.fromisoformat(start)) for base, start in _BASES if base != "1.14.0"]  # never released
    begun = [base for base, start in starts if start <= first]
    newer = [starts[0][0], *(base for base, start in starts if start <= last)][-1]
    return begun[-2] if len(begun) > 1 else "1.4.0", "latest" if newer == starts[-1][0] else newer
