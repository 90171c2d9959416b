"""The failure that a report describes, as an `expect` that also holds on another machine."""

import re
from collections.abc import Sequence

from bisector.draft.model import Draft
from bisector.model.failure import Failure
from bisector.model.observation import Diagnosis

_QUOTED_ERROR = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}([A-Z]\w{0,60}(?:Error|Exception)): *([^`\n]{1,300})")
# Addresses, paths, numbers and quoted objects differ between machines and runs.
_VOLATILE = re.compile(r"""0x\w+|<[^<>]{0,200}>|(?<!\S)\S*[/\\]\S*|\b\d[\d.]*\b|\.\.\.|  +|\. """)
_SIGNALS = {
    "SIGSEGV": r"(?i)\bseg(?:mentation)?[ -]?fault|SIGSEGV",
    "SIGFPE": r"Floating point exception|SIGFPE",
    "SIGILL": r"Illegal instruction|SIGILL",
    "SIGABRT": r"Aborted \(core dumped\)|SIGABRT",
}
_HANG = re.compile(r"(?i)(?<!not )(?<!n't )(?<!no )\b(?:hang(?:s|ing)?|deadlocks?|freezes|stuck)\b")
_SLOW = re.compile(r"(?i)\bslow(?:er|down)\b|\bperf(?:ormance)? (?:regression|drop|degradation)|memory leak")
_FLAKY = re.compile(r"(?i)\b(?:flaky|intermittent(?:ly)?|sporadic(?:ally)?|occasionally|sometimes)\b")


def add_symptom(draft: Draft, text: str, prose: Sequence[str], diagnosis: Diagnosis) -> None:
    said = "\n".join(prose)
    failures = [failure for failure in diagnosis.failures if failure.kind in ("exception", "signal")]
    if len(failures) == 1:
        draft.found("expect", _expectation(failures[0]), "the report's error")
    elif failures:
        draft.guess("expect", _expectation(failures[0]), f"the first of {len(failures)} errors")
    elif quoted := _QUOTED_ERROR.search(said) or _QUOTED_ERROR.search(text):
        draft.guess("expect", _stable_text(quoted[1], quoted[2]), "an error that the text quotes")
    elif signal := next((name for name, pattern in _SIGNALS.items() if re.search(pattern, text)), None):
        draft.guess("expect", {"signal": signal}, "the report describes a crash")
    elif _HANG.search(said):
        draft.guess("expect", {"hang": True}, "the report describes a hang")
        draft.guess("timeout", "2m", "it must be well above the time of a good run")
    elif _SLOW.search(said):
        draft.missing.append("a metric: for speed or memory, print REPRO_METRIC name=value and add the key `metric`")
    elif re.search(r"\bassert|\braise\b", draft.script or ""):
        draft.notes.append("The report shows no error. The failure sought will be learned from the bad build.")
    else:
        draft.missing.append("the failure: the report shows no error. Make the script fail on the bug, with an assert")
    if _FLAKY.search(said):
        draft.guess("flaky", True, "the report says that it shows only at times")


def _expectation(failure: Failure) -> object:
    return {"signal": failure.type} if failure.kind == "signal" else _stable_text(failure.type, failure.message)


def _stable_text(kind: str, message: str) -> str:
    first_line = message.strip().partition("\n")[0][:1000]
    pieces = [piece.strip(" \t.,:;([{=") for piece in _VOLATILE.split(first_line)]
    telling = next((piece for piece in pieces if len(piece) >= 25), max(pieces, key=len))
    return telling[:120].strip() if len(telling) >= 8 else kind.rpartition(".")[2] or "Error"
