"""The values of each build, for a result whose failure is a difference in output."""

from bisector.model.observation import Verdict
from bisector.model.output import BuildOutput
from bisector.model.result import Result
from bisector.model.units import format_share
from bisector.report.document import Block, LabelledRows, Line, Paragraph, Section, Table, line, mono

PLOT_TITLE = "Share of the whole difference, in percent"


def difference_section(result: Result, *, as_table: bool = True) -> Section:
    difference = result.difference
    if difference is None:
        return Section("Values", [])
    limits = [f"{name} {value:g}" for name in ("rtol", "atol") if (value := getattr(difference, name)) is not None]
    within = f" by more than {' and '.join(limits)}" if limits else ""
    reference, where = mono(difference.reference), mono(difference.where)
    lead = Paragraph(line("The first place that differs from ", reference, f"{within} is ", where, "."))
    headers = ("Build", "Value there", "Largest difference", "Share of the whole")
    values: Block = Table(headers, list(map(_cells, difference.builds)))
    if not as_table:
        values = LabelledRows([(each.version, _in_brief(each)) for each in difference.builds])
    return Section("Values", [lead, values], weight=4)


def difference_points(result: Result) -> list[tuple[str, float, Verdict]]:
    builds = result.difference.builds if result.difference else []
    return [(each.version, 100 * each.share, "fail" if each.fails else "pass") for each in builds]


def _cells(build: BuildOutput) -> list[Line]:
    shares = [line(format_share(share)) for share in (build.largest, build.share)]
    return [line(mono(build.version)), line(mono(build.value)), *shares]


def _in_brief(build: BuildOutput) -> Line:
    return line(mono(build.value), f" ({format_share(build.share)} of the whole difference)" if build.share else "")
