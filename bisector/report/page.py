"""A result as HTML, and the shell of every page: one file, nothing fetched, all values escaped, one known script."""

import base64
import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import jinja2
from markupsafe import Markup

from bisector.model.observation import Verdict
from bisector.model.result import ProbeRow, Result
from bisector.report.difference import PLOT_TITLE, difference_points
from bisector.report.document import VERDICT_WORDS
from bisector.report.outline import effort, outline, title
from bisector.report.plot import PlotPoint, metric_plot
from bisector.report.text import clean, cut_middle, natural_order

# Verdicts differ in shape as well as in colour.
SYMBOLS: dict[Verdict, str] = {"pass": "✓", "fail": "✗", "other_failure": "!", "unusable": "?"}
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_TEMPLATES = Path(__file__).with_name("templates")


def page_environment(*folders: Path) -> jinja2.Environment:
    """Templates from `folders`, which may extend "page.html" and import "blocks.html" and "plot.html"."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, _TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(SYMBOLS=SYMBOLS, VERDICT_WORDS=VERDICT_WORDS, DIFF_CLASSES=_DIFF_CLASSES)
    script = (_TEMPLATES / "copy.js").read_text()
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(SCRIPT=Markup(script), SCRIPT_HASH=script_hash)
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


def _finalize(value: object) -> object:
    return Markup(clean(value)) if isinstance(value, Markup) else clean(str(value))


_LOG_BYTES = 48_000
_PAGE_CHARACTERS = 2_000_000


@dataclass
class TimelineCell:
    """A place on the timeline: one build with its numbered runs, or a stretch of builds that were not run."""

    versions: list[str]
    runs: list[tuple[int, ProbeRow]] = field(default_factory=list)
    role: str = ""


def result_page(result: Result, folder: Path | None) -> str:
    opening, *sections = outline(result)
    if result.status == "found" and result.after:  # the heading says the same, so the sentence can wait
        verdict, *facts = opening.blocks
        opening = replace(opening, blocks=facts)
        sections = [replace(s, blocks=[verdict, *s.blocks]) if s.title == "Builds" else s for s in sections]
    stops = _timeline(result)
    samples = [PlotPoint(row.version, row.metric, row.verdict) for row in result.probes if row.metric is not None]
    quantity = result.metric.name if result.metric else "metric"
    labels = [version for stop in stops for version in stop.versions]
    if result.difference:
        quantity, samples = PLOT_TITLE, [PlotPoint(*point) for point in difference_points(result)]
        labels = labels if {each.label for each in samples} <= {*labels} else [each.label for each in samples]
    logs = embedded_logs(result, folder)
    return (
        page_environment()
        .get_template("result.html")
        .render(
            result=result,
            title=title(result),
            effort=effort(result),
            opening=opening,
            sections=sections,
            stops=stops,
            plot=metric_plot(quantity, labels, samples),
            logs=logs,
            anchors={run.anchor for run in logs},
        )
    )


def _timeline(result: Result) -> list[TimelineCell]:
    """Builds off the searched timeline, such as releases before a search of nightlies, are in the table only."""
    runs: dict[str, list[tuple[int, ProbeRow]]] = {}
    for number, row in enumerate(result.probes, 1):
        runs.setdefault(row.version, []).append((number, row))
    roles = {end.version: role for role, end in (("before", result.before), ("after", result.after)) if end}
    stops: list[TimelineCell] = []
    for version in result.timeline or sorted(runs, key=natural_order):
        if version not in runs and stops and not stops[-1].runs:
            stops[-1].versions.append(version)
        else:
            stops.append(TimelineCell([version], runs.get(version, []), roles.get(version, "")))
    return stops if any(stop.runs for stop in stops) else []


@dataclass(frozen=True)
class RunLogs:
    anchor: str
    title: str
    row: ProbeRow
    texts: dict[str, str]


def embedded_logs(result: Result, folder: Path | None) -> list[RunLogs]:
    """The logs of every run, in order. The boundary's builds have the first claim on the budget."""
    if folder is None:
        return []
    runs = [
        RunLogs(f"{kind.lower()}-{number}", f"{kind} {number}", row, {})
        for kind, rows in (("Probe", result.probes), ("Experiment", result.experiments))
        for number, row in enumerate(rows, 1)
        if row.logs
    ]
    ends = {end.version for end in (result.before, result.after) if end}
    left = _PAGE_CHARACTERS
    for run in sorted(runs, key=lambda run: run.row.version not in ends):
        for name in sorted(run.row.logs, key=natural_order):
            path = run.row.logs[name]
            run.texts[name] = _read(folder, path) if left > 0 else f"[Left out to keep this page small. See {path}]"
            left -= len(run.texts[name])
    return runs


def _read(folder: Path, name: str) -> str:
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            return f"[{name} is outside the report's folder]"
        with path.open("rb") as file:
            data = file.read(2 * _LOG_BYTES)
            size = file.seek(0, os.SEEK_END)
            if size == len(data):
                return cut_middle(data.decode(errors="replace"), _LOG_BYTES) or "[empty]"
            file.seek(size - _LOG_BYTES * 2 // 3)
            gap = f"\n[... {size - _LOG_BYTES:,} bytes left out. See {name} ...]\n"
            return data[: _LOG_BYTES // 3].decode(errors="replace") + gap + file.read().decode(errors="replace")
    except (OSError, ValueError):
        return f"[{name} cannot be read]"
