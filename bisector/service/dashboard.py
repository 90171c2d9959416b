"""The static site: a grid of repros by nights, a page for each repro, and a copy of each report."""

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.model.settings import Settings
from bisector.report.formats import render, write_atomically
from bisector.report.page import Plot, PlotPoint, metric_plot
from bisector.report.text import web_url
from bisector.repro import NightlyConfig
from bisector.service import grid
from bisector.service.issue_text import fate
from bisector.service.ledger import Ledger
from bisector.service.state import LOOKS, Incident
from bisector.service.tally import Row, count_outcomes
from bisector.store.tables import Night

_MOST_NIGHTS, _FEWEST_NIGHTS = 35, 14
_LATEST_FINDINGS = 20
_UNSHOWN = {"incidents": {"__all__": {"announced"}}}
_TEMPLATES = Path(__file__).with_name("templates")


def site_folder(config: NightlyConfig, settings: Settings, ledger: Ledger) -> Path:
    return config.site or settings.state_dir / "sites" / ledger.scope


def build_site(site: Path, title: str, rows: Sequence[Row], ledger: Ledger) -> None:
    """Nothing is written when the site already shows this state."""
    templates = [path.read_bytes() for path in sorted(_TEMPLATES.iterdir())]
    standings = [(row.key, row.name, row.issue, row.standing.model_dump_json(exclude=_UNSHOWN)) for row in rows]
    stamp, index = f"<!-- {digest(title, standings, templates)} -->\n", site / "index.html"
    with suppress(OSError):
        if index.read_bytes().endswith(stamp.encode()):
            return
    write_atomically(index, _Builder(site, title, rows, ledger).build() + stamp)


class _Builder:
    def __init__(self, site: Path, title: str, rows: Sequence[Row], ledger: Ledger) -> None:
        from bisector.report.page import page_environment

        self._site = site
        self._title = title
        self._rows = sorted(rows, key=_urgency)
        self._ledger = ledger
        self._pages = page_environment(_TEMPLATES)
        self._pages.globals.update(
            LEGEND=grid.LEGEND,
            UNCHECKED=grid.UNCHECKED,
            fate=fate,
            page_of=_page_of,
            issue_of=self._issue_of,
            reports=self._copy_reports(),
        )

    def build(self) -> str:
        """Writes the repros' pages, and returns the front page."""
        nights = {row.key: self._ledger.nights.of(row.key) for row in self._rows}
        squares = {row.key: grid.squares(nights[row.key], row.standing.incidents) for row in self._rows}
        for row in self._rows:
            page = self._pages.get_template("repro.html").render(
                title=row.name,
                row=row,
                months=grid.months(squares[row.key]),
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
            rows=self._rows,
            days=days,
            spans=grid.month_spans(days),
            squares={key: [by_day.get(day, grid.UNCHECKED) for day in labels] for key, by_day in squares.items()},
            plots=[(row, plot) for row, plot in plots if plot],
            findings=_findings(self._rows)[:_LATEST_FINDINGS],
            is_replay=any((row.version or "").endswith(".replay") for row in self._rows),
        )

    def _copy_reports(self) -> set[str]:
        """The ids of the reports that the site has. A finished report never changes."""
        standings = [row.standing for row in self._rows]
        changes = [change for each in standings for one in each.incidents for change in (one.broke, one.fix) if change]
        present = set()
        for run in filter(None, {*(change.run for change in changes), *(each.run for each in standings)}):
            path = self._site / "reports" / f"{run}.html"
            with suppress(UsageError):
                if not path.exists():
                    write_atomically(path, _report_page(*self._ledger.runs.load(run)))
                present.add(run)
        return present

    def _remove_pages_of_others(self) -> None:
        wanted = set(map(_page_of, self._rows))
        for path in (self._site / "history").glob(f"*-{'[0-9a-f]' * 8}.html"):
            if path.name not in wanted:
                path.unlink()

    def _issue_of(self, incident: Incident) -> tuple[int, str] | None:
        sent = self._ledger.sent.get(incident.marker or "")
        return (sent.number, url) if sent and (url := web_url(sent.url)) else None


def _report_page(result: Result, folder: Path) -> str:
    try:
        return (folder / "report.html").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return render(result, "html", folder)


def _page_of(row: Row) -> str:
    return f"{re.sub('[^a-z0-9_]+', '-', row.name.lower())[:60].strip('-')}-{digest(row.key)[:8]}.html"


def _urgency(row: Row) -> tuple[int, str]:
    return [*LOOKS, None].index(row.standing.outcome), row.name


def _shown_days(known: Sequence[str]) -> list[dt.date]:
    if not known:
        return []
    first, last = (dt.date.fromisoformat(day) for day in (min(known), max(known)))
    count = min(max((last - first).days + 1, _FEWEST_NIGHTS), _MOST_NIGHTS)
    return grid.days_between(last - dt.timedelta(days=count - 1), last)


def _findings(rows: Sequence[Row]) -> list[tuple[Row, Incident]]:
    """The open ones first, then the latest."""
    pairs = [(row, incident) for row in rows for incident in row.standing.incidents]
    return sorted(pairs, key=lambda pair: (pair[1].is_open, pair[1].broke.after.date), reverse=True)


def _plot(name: str, nights: Sequence[Night], labels: Sequence[str] = ()) -> Plot | None:
    samples = [
        PlotPoint(each.day, each.value, LOOKS[each.outcome].verdict) for each in nights if each.value is not None
    ]
    if samples and not labels:
        first, last = (dt.date.fromisoformat(sample.label) for sample in (samples[0], samples[-1]))
        labels = [str(day) for day in grid.days_between(first, last)]
    return metric_plot(name, labels, samples) if samples else None
