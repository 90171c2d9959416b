"""Is this the failure that a repro's `expect` names?"""

import re
from collections.abc import Sequence

from bisector.failure.lines import plain
from bisector.model.failure import Expectation, Failure

_QUOTED_FRAME = re.compile(r'^ *File "[^"\n]+", line \d+.*\n {4,}.*', re.MULTILINE)


def matches(expect: Sequence[Expectation], failure: Failure) -> bool:
    return any(_matches(entry, failure) for entry in expect)


def _matches(entry: Expectation, failure: Failure) -> bool:
    if entry.hang:
        return failure.kind == "hang"
    if entry.signal:
        return failure.kind == "signal" and failure.type == entry.signal
    texts = _said(failure)
    if entry.regex:
        return any(re.search(entry.regex, form, re.MULTILINE) for text in texts for form in (text, _squeezed(text)))
    wanted = _squeezed(plain(entry.text or ""))
    return bool(wanted) and any(wanted in _squeezed(text) for text in texts)


def _said(failure: Failure) -> list[str]:
    """Never source lines: `assert ok, "text"` shows its text in every traceback that passes through it."""
    texts = [f"{failure.type}: {failure.message}", failure.message, *failure.related]
    if failure.kind == "exit":
        texts.append(failure.traceback)
    return [_QUOTED_FRAME.sub("", plain(text)) for text in texts]


def _squeezed(text: str) -> str:
    return " ".join(text.split())
