"""The static site: what is broken, a grid of repros by nights, a page for each repro, and a copy of each report."""

import datetime as dt
import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.model.settings import Settings
from bisector.report.document import Code, Section, line
from bisector.report.formats import render, write_atomically
from bisector.report.outline import cause_section, reproduce_section
from bisector.report.page import page_environment
from bisector.report.plot import Plot, PlotPoint, metric_plot
from bisector.report.text import clip, one_line, web_url
from bisector.repro import NightlyConfig
from bisector.service.issues import fate, where
from bisector.service.rows import ReproRow
from bisector.service.state import STYLES, Incident
from bisector.service.status import Status
from bisector.service.store import ServiceStore
from bisector.store.tables import Night

STATUS_FILE, CONSTRAINTS_FILE = "status.json", "constraints.txt"

_MOST_NIGHTS, _FEWEST_NIGHTS = 35, 14
_WAY_BACK = re.compile(r'(?s)<main>(?:<nav id="site">.*?</nav>)?')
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


@dataclass(frozen=True)
class Regression:
    """One finding, with every repro that it broke."""

    rows: Sequence[ReproRow]
    incident: Incident
    answer: Sequence[Section] = ()  # while it is open: the cause, and how to reproduce it


def _squares(nights: Sequence[Night], incidents: Sequence[Incident]) -> dict[str, Square]:
    """By ISO date. A break or a fix is marked where the bisection put it, which may be a night that was missed."""
    found = {}
    for night in nights:
        style, detail = STYLES[night.outcome], f". {clip(one_line(night.detail), 160)}" if night.detail else ""
        day = dt.date.fromisoformat(night.day)
        begun = (each for each in reversed(incidents) if style.verdict == "fail" and each.broke.before.date < day)
        run = next((each.broke.run for each in begun), None)
        found[night.day] = Square(style.verdict, style.symbol, f"{night.day}: {style.words}{detail}", run)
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


def _months(by_day: dict[str, Square]) -> list[tuple[str, list[tuple[int, Square]]]]:
    """Each month that has a square, with its days. The latest come first."""
    if not by_day:
        return []
    months = {day[:7] for day in by_day}
    days = _days_between(*(dt.date.fromisoformat(pick(by_day)) for pick in (min, max)))
    shown = (day for day in reversed(days) if str(day)[:7] in months)
    return [
        (name, [(day.day, by_day.get(str(day), UNCHECKED)) for day in run])
        for name, run in itertools.groupby(shown, key=lambda day: f"{day:%b %Y}")
    ]


def site_folder(config: NightlyConfig, settings: Settings, store: ServiceStore) -> Path:
    return config.site or settings.state_dir / "sites" / store.scope


def build_site(site: Path, title: str, status: Status, store: ServiceStore) -> None:
    """Nothing is written when the site already shows this state."""
    templates = [path.read_bytes() for path in sorted(_TEMPLATES.iterdir())]
    states = [
        (row.key, row.name, row.issue, row.mute, row.state.model_dump_json(exclude=_UNSHOWN)) for row in status.rows
    ]
    stamp, index = f"<!-- {digest(title, str(states), status.errors, templates)} -->\n", site / "index.html"
    with suppress(OSError):
        if index.read_bytes().endswith(stamp.encode()):
            return
    write_atomically(site / STATUS_FILE, json.dumps(status.data(), indent=2) + "\n")
    if constraints := status.constraints():
        write_atomically(site / CONSTRAINTS_FILE, constraints)
    else:  # a job that installs from it then stops, and does not take a nightly that is no longer known to be good
        (site / CONSTRAINTS_FILE).unlink(missing_ok=True)
    write_atomically(index, _SiteBuilder(site, title, status, store).build() + stamp)


