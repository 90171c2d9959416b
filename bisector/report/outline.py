"""The sections of a report on one `Result`, shared by every format."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from bisector.model.failure import Failure
from bisector.model.observation import Verdict
from bisector.model.result import BuildRef, Cause, CommitRef, DependencyChange, MetricChange, ProbeRow, Result
from bisector.model.units import format_confidence, format_duration
from bisector.report.difference import difference_section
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
_MOST_FILES = 200
_LANGUAGES = {".py": "python", ".sh": "sh", ".yaml": "yaml", ".yml": "yaml"}
_VERDICTS: tuple[Verdict, Verdict] = ("fail", "pass")
_OPEN_DIFF, _OPEN_SCRIPT = 16, 40  # lines; a longer one is folded, so that what follows it stays in sight
# In the past tense, since a report is read long after it was made.
_NEWEST = {
    "pass": "passed",
    "fail": "had this failure",
    "other_failure": "failed in another way",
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


def _subject(commit: CommitRef) -> str:
    return commit.title.removesuffix(f" (#{commit.pr})")


def pull_request_url(commit: CommitRef) -> str | None:
    home, found, _ = (commit.url or "").rpartition("/commit/")
    return f"{home}/pull/{commit.pr}" if found and commit.pr else None


def commit_in_brief(commit: CommitRef) -> str:
    name = f"PR {commit.pr}" if commit.pr else f"commit {commit.commit[:12]}"
    return clip(one_line(f"{name}: {_subject(commit)}"), 120)


def cause_in_brief(result: Result) -> str:
    """What is proven of it, for a title or a row: the pull request or the commit, and the function."""
    parts = [commit_in_brief(result.culprit) if result.culprit else "", place_of_cause(result).replace("`", "")]
    return clip(one_line(", in ".join(filter(None, parts))), 200)


def outline(result: Result) -> list[Section]:
    """The answer first: what broke, the pull request, the lines and how to reproduce it. The evidence is folded."""
    sections = [
        opening(result),
        cause_section(result),
        reproduce_section(result),
        next_steps_section(result),
        difference_section(result),
        Section("Builds", _rows([*boundary_rows(result), *context_rows(result)]), weight=4),
        changed_functions_section(result),
        suspects_section(result),
        obstacles_section(result, tracebacks=True),
        notes_section(result),
        Section("Traceback", list(_traceback(result.failure)), weight=4, folded=True),
        Section("Probes", _runs(result.probes), folded=True),
        _experiments(result),
        Section("Machine", list(_machine(result)), folded=True),
        Section("Repeat the search", [Code(result.command, "sh")] if result.command else [], weight=8, folded=True),
    ]
    return [section for section in sections if section.blocks]


def opening(result: Result, *more_facts: tuple[str, Line]) -> Section:
    blocks: list[Block] = [Paragraph(line(result.message), strong=True)]
    if result.is_replay:
        blocks.append(Paragraph(line(REPLAY)))
    return Section("", [*blocks, *_rows([*_what_broke(result), *more_facts])], weight=16)


def _rows(rows: Sequence[tuple[str, Line]]) -> list[Block]:
    return [LabelledRows(rows)] if rows else []


def _what_broke(result: Result) -> Iterator[tuple[str, Line]]:
    if (failure := result.failure) and not (failure.kind == "metric" and result.metric):
        yield "Failure", line(mono(failure.headline))
        if places := [f"rank {failure.rank}"] * (failure.rank is not None) + [failure.host or ""] * bool(failure.host):
            yield "Seen on", line(" on ".join(places))
    if result.metric:
        yield "Metric", _metric(result.metric)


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


def boundary_rows(result: Result) -> Iterator[tuple[str, Line]]:
    for name, build in zip(_end_names(result), (result.before, result.after), strict=True):
        if build:
            yield name, _build(build)
    if result.untestable:
        yield "Untestable", line(mono(first_few(result.untestable)))
    if result.unavailable:
        yield "No wheel on", line(first_few([day.isoformat() for day in result.unavailable]))
    if result.coarser:
        yield "Releases", line(mono(result.coarser.before.version), " to ", mono(result.coarser.after.version))
    if result.confidence is not None:
        yield "Confidence", line(format_confidence(result.confidence))
    if result.newest:
        yield "Newest build", line(mono(result.newest.version), f" {_NEWEST[result.newest.verdict]} when it was tried")


def _build(build: BuildRef) -> Line:
    date = f" of {build.date}" if build.date else ""
    return line(mono(build.version), date, *((", commit ", mono(build.commit)) if build.commit else ()))


def _metric(metric: MetricChange) -> Line:
    share = f"{(metric.after - metric.before) / abs(metric.before):+.1%}; " if metric.before else ""
    return line(mono(metric.name), f" went from {metric.before:g} to {metric.after:g} ({share}{metric.worse} is worse)")


def _traceback(failure: Failure | None) -> Iterator[Block]:
    if failure is None:
        return
    if failure.traceback or failure.message.strip() not in failure.headline:
        yield Code(failure.traceback or failure.message)
    if failure.related:
        yield Bullets([line("Raised along with ", mono(clip(related, 300))) for related in failure.related])


def _experiments(result: Result) -> Section:
    """Each flip has two sides, and one of them is a wheel as it was published."""
    ends = [(end.version, verdict) for end, verdict in zip(_sides(result), _VERDICTS, strict=True) if end]
    unchanged = [
        next((line(verdict_span(verdict)) for version, verdict in ends if row.version.endswith(f" on {version}")), ())
        for row in result.experiments
    ]
    how = "Each experiment is a wheel with one change. The other side of the comparison is that wheel as published."
    table = _runs(result.experiments, unchanged)
    return Section("Experiments", [Paragraph(line(how)), *table] if table else [], folded=True)


def _sides(result: Result) -> tuple[BuildRef | None, BuildRef | None]:
    """The bad build, and the good one."""
    return (result.before, result.after) if result.direction == "fix" else (result.after, result.before)


def _runs(rows: Sequence[ProbeRow], unchanged: Sequence[Line] = ()) -> list[Block]:
    columns = {
        "#": [line(str(number)) for number in range(1, len(rows) + 1)],
        "Build": [line(mono(row.version)) for row in rows],
        "Verdict": [line(verdict_span(row.verdict)) for row in rows],
        "As published": list(unchanged),
        "Time": [line(format_duration(row.seconds), " (cached)" if row.cached else "") for row in rows],
        "Metric": [line("" if row.metric is None else f"{row.metric:g}") for row in rows],
        "Host": [line(row.host or "") for row in rows] if len({row.host for row in rows}) > 1 else [],
        "Detail": [line(mono(clip(row.detail, 200))) if row.detail else () for row in rows],
    }
    used = {header: cells for header, cells in columns.items() if any(cells)}
    return [Table(list(used), list(zip(*used.values(), strict=True)))] if rows else []


def reproduce_section(result: Result) -> Section:
    return Section("Reproduce", list(_reproduce(result)), weight=4)


def _reproduce(result: Result) -> Iterator[Block]:
    repro = result.repro
    commands, sources = (repro.commands, repro.sources) if repro else ([], {})
    bad, good = _sides(result)
    where = f"Save {first_few(list(sources), 3)} from below, and run" if sources else "Run"
    if repro and repro.files and not sources:
        where = "In the folder with the files that are listed below, run"
    if bad and bad.install:
        yield Code(_on_build(result, bad.install, "bad", commands), "sh", caption=f"{where} this to see the failure:")
    elif commands:
        yield Code("\n".join(commands), "sh", caption=f"{where} this:")
    for at, (name, source) in enumerate(sources.items()):
        language = _LANGUAGES.get(PurePosixPath(name).suffix, "text")
        yield Code(source, language, caption=name, folded=at > 0 or source.count("\n") > _OPEN_SCRIPT)
    if repro and repro.files:
        names = [*repro.files[:_MOST_FILES], *["..."] * (len(repro.files) > _MOST_FILES)]
        yield Code("\n".join(names), caption=f"{counted(len(repro.files), 'file')}, by name only", folded=True)
    if repro and repro.packages:
        yield Code("\n".join(repro.packages), caption="The versions of the other packages", folded=True)
    if good and good.install:
        caption = f"The same on the good build, {good.version}"
        yield Code(_on_build(result, good.install, "good", commands), "sh", caption=caption, folded=True)
    if repro and repro.description:
        yield Paragraph(line(repro.description))
    if repro and repro.issue:
        yield Paragraph(line("Reported in ", link(repro.issue, repro.issue)))


def _on_build(result: Result, install: str, name: str, commands: Sequence[str]) -> str:
    """In a new environment, because the wheel fits one Python and must not replace the reader's own torch."""
    python = f"python{result.machine.python if result.machine else 3}"
    return "\n".join([f"{python} -m venv .venv-{name} && . .venv-{name}/bin/activate", install, *commands])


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


