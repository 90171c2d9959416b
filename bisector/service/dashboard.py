"""The static site: a grid of repros by nights, a page for each repro, and a copy of each report."""

import calendar
import datetime as dt
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.model.settings import Settings
from bisector.report.formats import render, write_atomically
from bisector.report.page import Plot, PlotPoint, metric_plot
from bisector.report.text import clip, one_line, web_url
from bisector.repro import NightlyConfig
from bisector.service.issues import fate, where
from bisector.service.result import ReproRow, count_outcomes, why_not_current
from bisector.service.state import STYLES, Incident
from bisector.service.store import ServiceStore
from bisector.store.tables import Night

_MOST_NIGHTS, _FEWEST_NIGHTS = 35, 14
_LATEST_FINDINGS = 20
_UNSHOWN = {"incidents": {"__all__": {"announced"}}}
_TEMPLATES = Path(__file__).with_name("templates")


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
        Square(style.verdict, style.symbol, style.words)
        for name, style in STYLES.items()
        if name not in ("fixed", "invalid")
    ),
    UNCHECKED,
]


def _squares(nights: Sequence[Night], incidents: Sequence[Incident]) -> dict[str, Square]:
    """By ISO date. A break or a fix is marked where the bisection put it, which may be a night that was missed."""
    found = {}
    for night in nights:
        style, detail = STYLES[night.outcome], f". {clip(one_line(night.detail), 160)}" if night.detail else ""
        found[night.day] = Square(style.verdict, style.symbol, f"{night.day}: {style.words}{detail}")
    for incident in incidents:
        for mark, verb, change in ((BROKE, "broke", incident.broke), (FIXED, "fixed", incident.fix)):
            if change:
                title = f"{change.after.date}: {verb} {where(change)}. {incident.failure.headline}"
                found[str(change.after.date)] = mark._replace(title=title, run=change.run)
    return found


def _days_between(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days=step) for step in range((last - first).days + 1)]


def _month_spans(days: Sequence[dt.date]) -> list[tuple[str, int]]:
    """Headings over a run of days. A span too short for its name has none."""
    spans = [(name, len(list(run))) for name, run in itertools.groupby(days, key=lambda day: f"{day:%b %Y}")]
    return [(name if size >= 3 else "", size) for name, size in spans]


def _months(by_day: dict[str, Square]) -> list[tuple[str, list[Square]]]:
    """Each month that has a square, the latest first."""
    rows = []
    for month in sorted({day[:7] for day in by_day}, reverse=True):
        first = dt.date.fromisoformat(f"{month}-01")
        numbers = range(1, calendar.monthrange(first.year, first.month)[1] + 1)
        rows.append((f"{first:%b %Y}", [by_day.get(f"{month}-{number:02}", UNCHECKED) for number in numbers]))
    return rows


def site_folder(config: NightlyConfig, settings: Settings, store: ServiceStore) -> Path:
    return config.site or settings.state_dir / "sites" / store.scope


def build_site(site: Path, title: str, rows: Sequence[ReproRow], store: ServiceStore) -> None:
    """Nothing is written when the site already shows this state."""
    templates = [path.read_bytes() for path in sorted(_TEMPLATES.iterdir())]
    states = [(row.key, row.name, row.issue, row.state.model_dump_json(exclude=_UNSHOWN)) for row in rows]
    stamp, index = f"<!-- {digest(title, states, why_not_current(rows), templates)} -->\n", site / "index.html"
    with suppress(OSError):
        if index.read_bytes().endswith(stamp.encode()):
            return
    write_atomically(index, _SiteBuilder(site, title, rows, store).build() + stamp)


