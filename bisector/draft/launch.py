"""How a report's script is started, and on which device."""

import re
import shlex

from bisector.draft.model import Draft
from bisector.repro.devices import NAMES_CUDA, names_cuda
from bisector.repro.values import MAX_COUNT

_TORCHRUN = re.compile(r"\btorchrun +(?=-|\S+\.py)|-m +torch\.distributed\.(?:run|launch)\b")
_PYTHON = re.compile(r"\bpython[\d.]* +(?!\S*collect_env|setup\.py)[\w./-]+\.py\b")
_RANKS = re.compile(r"--nproc(?:[-_]per[-_]node)?[= ] *[\"']?(\d{1,4})\b")
_SWITCH = re.compile(r"(?<![\w-])((?:(?:PY)?TORCH|NCCL|OMP|CUBLAS)[A-Z_]{1,50}|CUDA_LAUNCH_BLOCKING)=([\w:,.+]{1,60}) ")
_SPAWNS = re.compile(r"\bspawn\(|start_processes\(|\bProcess\(|run_tests\(")
_NEEDS_RANKS = re.compile(r"init_process_group\(|init_device_mesh\(|[\"'](?:LOCAL_RANK|RANK|WORLD_SIZE)[\"']")
_OWN_RENDEZVOUS = re.compile(r"world_size ?= ?1\b|FakeStore|[\"']WORLD_SIZE[\"']\] = ")
_USES_CUDA = re.compile(r"\.cuda\(|torch\.cuda\.|[\"'](?:cuda|nccl)\b|:nccl\b|Backend\.NCCL|\bimport triton\b")
_CUDA_IF_THERE = re.compile(r"(?:\b(?:if|and|not)|=) torch\.cuda\.is_available\(\)")


def add_launch(draft: Draft, text: str) -> None:
    lines = [line[:1000] for line in text.replace("\\\n", " ").split("\n")]
    code = re.sub(r"(?m)(^|\s)#.*", "", draft.code)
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
        draft.notes.append("The report uses several nodes, and the draft runs on one.")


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
    elif names_cuda(code):
        draft.found("device", "cuda", "the script uses CUDA")
        draft.notes.append(NAMES_CUDA)
    elif _USES_CUDA.search(code.replace("torch.cuda.is_available", "").replace("torch.cuda.manual_seed", "")):
        draft.guess("device", "cuda", "the script mentions CUDA")
    elif re.search(r"CUDA (?:error|assert)|device-side assert|USE_CUDA=1 (?:pytest|python)", text):
        draft.guess("device", "cuda", "the report's commands or errors involve CUDA")
    elif other := re.search(r"[\"'](mps|xpu)\b", code):
        draft.notes.append(f"The script needs the device {other[1]}, which this tool does not check for.")
    elif code:
        draft.guess("device", "cpu", "the script never mentions CUDA")
