"""The sections of a report on one `Result`, shared by every format."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from bisector.model.failure import Failure
from bisector.model.result import BuildRef, Cause, CommitRef, DependencyChange, MetricChange, ProbeRow, Result
from bisector.model.units import format_duration
from bisector.report.document import (
    Block,
    Bullets,
    Code,
    LabelledRows,
    Line,
    Paragraph,
    Section,
    Span,
    Table,
    line,
    link,
    mono,
    verdict_span,
)
from bisector.report.text import clip, counted, first_few, one_line

REPLAY = "This is a replay: the builds and commits below are made up, and are not PyTorch's history."
_LANGUAGES = {".py": "python", ".sh": "sh", ".yaml": "yaml", ".yml": "yaml"}
_NEWEST = {
    "pass": "passes",
    "fail": "has this failure",
    "other_failure": "fails in another way",
    "unusable": "could not be tested",
}


def repro_name(result: Result) -> str:
    return result.repro.name if result.repro else "repro"


def title(result: Result) -> str:
    """One line, fit for an issue's title."""
    finding = "stopped by the machine" if result.status == "environment" else "no boundary found"
    if result.before and result.after:
        where = f"in {result.package} {result.after.version}"
        if result.status != "found":
            where = f"between {result.package} {result.before.version} and {result.after.version}"
        finding = f"{result.direction} {where}" + (f", from {cause}" if (cause := cause_in_brief(result)) else "")
    replay = "[replay] " if result.is_replay else ""
    return clip(one_line(f"{replay}{clip(repro_name(result), 80)}: {finding}"), 200)


def place_of_cause(result: Result) -> str:
    """The definitions that flip the verdict, in a few words. Empty if none is known."""
    functions = result.cause.functions if result.cause else []
    return first_few([f"`{name}`" for name in dict.fromkeys(each.dotted for each in functions)], 2)


def cause_in_brief(result: Result) -> str:
    """What is proven of it, for a title or a row: the function, and the pull request or the commit."""
    parts = [place_of_cause(result).replace("`", "")]
    if culprit := result.culprit:
        name = f"PR {culprit.pr}" if culprit.pr else f"commit {culprit.commit[:12]}"
        parts.append(f"{name}: {culprit.title.removesuffix(f' (#{culprit.pr})')}")
    return clip(one_line(", ".join(filter(None, parts))), 200)


def outline(result: Result) -> list[Section]:
    sections = [
        opening(result),
        cause_section(result),
        Section("Failure", list(_failure(result.failure)), weight=4),
        changed_functions_section(result),
        suspects_section(result),
        obstacles_section(result, tracebacks=True),
        notes_section(result),
        _runs("Probes", result.probes),
        _runs("Experiments", result.experiments),
        Section("Reproduce", list(_reproduce(result)), weight=4),
        Section("Machine", list(_machine(result))),
        Section("Repeat the search", [Code(result.command, "sh")] if result.command else [], weight=8),
    ]
    return [section for section in sections if section.blocks]


def opening(result: Result, *more_facts: tuple[str, Line]) -> Section:
    blocks: list[Block] = [Paragraph(line(result.message), strong=True)]
    if result.is_replay:
        blocks.append(Paragraph(line(REPLAY)))
    if facts := [*_facts(result), *more_facts]:
        blocks.append(LabelledRows(facts))
    return Section("", blocks, weight=16)


def notes_section(result: Result) -> Section:
    return Section("Notes", [Bullets([line(note) for note in result.notes])] if result.notes else [], weight=2)


def obstacles_section(result: Result, *, tracebacks: bool) -> Section:
    blocks: list[Block] = []
    for obstacle in result.obstacles:
        versions = mono(first_few(obstacle.versions))
        blocks.append(Paragraph(line(versions, " (", verdict_span(obstacle.verdict), "): ", obstacle.detail)))
        if tracebacks and obstacle.failure and obstacle.failure.traceback:
            blocks.append(Code(obstacle.failure.traceback, caption="Traceback", folded=True))
    return Section("Obstacles", blocks, weight=2)


def failure_line(failure: Failure) -> Line:
    return line(mono(failure.headline), "" if failure.rank is None else f" on rank {failure.rank}")