class _SiteBuilder:
    def __init__(self, site: Path, title: str, rows: Sequence[ReproRow], store: ServiceStore) -> None:
        from bisector.report.page import page_environment

        self._site = site
        self._title = title
        self._rows = sorted(rows, key=_urgency)
        self._store = store
        self._pages = page_environment(_TEMPLATES)
        self._pages.globals.update(
            LEGEND=LEGEND,
            UNCHECKED=UNCHECKED,
            fate=fate,
            page_of=_page_of,
            issue_of=self._issue_of,
            reports=self._copy_reports(),
        )

    def build(self) -> str:
        """Writes the repros' pages, and returns the front page."""
        nights = {row.key: self._nights(row.key) for row in self._rows}
        squares = {row.key: _squares(nights[row.key], row.state.incidents) for row in self._rows}
        for row in self._rows:
            page = self._pages.get_template("repro.html").render(
                title=row.name,
                row=row,
                months=_months(squares[row.key]),
                plot=_plot(row.name, nights[row.key]),
                findings=_findings([row]),
            )
            write_atomically(self._site / "history" / _page_of(row), page)
        self._remove_pages_of_others()
        days = _shown_days([day for by_day in squares.values() if by_day for day in (min(by_day), max(by_day))])
        labels = [str(day) for day in days]
        plots = ((row, _plot(row.name, nights[row.key], labels)) for row in self._rows)
        return self._pages.get_template("index.html").render(
            title="Nightly checks" if self._title == "nightly" else f"Nightly checks: {self._title}",
            counts=count_outcomes(self._rows),
            not_current=why_not_current(self._rows),
            rows=self._rows,
            days=days,
            spans=_month_spans(days),
            squares={key: [by_day.get(day, UNCHECKED) for day in labels] for key, by_day in squares.items()},
            plots=[(row, plot) for row, plot in plots if plot],
            findings=_findings(self._rows)[:_LATEST_FINDINGS],
            is_replay=any(row.state.checked and row.state.checked.is_replay for row in self._rows),
        )

    def _nights(self, key: str) -> list[Night]:
        nights, redactor = self._store.nights.of(key), self._store.redactor(key)
        details = {detail: redactor.text(detail) for detail in {night.detail for night in nights}}
        return [night._replace(detail=details[night.detail]) if night.detail else night for night in nights]

    def _copy_reports(self) -> set[str]:
        """The ids of the reports that the site has. A finished report never changes."""
        states = [row.state for row in self._rows]
        changes = [change for each in states for one in each.incidents for change in (one.broke, one.fix) if change]
        present = set()
        for run in filter(None, {*(change.run for change in changes), *(each.run for each in states)}):
            path = self._site / "reports" / f"{run}.html"
            with suppress(UsageError):
                if not path.exists():
                    write_atomically(path, _report_page(*self._store.runs.load(run)))
                present.add(run)
        return present

    def _remove_pages_of_others(self) -> None:
        wanted = set(map(_page_of, self._rows))
        for path in (self._site / "history").glob(f"*-{'[0-9a-f]' * 8}.html"):
            if path.name not in wanted:
                path.unlink()

    def _issue_of(self, incident: Incident) -> tuple[int, str] | None:
        sent = self._store.posted.get(incident.marker or "")
        return (sent.number, url) if sent and (url := web_url(sent.url)) else None


def _report_page(result: Result, folder: Path) -> str:
    try:
        return (folder / "report.html").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return render(result, "html", folder)


def _page_of(row: ReproRow) -> str:
    return f"{re.sub('[^a-z0-9_]+', '-', row.name.lower())[:60].strip('-')}-{digest(row.key)[:8]}.html"


def _urgency(row: ReproRow) -> tuple[int, str]:
    return [*STYLES, None].index(row.state.outcome), row.name


def _shown_days(known: Sequence[str]) -> list[dt.date]:
    if not known:
        return []
    first, last = (dt.date.fromisoformat(day) for day in (min(known), max(known)))
    count = min(max((last - first).days + 1, _FEWEST_NIGHTS), _MOST_NIGHTS)
    return _days_between(last - dt.timedelta(days=count - 1), last)


def _findings(rows: Sequence[ReproRow]) -> list[tuple[ReproRow, Incident]]:
    """The open ones first, then the latest."""
    pairs = [(row, incident) for row in rows for incident in row.state.incidents]
    return sorted(pairs, key=lambda pair: (pair[1].is_open, pair[1].broke.after.date), reverse=True)


def _plot(name: str, nights: Sequence[Night], labels: Sequence[str] = ()) -> Plot | None:
    samples = [
        PlotPoint(each.day, each.value, STYLES[each.outcome].verdict) for each in nights if each.value is not None
    ]
    if samples and not labels:
        first, last = (dt.date.fromisoformat(sample.label) for sample in (samples[0], samples[-1]))
        labels = [str(day) for day in _days_between(first, last)]
    return metric_plot(name, labels, samples) if samples else None
