"""What pytest, unittest and torchrun print. torchrun's "Root Cause" is not believed."""

import re
from collections.abc import Iterator, Sequence

from bisector.failure.lines import LogLine
from bisector.failure.tracebacks import CHAIN, EXCEPTION, HEAD

_TEST_TITLE = re.compile(r"_+ [^_ ].* _+$|_{3,} _\w.* _+$")
_SECTION_END = re.compile(r"={3,} .* =+$|-{3,} (?:Captured|generated|coverage)|!{3,} ")
_LOCATION = re.compile(r"(\S[^:]*):(\d{1,9}):(?: in (\S+)| (\w+))?$")
_DEFINITION = re.compile(r"[> ] +(?:async )?def (\w+)")

_PYTEST_TOTALS = re.compile(r"=* ?((?:\d+ [a-z ]+, )*\d+ [a-z ]+?|no tests ran) in [\d.]+ ?s")
_PYTEST_PROGRESS = re.compile(r"([.sxXFE]+) +\[ *\d+%\]$")
_UNITTEST_COUNT = re.compile(r"Ran (\d{1,9}) tests? in ")
_UNITTEST_TOTALS = re.compile(r"(OK|FAILED|NO TESTS RAN)(?: \((?:.*?skipped=(\d{1,9}))?.*\))?$")


_FIRST_NOTICED = re.compile(r"failed \(exitcode: (-?\d{1,4})\) local_rank: (\d{1,6})")
_RANK = re.compile(r"\s*rank\s*: \d+ \(local_rank: (\d{1,6})\)")
_EXIT = re.compile(r"\s*exitcode\s*: (-?\d{1,4}) \(pid: (\d+)\)")
_STOPPING = re.compile(r"(?:Sending|Unable to shutdown) process (\d+) ")
_SIGKILL, _SIGTERM = -9, -15


def with_plain_tracebacks(lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """Rewrite pytest's account of each failed test as Python's own, and drop the output that it captured."""
    section: list[LogLine] | None = None
    captured = False
    for line in lines:
        title = _TEST_TITLE.match(line.text)
        if title or _SECTION_END.match(line.text):
            yield from _rewritten(section or [])
            section = [] if title else None
            captured = line.text.startswith("-") and " Captured " in line.text
            yield line._replace(text="=" * 20)
        elif section is not None:
            section.append(line)
        elif not captured:
            yield line
    yield from _rewritten(section or [])


def _rewritten(section: list[LogLine]) -> Iterator[LogLine]:
    if not any(line.text.startswith("E  ") for line in section):
        yield from (line._replace(in_test=True) for line in section)
        return
    texts: list[str] = []
    start = 0
    for index, line in enumerate(section):
        if CHAIN.match(line.text):
            texts += [*_traceback([line.text for line in section[start:index]]), "", line.text, ""]
            start = index + 1
    texts += _traceback([line.text for line in section[start:]])
    yield from (LogLine(text, section[0].rank, in_test=True) for text in texts)


def _traceback(texts: list[str]) -> list[str]:
    frames, errors = [HEAD], []
    function, code, kind = "", "", "AssertionError"
    for text, following in zip(texts, [*texts[1:], ""], strict=True):
        if text == "E" or text.startswith("E  "):
            errors.append(text[1:])
        elif place := _LOCATION.match(text):
            source = following.strip() if place[3] else code
            frames += [f'  File "{place[1]}", line {place[2]}, in {place[3] or function or "?"}', f"    {source}"]
            function, code, kind = "", "", place[4] or kind
        elif text.startswith("> "):
            code = text[1:].strip()
        elif not function and (definition := _DEFINITION.match(text)):
            function = definition[1]
    if not errors:
        return texts
    margin = min((len(text) - len(text.lstrip()) for text in errors if text), default=0)
    errors = [text[margin:] for text in errors]
    if not EXCEPTION.match(errors[0]) and not errors[0].lstrip().startswith('File "'):
        errors[0] = f"{kind}: {errors[0].strip()}"
    return frames + errors


def why_nothing_ran(lines: Sequence[LogLine]) -> str | None:
    """A reason, if there were test runs and none of them ran a test."""
    texts = [line.text for line in lines]
    runs = [*_pytest_runs(texts), *_unittest_runs(texts)]
    if not runs or any(ran for ran, _ in runs):
        return None
    skipped = any("skipped" in totals for _, totals in runs)
    return f"{'every test was skipped' if skipped else 'no test ran'} ({runs[-1][1]})"


def skipped_tests(log: str) -> int:
    texts = log.splitlines()
    totals = [text for _, text in (*_pytest_runs(texts), *_unittest_runs(texts))]
    return sum(
        int(one or other) for one, other in re.findall(r"(\d{1,9}) skipped|skipped=(\d{1,9})", "\n".join(totals))
    )


def _pytest_runs(texts: list[str]) -> list[tuple[bool, str]]:
    totals = [found[1] for text in texts if (found := _PYTEST_TOTALS.match(text))]
    runs = [
        (bool(re.search("passed|failed|error", text)), text)
        for text in totals
        if re.search("passed|failed|error|skipped|deselected|no tests|warning", text)
    ]
    marks = "".join(found[1] for text in texts if (found := _PYTEST_PROGRESS.match(text)))  # all that -qq prints
    return runs or ([(set(marks) != {"s"}, f"{marks.count('s')} skipped")] if marks else [])


def _unittest_runs(texts: list[str]) -> Iterator[tuple[bool, str]]:
    count = None
    for text in texts:
        if found := _UNITTEST_COUNT.match(text):
            count = int(found[1])
        elif count is not None and (found := _UNITTEST_TOTALS.match(text)):
            yield found[1] == "FAILED" or count > int(found[2] or 0), text
            count = None


def read_exits(lines: Sequence[LogLine]) -> dict[int, int]:
    """The exit codes of the ranks that failed by themselves, rather than being stopped by the launcher."""
    exits: dict[int, int] = {}
    stopped: set[str] = set()
    rank = None
    for line in lines:
        if found := _STOPPING.search(line.text):
            stopped.add(found[1])
        elif found := _FIRST_NOTICED.search(line.text):
            exits[int(found[2])] = int(found[1])
        elif found := _RANK.match(line.text):
            rank = int(found[1])
        elif rank is not None and (found := _EXIT.match(line.text)):
            code = int(found[1])
            if code != _SIGTERM and not (code == _SIGKILL and found[2] in stopped):
                exits[rank] = code
    return exits