def cause_section(result: Result, *, can_fold: bool = True) -> Section:
    """Where nothing can be folded, the suspects follow at once, and the first needs no row here."""
    cause, is_fix = result.cause, result.direction == "fix"
    facts = list(_cause_rows(cause) if cause else ())
    if result.culprit:
        facts.insert(0, ("Fixed by" if is_fix else "Culprit", line(*_commit(result.culprit, digits=None))))
    elif result.suspects and can_fold:
        facts.append(("First suspect", line(*_commit(result.suspects[0], digits=12), " (not proven)")))
    blocks = _rows(facts)
    if cause and cause.diff:
        lines = cause.diff.rstrip("\n").split("\n")
        if can_fold and len(lines) > _OPEN_DIFF:
            blocks.append(Code("\n".join(lines[: _OPEN_DIFF - 4]), "diff"))
            blocks.append(Code(cause.diff, "diff", caption=f"All {len(lines)} lines of the diff", folded=True))
        else:
            blocks.append(Code(cause.diff, "diff"))
    if cause:
        blocks.append(Paragraph(line(cause.summary or _KINDS[cause.kind])))
    return Section("Fix" if is_fix else "Cause", blocks, weight=4)


def next_steps_section(result: Result) -> Section:
    cause, blocks = result.cause, []
    if cause and (workaround := cause.workaround):
        caption = f"With {workaround.file}, from the report's folder, {workaround.version} passes. To apply it:"
        blocks.append(Code(workaround.command, "sh", caption=caption))
    if cause and cause.git_bisect:
        blocks.append(Code("\n".join(cause.git_bisect), "sh", caption="To go on from source:"))
    return Section("Next steps", blocks, weight=4)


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
    if commit.pr:
        # A link to a pull request shows on that request's page, which a mere suspect should be spared.
        yield from (link(f"PR {commit.pr}", pull_request_url(commit) if digits is None else None), ": ")
    yield _subject(commit) + (f", by {commit.author}" if commit.author else "")
    yield from (", commit ", mono(commit.commit[:digits], commit.url))


def _cause_rows(cause: Cause) -> Iterator[tuple[str, Line]]:
    if cause.functions:
        yield "Functions", line(mono(first_few([each.dotted for each in cause.functions], 20)))
    if cause.files and not (cause.diff and len(cause.files) == 1 and cause.files[0] in cause.diff):
        yield "Files", line(mono(first_few(cause.files, 20)))
    if cause.dependency:
        yield "Dependency", line(_moved(cause.dependency))


def context_rows(result: Result) -> Iterator[tuple[str, Line]]:
    if (cause := result.cause) is None:
        return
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
