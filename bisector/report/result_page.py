"""One bisection as a self-contained HTML page."""

from dataclasses import dataclass, field
from pathlib import Path

from bisector.model.result import ProbeRow, Result
from bisector.report.logs import embedded_logs
from bisector.report.outline import effort, outline, title
from bisector.report.page import page_environment
from bisector.report.plot import Sample, metric_plot
from bisector.report.text import natural_order


@dataclass
class Stop:
    """A place on the timeline: one build with its numbered runs, or a stretch of builds that were not run."""

    versions: list[str]
    runs: list[tuple[int, ProbeRow]] = field(default_factory=list)
    role: str = ""


def result_page(result: Result, folder: Path | None) -> str:
    opening, *sections = outline(result)
    stops = _stops(result)
    samples = [Sample(row.version, row.metric, row.verdict) for row in result.probes if row.metric is not None]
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
            plot=metric_plot(
                result.metric.name if result.metric else "metric",
                [version for stop in stops for version in stop.versions],
                samples,
            ),
            logs=logs,
            anchors={run.anchor for run in logs},
        )
    )


def _stops(result: Result) -> list[Stop]:
    """Builds off the searched timeline, such as releases before a search of nightlies, are in the table only."""
    runs: dict[str, list[tuple[int, ProbeRow]]] = {}
    for number, row in enumerate(result.probes, 1):
        runs.setdefault(row.version, []).append((number, row))
    roles = {end.version: role for role, end in (("before", result.before), ("after", result.after)) if end}
    stops: list[Stop] = []
    for version in result.timeline or sorted(runs, key=natural_order):
        if version not in runs and stops and not stops[-1].runs:
            stops[-1].versions.append(version)
        else:
            stops.append(Stop([version], runs.get(version, []), roles.get(version, "")))
    return stops if any(stop.runs for stop in stops) else []