def effort(result: Result) -> str:
    builds, cached = len({probe.version for probe in result.probes}), sum(probe.cached for probe in result.probes)
    runs = f"{counted(len(result.probes), 'run')} on {counted(builds, 'build')}"
    runs += f" ({cached} from earlier)" if cached else ""
    runs += f" and {counted(len(result.experiments), 'experiment')}" if result.experiments else ""
    return f"{runs} in {format_duration(result.seconds)}"


def _end_names(result: Result) -> tuple[str, str]:
    old, new = ("bad", "good") if result.direction == "fix" else ("good", "bad")
    known = "" if result.status == "found" else "known "
    return f"Last {known}{old}", f"First {known}{new}"


def _facts(result: Result) -> Iterator[tuple[str, Line]]:
    for name, build in zip(_end_names(result), (result.before, result.after), strict=True):
        if build:
            yield name, _build(build)
    if result.untestable:
        yield "Untestable", line(mono(first_few(result.untestable)))
    if result.unavailable:
        yield "No wheel on", line(first_few([day.isoformat() for day in result.unavailable]))
    if result.coarser:
        yield "Releases", line(mono(result.coarser.before.version), " to ", mono(result.coarser.after.version))
    if result.metric:
        yield "Metric", _metric(result.metric)
    if result.confidence is not None:
        # Rounded down, so that a likely answer never reads as a certain one.
        yield "Confidence", line(f"{min(int(result.confidence * 1000 + 1e-6), 999) / 10:g}%")
    if result.newest:
        yield "Newest build", line(mono(result.newest.version), f" {_NEWEST[result.newest.verdict]}")


def _build(build: BuildRef) -> Line:
    date = f" of {build.date}" if build.date else ""
    return line(mono(build.version), date, *((", commit ", mono(build.commit)) if build.commit else ()))


def _metric(metric: MetricChange) -> Line:
    share = f"{(metric.after - metric.before) / abs(metric.before):+.1%}; " if metric.before else ""
    return line(mono(metric.name), f" went from {metric.before:g} to {metric.after:g} ({share}{metric.worse} is worse)")


def _failure(failure: Failure | None) -> Iterator[Block]:
    if failure is None:
        return
    yield Paragraph(failure_line(failure))
    if failure.traceback or failure.message.strip() not in failure.headline:
        yield Code(failure.traceback or failure.message)
    if failure.related:
        yield Bullets([line("Raised along with ", mono(clip(related, 300))) for related in failure.related])


def _runs(name: str, rows: Sequence[ProbeRow]) -> Section:
    columns = {
        "#": [line(str(number)) for number in range(1, len(rows) + 1)],
        "Build": [line(mono(row.version)) for row in rows],
        "Verdict": [line(verdict_span(row.verdict)) for row in rows],
        "Time": [line(format_duration(row.seconds), " (cached)" if row.cached else "") for row in rows],
        "Metric": [line("" if row.metric is None else f"{row.metric:g}") for row in rows],
        "Host": [line(row.host or "") for row in rows] if len({row.host for row in rows}) > 1 else [],
        "Detail": [line(mono(clip(row.detail, 200))) if row.detail else () for row in rows],
    }
    used = {header: cells for header, cells in columns.items() if any(cells)}
    return Section(name, [Table(list(used), list(zip(*used.values(), strict=True)))] if rows else [])


def _reproduce(result: Result) -> Iterator[Block]:
    repro = result.repro
    if repro and repro.description:
        yield Paragraph(line(repro.description))
    if repro and repro.issue:
        yield Paragraph(line("Reported in ", link(repro.issue, repro.issue)))
    for name, source in repro.sources.items() if repro else ():
        yield Code(source, _LANGUAGES.get(PurePosixPath(name).suffix, "text"), caption=name)
    commands = repro.commands if repro else []
    ends = zip(_end_names(result), (result.before, result.after), strict=True)
    installs = [(f"{name}: {build.version}", build.install) for name, build in ends if build and build.install]
    for caption, install in installs:
        yield Code("\n".join([install, *commands]), "sh", caption=caption)
    if commands and not installs:
        yield Code("\n".join(commands), "sh")


