"""What counts as the failure: an error to expect, a hang, a metric, or output to compare."""

import ast
import re
from collections.abc import Sequence

from bisector.draft import edits
from bisector.draft.model import Draft
from bisector.draft.snippets import parse
from bisector.model.failure import Failure
from bisector.model.observation import Diagnosis
from bisector.repro.stages import never_run

# Addresses, paths, numbers and quoted objects differ between machines and runs.
_VOLATILE = re.compile(
    r"""0x\w+|<[^<>]{0,200}>|(?<!\S)\S*[/\\]\S*|\b\d[\d.]*\b|\.\.\.|  +|\. |please report a bug to PyTorch"""
)
# What follows these tells one bug from the others that share the message's first line.
_DETAIL = re.compile(
    r"Explanation: ((?:[^`\n]{20,200}`[^`\n]{1,80}`)|.+)|WeightsUnpickler error: (.+)|\): got \w+\(.(.+)"
    r"|\A.{0,200}(?:raised|state_dict for \w+):\s+(?:\w+: )*(.+)"
)
_SIGNALS = {
    "SIGSEGV": r"(?i)\bseg(?:mentation)?[ -]?fault|SIGSEGV",
    "SIGFPE": r"(?i)Floating[ -]point exception|SIGFPE",
    "SIGILL": r"Illegal instruction|SIGILL",
    "SIGABRT": r"Aborted \(core dumped\)|SIGABRT",
}
_DENIED = r"(?i)(?<!not )(?<!n't )(?<!no )"
_HANG = re.compile(_DENIED + r"\b(?:hang(?:s|ing)?|deadlocks?|freezes|(?:gets?|got) stuck)\b")
_SLOW = re.compile(
    _DENIED + r"\b(?:slow(?:er|ly|s? ?down)?\b|(?:perf(?:ormance)?|speed|throughput|latency) (?:regress|drop|degrad)"
    r"|takes? (?:\w+ ){0,3}longer)"
)
_MEMORY = re.compile(
    _DENIED + r"\b(?:memory (?:leak|usage|use|consumption|growth|regression|footprint|increase|grows)"
    r"|(?:peak|more|leaks?|leaking) (?:\w+ )?(?:memory|RAM)\b)"
)
_FLAKY = re.compile(r"(?i)\b(?:flaky|intermittent(?:ly)?|sporadic(?:ally)?|occasionally|sometimes)\b")
_CHECKS = re.compile(r"(?m)^[^#\n]*(?:\bassert|\braise\b|gradcheck\(|opcheck\()")
_PRINTS = re.compile(r"(?m)^[^#\n]*\bp?print(?:_\w+)?\(")
_SHOWN_VALUE = re.compile(r"(?m)(?:^ *|# *|Out\[\d+\]: *)(?:tensor\(|torch\.Size\()")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_RAISES = re.compile(_DENIED + r"\b(?:raises|throws|fails|errors out|crashes|(?:an|the|this) (?:error|exception))\b")
_WRONG = re.compile(
    r"(?i)\b(?:wrong|incorrect|inconsistent|mismatch|nans?\b|different (?:result|output|value)"
    r"|(?:result|output|value)s? (?:is |are |has |have )?(?:differ|change))"
)
_WARNING = re.compile(r"\b[A-Z]\w{0,40}Warning: ([^`\n]{12,})")
_WARNS = re.compile(
    _DENIED + r"\b(?:warns|(?:see|get|got|give|emit|print|produce|show|trigger)s? (?:(?!no )\w+ ){0,3}\w*warnings?)\b"
)
_UNUSABLE = re.compile(r"(?i)\b(?:can(?:not|'t) be|(?:does ?not|doesn't|not|no longer) work(?:s|ing)?)\b")
_MOST_EXPECTED = 4
_LEARNED = "The report gives no error message, so the failure sought will be learned from the bad build."


def add_symptom(draft: Draft, text: str, prose: Sequence[str], diagnosis: Diagnosis) -> None:
    said, script = "\n".join(prose), draft.script or ""
    failures = [failure for failure in diagnosis.failures if failure.kind in ("exception", "signal")]
    raised = [failure for failure in failures if failure.frames or failure.kind == "signal"]
    signal = next((name for name, pattern in _SIGNALS.items() if re.search(pattern, text)), None)
    # A report of wrong values may mention in passing that its workaround is slow.
    title = str(draft.value("description") or "")
    subject = title if _WRONG.search(title) else said
    measured = never_run(script) is None and (_MEMORY.search(subject) or _SLOW.search(subject))
    if signal and not raised:
        draft.guess("expect", {"signal": signal}, "the report describes a crash")
    elif failures and not raised and _hides_errors(script):
        _add_comparison(draft, script, "the script catches its error and prints it")
    elif raised or (failures and not _should_raise(prose, failures[0])):
        _add_errors(draft, failures, doubtful=diagnosis.fault is not None)
        _edit(draft, edits.raising(script), "it ends on the error that it caught")
    elif script and _is_about_a_warning(title, said) and (warning := _WARNING.search(text)):
        _add_warning(draft, script, _stable_text("", warning[1]))
    elif _HANG.search(subject):
        draft.guess("expect", {"hang": True}, "the report describes a hang")
        draft.guess("timeout", "2m", "it must be well above the time of a good run")
    elif measured and script:
        _add_metric(draft, script, memory=measured.re is _MEMORY)
    elif (_CHECKS.search(script) or _TRACEBACK.search(text)) and not _hides_errors(script):
        draft.notes.append(_LEARNED)
    elif _PRINTS.search(shown := _showing_values(draft, script, text, said)):
        _add_comparison(draft, shown, "the report shows no error, and the script prints")
    elif script and (_RAISES.search(said) or _UNUSABLE.search(title)) and "raises(" not in script.lower():
        draft.notes.append(_LEARNED)
    else:
        draft.missing.append("the failure: the report shows no error. Make the script fail on the bug, or print it")
    if _FLAKY.search(said) and not (draft.value("metric") or draft.value("compare")):
        draft.guess("flaky", True, "the report says that it shows only at times")