class _SiteBuilder:
    def __init__(self, site: Path, title: str, status: Status, store: ServiceStore) -> None:
        self._site = site
        self._title = title
        self._status = status
        self._rows = sorted(status.rows, key=_urgency)
        self._store = store
        self._pages = page_environment(_TEMPLATES)
        self._pages.globals.update(
            LEGEND=LEGEND,
            UNCHECKED=UNCHECKED,
            fate=fate,
            prose=line,
            page_of=_page_of,
            issue_of=self._issue_of,
        )
        self._pages.globals.update(reports=self._copy_reports())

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
                regressions=self._regressions([row]),
            )
            write_atomically(self._site / "history" / _page_of(row), page)
        self._remove_pages_of_others()
        days = _shown_days([day for by_day in squares.values() if by_day for day in (min(by_day), max(by_day))])
        labels = [str(day) for day in days]
        plots = ((row, _plot(row.name, nights[row.key], labels)) for row in self._rows)
        return self._pages.get_template("index.html").render(
            title="Nightly checks" if self._title == "nightly" else f"Nightly checks: {self._title}",
            status=self._status,
            rows=self._rows,
            days=days[::-1],
            spans=_month_spans(days[::-1]),
            squares={key: [by_day.get(day, UNCHECKED) for day in labels[::-1]] for key, by_day in squares.items()},
            plots=[(row, plot) for row, plot in plots if plot],
            regressions=self._regressions(self._rows),
            is_replay=any(row.state.checked and row.state.checked.is_replay for row in self._rows),
        )

    def _nights(self, key: str) -> list[Night]:
        nights, redactor = self._store.nights.of(key), self._store.redactor(key)
        details = {detail: redactor.text(detail) for detail in {night.detail for night in nights}}
        return [night._replace(detail=details[night.detail]) if night.detail else night for night in nights]

    def _regressions(self, rows: Sequence[ReproRow]) -> list[Regression]:
        """The latest first, and the muted ones last."""
        groups: dict[object, list[tuple[ReproRow, Incident]]] = {}
        pairs = [(row, incident) for row in rows for incident in row.state.incidents]
        for row, each in sorted(pairs, key=lambda pair: (not pair[0].mute, pair[1].broke.after.date), reverse=True):
            groups.setdefault((each.marker or row.key, each.broke.after.date, fate(each)), []).append((row, each))
        return [
            Regression([row for row, _ in group], group[0][1], self._answer(*group[0])) for group in groups.values()
        ]

    def _answer(self, row: ReproRow, incident: Incident) -> list[Section]:
        result = self._store.result(row.key, incident.broke.run) if incident.is_open else None
        if result is None:
            return []
        reproduce = reproduce_section(result)
        code = [each for each in reproduce.blocks if isinstance(each, Code)]
        reproduce = replace(reproduce, blocks=[replace(each, folded=at > 0) for at, each in enumerate(code)])
        return [section for section in (cause_section(result), reproduce) if section.blocks]

    def _copy_reports(self) -> set[str]:
        """The ids of the reports that the site has. Each copy begins with the way back, and with what came of it."""
        present, way_back = set(), self._pages.get_template("way_back.html")
        for row in self._rows:
            incidents = row.state.incidents
            runs = {each.broke.run: each for each in incidents}
            for run in filter(None, {*runs, *(each.fix.run for each in incidents if each.fix), row.state.run}):
                path, links = self._site / "reports" / f"{run}.html", way_back.render(row=row, incident=runs.get(run))
                with suppress(UsageError):
                    old = (
                        path.read_text("utf-8", "replace")
                        if path.exists()
                        else _report_page(*self._store.runs.load(run))
                    )
                    new = f"<main>{links}".join(_WAY_BACK.split(old, maxsplit=1))
                    if new != old or not path.exists():
                        write_atomically(path, new)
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
    return [*STYLES, None].index("broken" if row.is_broken else row.state.outcome), row.name


def _shown_days(known: Sequence[str]) -> list[dt.date]:
    if not known:
        return []
    first, last = (dt.date.fromisoformat(day) for day in (min(known), max(known)))
    count = min(max((last - first).days + 1, _FEWEST_NIGHTS), _MOST_NIGHTS)
    return _days_between(last - dt.timedelta(days=count - 1), last)


def _plot(name: str, nights: Sequence[Night], labels: Sequence[str] = ()) -> Plot | None:
    samples = [
        PlotPoint(each.day, each.value, STYLES[each.outcome].verdict) for each in nights if each.value is not None
    ]
    if samples and not labels:
        first, last = (dt.date.fromisoformat(sample.label) for sample in (samples[0], samples[-1]))
        labels = [str(day) for day in _days_between(first, last)]
    return metric_plot(name, labels, samples) if samples else None
