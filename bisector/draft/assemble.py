"""From a report's text to a draft: how its script is started, and the failure to expect."""

import re
import shlex
from collections.abc import Sequence

from bisector.draft.builds import add_builds, find_claims
from bisector.draft.model import Draft, DraftEntry
from bisector.draft.report import Block, clean, is_url, split_blocks, title_of
from bisector.draft.script import add_script, find_snippets
from bisector.failure import diagnose_log
from bisector.model.errors import UsageError
from bisector.model.failure import Failure, MachineFault
from bisector.model.observation import Diagnosis
from bisector.repro.values import MAX_COUNT


def draft_from_report(report: str, source: str = "The report") -> Draft:
    """Raises a UsageError, with the reason, where a report holds nothing to bisect."""
    text = clean(report)
    blocks = split_blocks(text)
    snippets, prose = find_snippets(blocks)
    claims = find_claims([*prose, *_comments(blocks)])
    # Fence marks glued to a traceback's first or last line would hide it.
    diagnosis = diagnose_log(line for block in blocks for line in (*block.lines, ""))
    draft = Draft(notes=[_machine_advice(diagnosis.fault)] if diagnosis.fault else [])
    if title := title_of(blocks):
        draft.found("description", title)
    if is_url(source):
        draft.found("issue", clean(source))
    add_script(draft, snippets)
    add_launch(draft, text)
    add_builds(draft, claims, text)
    add_symptom(draft, text, prose, diagnosis)
    if draft.script is None:
        if not any(entry.key in ("good", "bad") for entry in draft.entries):
            raise UsageError(_nothing_to_bisect(source, diagnosis))
        draft.entries.insert(0, DraftEntry("script", "repro.py", "a placeholder that skips every build", guessed=True))
    draft.found("untrusted", True, "runs only in a container, unless --runtime local is given")
    return draft


def _comments(blocks: list[Block]) -> list[str]:
    """Code often says "# fine in 2.3" itself."""
    return [line.partition("# ")[2] for block in blocks for line in block.lines if "# " in line]


def _machine_advice(fault: MachineFault) -> str:
    return f"Its error looks like a fault of the machine ({fault.id}), not of a build. {fault.advice}"


def _nothing_to_bisect(source: str, diagnosis: Diagnosis) -> str:
    lines = [
        f"{source}: there is nothing to bisect, and nothing was written.",
        "It holds no Python code, and names no torch version that works or fails.",
        *(f"It shows: {failure.headline}" for failure in diagnosis.failures[:3]),
        *([_machine_advice(diagnosis.fault)] if diagnosis.fault else []),
        "Ask for the code and the versions, or start from a template with `bisect init DIR`.",
    ]
    return "\n".join(lines)


_TORCHRUN = re.compile(r"\btorchrun +(?=-|\S+\.py)|-m +torch\.distributed\.(?:run|launch)\b")
_PYTHON = re.compile(r"\bpython[\d.]* +(?!\S*collect_env|setup\.py)[\w./-]+\.py\b")
_RANKS = re.compile(r"--nproc(?:[-_]per[-_]node)?[= ] *[\"']?(\d{1,4})\b")
_SWITCH = re.compile(r"(?<![\w-])((?:(?:PY)?TORCH|NCCL|OMP|CUBLAS)[A-Z_]{1,50}|CUDA_LAUNCH_BLOCKING)=([\w:,.+]{1,60}) ")
_SPAWNS = re.compile(r"\bspawn\(|start_processes\(|\bProcess\(|run_tests\(")
_NEEDS_RANKS = re.compile(r"init_process_group\(|init_device_mesh\(|[\"'](?:LOCAL_RANK|RANK|WORLD_SIZE)[\"']")
_OWN_RENDEZVOUS = re.compile(r"world_size ?= ?1\b|FakeStore|[\"']WORLD_SIZE[\"']\] = ")
_USES_CUDA = re.compile(r"\.cuda\(|torch\.cuda\.|[\"'](?:cuda|nccl)\b|:nccl\b|Backend\.NCCL|\bimport triton\b")
_CUDA_IF_THERE = re.compile(r"\bif (?:not )?torch\.cuda\.is_available\(\)")


def add_launch(draft: Draft, text: str) -> None:
    lines = [line[:1000] for line in text.replace("\\\n", " ").split("\n")]
    code = re.sub(r"(?m)(^|\s)#.*", "", draft.script or "")
    launches = [line for line in lines if _TORCHRUN.search(line)]
    if launches:
        command = next((line for line in launches if _RANKS.search(line)), launches[0])
        _add_torchrun(draft, command)
    else:
        command = next((line for line in lines if _PYTHON.search(line)), "")
        _guess_launcher(draft, code)
    if args := _arguments(command) if re.search(r"argparse|sys\.argv|click|fire", code) else []:
        draft.guess("args", args, "from the report's command")
    if variables := dict(_SWITCH.findall(command)):
        draft.found("env", variables, "from the report's command")
    _add_device(draft, code, text)


def _add_torchrun(draft: Draft, command: str) -> None:
    draft.found("launcher", "torchrun", "the report's command")
    ranks = _RANKS.search(command)
    if ranks and 1 <= int(ranks[1]) <= MAX_COUNT:
        draft.found("nproc", int(ranks[1]), "from the torchrun line")
    elif "--nproc" in command:
        draft.guess("nproc", 2, "the torchrun line gives no usable number")
    if re.search(r"--nnodes[= ] *(?!1\b)\d", command):
        draft.notes.append("The report uses several nodes, and a repro runs on one.")


def _guess_launcher(draft: Draft, code: str) -> None:
    if _SPAWNS.search(code):
        draft.guess("launcher", "python", "the script starts its own processes")
        count = re.search(r"(?i)\b(?:nprocs|world_size) ?= ?([1-9]\d?)\b", code)
        if _USES_CUDA.search(code):
            draft.guess("gpus", int(count[1]) if count else 2, "one for each process that the script starts")
    elif _NEEDS_RANKS.search(code) and not _OWN_RENDEZVOUS.search(code):
        draft.guess("launcher", "torchrun", "the script joins a process group")
        draft.guess("nproc", 2, "the report has no torchrun line")
    elif code:
        draft.found("launcher", "python", "the script is one process")


def _arguments(command: str) -> list[str]:
    tail = re.split(r"[`|;&<>#]", command.partition(".py ")[2], maxsplit=1)[0]
    try:
        return shlex.split(tail)
    except ValueError:
        return []


def _add_device(draft: Draft, code: str, text: str) -> None:
    if _CUDA_IF_THERE.search(code):
        draft.guess("device", "auto", "the script uses CUDA if it is there; the bug may need it")
    elif _USES_CUDA.search(code.replace("torch.cuda.is_available", "").replace("torch.cuda.manual_seed", "")):
        draft.found("device", "cuda", "the script uses CUDA")
    elif re.search(r"CUDA (?:error|assert)|device-side assert|USE_CUDA=1 (?:pytest|python)|device=.cuda", text):
        draft.guess("device", "cuda", "the report's commands or errors involve CUDA")
    elif other := re.search(r"[\"'](mps|xpu)\b", code):
        draft.notes.append(f"The script needs the device {other[1]}, which this tool does not check for.")
    elif code:
        draft.guess("device", "cpu", "the script never mentions CUDA")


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