def _is_about_a_warning(title: str, said: str) -> bool:
    """Outside the title, a warning is the subject only where nothing worse is told."""
    worse = any(pattern.search(said) for pattern in (_WRONG, _RAISES, _HANG, _SLOW, _MEMORY, _TRACEBACK))
    return "warn" in title.lower() or (bool(_WARNS.search(said)) and not worse)


def _hides_errors(script: str) -> bool:
    """Such a script exits 0 on the bad build too."""
    tree = parse(script)
    handlers = [] if isinstance(tree, SyntaxError) else [n for n in ast.walk(tree) if isinstance(n, ast.ExceptHandler)]
    bodies = [ast.unparse(handler) for handler in handlers]
    return any(
        _PRINTS.search(body) and not re.search(r"\braise\b|print_exc\(\)|exit\(|except ImportError", body)
        for body in bodies
    )


def _should_raise(prose: Sequence[str], failure: Failure) -> bool:
    """The error that is quoted is the one that the reporter misses."""
    name = failure.type.rpartition(".")[2]
    return any(name in line and re.search(r"(?i)\b(?:should|expected to) (?:raise|throw)", line) for line in prose)


def _showing_values(draft: Draft, script: str, text: str, said: str) -> str:
    about_values = _SHOWN_VALUE.search(text) or _WRONG.search(said)
    if draft.typed or (about_values and not _PRINTS.search(script)):
        script = edits.showing_values(script)
    return edits.showing_last(script) if about_values and not _PRINTS.search(script) else script


def _edit(draft: Draft, edited: str, aim: str) -> None:
    if draft.script and edited != draft.script:
        draft.notes.append(f"repro.py was edited so that {aim}.")
        draft.script = edited


def _add_warning(draft: Draft, script: str, text: str) -> None:
    _edit(draft, edits.failing_on_warning(script, text), "the warning is an error")
    draft.guess("expect", text, "the warning that the report is about")


def _add_comparison(draft: Draft, script: str, why: str) -> None:
    edited = edits.seeded(edits.without_version(script))
    _edit(draft, edited, "it prints its results, and the same ones on every run")
    draft.guess("compare", "stdout", why)


def _add_metric(draft: Draft, script: str, *, memory: bool) -> None:
    cuda = draft.value("device") == "cuda"
    if memory and cuda:
        draft.script = edits.with_gpu_peak(script, "peak_gpu_mb")
        draft.guess("metric", "peak_gpu_mb", "the report is about memory; a line added to the script prints it")
    elif memory:
        draft.guess("metric", "peak_rss_mb", "the report is about memory")
    elif re.search(r"(?i)\bimport(?:s|ing)?\b", str(draft.value("description"))):
        draft.guess("metric", "seconds", "the report is about the time that an import takes")
    else:
        draft.script = edits.timed(script, "script_seconds", cuda=cuda)
        draft.guess("metric", "script_seconds", "the report is about speed; lines added to the script time it")


def _add_errors(draft: Draft, failures: Sequence[Failure], *, doubtful: bool) -> None:
    expected: list[object] = []
    for failure in failures[:_MOST_EXPECTED]:
        wanted = {"signal": failure.type} if failure.kind == "signal" else _stable_text(failure.type, failure.message)
        expected += [wanted] * (wanted not in expected)
    if len(expected) > 1:
        draft.guess("expect", expected, "any of the report's errors")
    elif doubtful:
        draft.guess("expect", expected[0], "the report's error, which the machine may have caused")
    elif failures[0].frames or failures[0].kind == "signal":
        draft.found("expect", expected[0], "the report's error")
    else:
        draft.guess("expect", expected[0], "an error that the text quotes")


def _stable_text(kind: str, message: str) -> str:
    detail = _DETAIL.search(message[:5000])
    line = detail[detail.lastindex or 0] if detail else message.strip().partition("\n")[0]
    pieces = [piece.strip(" \t.,:;([{=") for piece in _VOLATILE.split(line[:1000])]
    telling = next((piece for piece in pieces if len(piece) >= 25), max(pieces, key=len))
    return telling[:120].strip() if len(telling) >= 8 else kind.rpartition(".")[2] or "Error"