def _machine(result: Result) -> Iterator[Block]:
    machine = result.machine
    if machine is None:
        return
    image = (", image ", mono(machine.image)) if machine.image else ()
    setup = f"Runtime {machine.runtime}, device {machine.device}, variant {machine.variant}, Python {machine.python}"
    yield Paragraph(line(setup, *image, "."))
    if machine.collect_env:
        yield Code(machine.collect_env, caption="Output of collect_env", folded=True)


_KINDS = {
    "python": "The cause is in the package's Python code.",
    "native": "The cause is in the package's native code.",
    "dependency": "The cause is a dependency.",
    "unknown": "The cause is not known.",
}


def cause_section(result: Result) -> Section:
    cause = result.cause
    blocks: list[Block] = [Paragraph(line(cause.summary or _KINDS[cause.kind]))] if cause else []
    facts = [("Culprit", line(*_commit(result.culprit, digits=None)))] if result.culprit else []
    if facts := facts + list(_cause_rows(cause) if cause else ()):
        blocks.append(LabelledRows(facts))
    if cause and cause.diff:
        blocks.append(Code(cause.diff, "diff"))
    if cause and (workaround := cause.workaround):
        caption = f"With {workaround.file}, from the report's folder, {workaround.version} passes. To apply it:"
        blocks.append(Code(workaround.command, "sh", caption=caption))
    if cause and (context := list(_context_rows(cause))):
        blocks.append(LabelledRows(context))
    if cause and cause.git_bisect:
        blocks.append(Code("\n".join(cause.git_bisect), "sh", caption="To go on from source"))
    return Section("Cause", blocks, weight=4)


def changed_functions_section(result: Result, *, diffs: bool = True) -> Section:
    changed = result.cause.changed_functions if result.cause else []
    blocks: list[Block] = [Paragraph(line("The traceback's first. None of these is proven."))]
    if diffs:
        blocks += [Code(each.diff, "diff", caption=each.dotted, folded=at > 0) for at, each in enumerate(changed)]
    else:
        blocks.append(Bullets([line(mono(each.dotted)) for each in changed]))
    return Section("Changed functions that ran", blocks if changed else [], weight=2)


def suspects_section(result: Result) -> Section:
    """Guesses are shown only while there is no proof."""
    if result.culprit or not result.suspects:
        return Section("Suspects", [])
    rows = [(line(*_commit(suspect, digits=12)), line(suspect.why)) for suspect in result.suspects]
    caution = Paragraph(line("The likeliest first. None of these is proven."))
    return Section("Suspects", [caution, Table(("Commit", "Why"), rows)], weight=2)


def _commit(commit: CommitRef, digits: int | None) -> Iterator[str | Span]:
    yield from (mono(commit.commit[:digits], commit.url), " ", commit.title)
    if commit.pr and f"#{commit.pr}" not in commit.title:
        yield f" (#{commit.pr})"
    if commit.author:
        yield f" by {commit.author}"


def _cause_rows(cause: Cause) -> Iterator[tuple[str, Line]]:
    if cause.functions:
        yield "Functions", line(mono(first_few([each.dotted for each in cause.functions], 20)))
    if cause.files:
        yield "Files", line(mono(first_few(cause.files, 20)))
    if cause.dependency:
        yield "Dependency", line(_moved(cause.dependency))


def _context_rows(cause: Cause) -> Iterator[tuple[str, Line]]:
    if changes := list(_changes(cause)):
        yield "Builds differ in", line("; ".join(changes))
    if cause.compare_url:
        yield "All commits", line(link(cause.compare_url, cause.compare_url))
    if cause.release_notes_url:
        yield "Release notes", line(link(cause.release_notes_url, cause.release_notes_url))


def _changes(cause: Cause) -> Iterator[str]:
    if cause.changed_python:
        yield counted(cause.changed_python, "Python file")
    if cause.changed_native:
        yield f"{counted(len(cause.changed_native), 'native file')} ({first_few(cause.changed_native, 3)})"
    if cause.changed_dependencies:
        yield first_few(list(map(_moved, cause.changed_dependencies)), 4)


def _moved(change: DependencyChange) -> str:
    return f"{change.name} {change.before or '(absent)'} -> {change.after or '(absent)'}"
