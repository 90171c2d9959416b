"""The sections on why the behaviour changed: the culprit, the diff and the suspects."""

from collections.abc import Iterator

from bisector.model.result import Cause, Commit, DependencyChange, Result
from bisector.report.document import Block, Code, LabelledRows, Line, Paragraph, Section, Span, Table, line, link, mono
from bisector.report.text import counted, first_few

_KINDS = {
    "python": "The cause is in PyTorch's Python code.",
    "native": "The cause is in PyTorch's native code.",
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
    if cause and cause.git_bisect:
        blocks.append(Code("\n".join(cause.git_bisect), "sh", caption="To go on from source"))
    return Section("Cause", blocks, weight=4)


def suspects_section(result: Result) -> Section:
    """Guesses are shown only while there is no proof."""
    if result.culprit or not result.suspects:
        return Section("Suspects", [])
    rows = [(line(*_commit(suspect, digits=12)), line(suspect.why)) for suspect in result.suspects]
    caution = Paragraph(line("The likeliest first. None of these is proven."))
    return Section("Suspects", [caution, Table(("Commit", "Why"), rows)], weight=2)


def _commit(commit: Commit, digits: int | None) -> Iterator[str | Span]:
    yield from (mono(commit.commit[:digits], commit.url), " ", commit.title)
    if commit.pr and f"#{commit.pr}" not in commit.title:
        yield f" (#{commit.pr})"
    if commit.author:
        yield f" by {commit.author}"


def _cause_rows(cause: Cause) -> Iterator[tuple[str, Line]]:
    if cause.files:
        yield "Files", line(mono(first_few(cause.files, 20)))
    if cause.dependency:
        yield "Dependency", line(_moved(cause.dependency))
    if changes := list(_changes(cause)):
        yield "Builds differ in", line("; ".join(changes))
    if cause.compare_url:
        yield "All commits", line(link(cause.compare_url, cause.compare_url))


def _changes(cause: Cause) -> Iterator[str]:
    if cause.changed_python:
        yield counted(cause.changed_python, "Python file")
    if cause.changed_native:
        yield f"{counted(len(cause.changed_native), 'native file')} ({first_few(cause.changed_native, 3)})"
    yield from map(_moved, cause.changed_dependencies)


def _moved(change: DependencyChange) -> str:
    return f"{change.name} {change.before or '(absent)'} -> {change.after or '(absent)'}"
