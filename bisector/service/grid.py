"""A repro's nights as the squares of the dashboard. Pure."""

import calendar
import datetime as dt
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from bisector.report.text import clip, one_line
from bisector.service.issue_text import where
from bisector.service.state import LOOKS, Incident
from bisector.store.tables import Night


class Square(NamedTuple):
    style: str
    symbol: str
    title: str
    run: str | None = None  # the report that it leads to


UNCHECKED = Square("none", "·", "not checked")
BROKE = Square("fail mark", "▼", "first bad nightly")
FIXED = Square("pass mark", "▲", "first good nightly")
LEGEND = [
    BROKE,
    FIXED,
    *(
        Square(look.verdict, look.symbol, look.words)
        for name, look in LOOKS.items()
        if name not in ("fixed", "invalid")
    ),
    UNCHECKED,
]


def squares(nights: Sequence[Night], incidents: Sequence[Incident]) -> dict[str, Square]:
    """By ISO date. A break or a fix is marked where the bisection put it, which may be a night that was missed."""
    found = {}
    for night in nights:
        look, detail = LOOKS[night.outcome], f". {clip(one_line(night.detail), 160)}" if night.detail else ""
        found[night.day] = Square(look.verdict, look.symbol, f"{night.day}: {look.words}{detail}")
    for incident in incidents:
        for mark, verb, change in ((BROKE, "broke", incident.broke), (FIXED, "fixed", incident.fix)):
            if change:
                title = f"{change.after.date}: {verb} {where(change)}. {incident.failure.headline}"
                found[str(change.after.date)] = mark._replace(title=title, run=change.run)
    return found


def days_between(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days=step) for step in range((last - first).days + 1)]


def month_spans(days: Sequence[dt.date]) -> list[tuple[str, int]]:
    """Headings over a run of days. A span too short for its name has none."""
    spans = [(name, len(list(run))) for name, run in itertools.groupby(days, key=lambda day: f"{day:%b %Y}")]
    return [(name if size >= 3 else "", size) for name, size in spans]


def months(by_day: dict[str, Square]) -> list[tuple[str, list[Square]]]:
    """Each month that has a square, the latest first."""
    rows = []
    for month in sorted({day[:7] for day in by_day}, reverse=True):
        first = dt.date.fromisoformat(f"{month}-01")
        numbers = range(1, calendar.monthrange(first.year, first.month)[1] + 1)
        rows.append((f"{first:%b %Y}", [by_day.get(f"{month}-{number:02}", UNCHECKED) for number in numbers]))
    return rows
