"""The values of each build, for a result whose failure is a difference in output."""

from bisector.model.result import Result
from bisector.model.units import format_share
from bisector.report.document import Paragraph, Section, Table, line, mono

PLOT_TITLE = "Share of the whole difference, in percent"


def difference_section(result: Result) -> Section:
    difference = result.difference
    if difference is None:
        return Section("Values", [])
    limits = [f"{name} {value:g}" for name in ("rtol", "atol") if (value := getattr(difference, name)) is not None]
    within = f" by more than {' and '.join(limits)}" if limits else ""
    lead = line(
        "The first place that differs from ", mono(difference.reference), f"{within} is ", mono(difference.where)
    )
    rows = [
        (
            line(mono(each.version)),
            line(mono(each.value)),
            line(format_share(each.largest)),
            line(format_share(each.share)),
        )
        for each in difference.builds
    ]
    table = Table(("Build", "Value there", "Largest difference", "Share of the whole"), rows)
    return Section("Values", [Paragraph((*lead, *line("."))), table], weight=4)


def difference_points(result: Result) -> dict[str, float]:
    """For the plot, by version."""
    return {each.version: 100 * each.share for each in result.difference.builds} if result.difference else {}
