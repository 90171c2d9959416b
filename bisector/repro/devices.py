"""Whether a script chooses its device itself, and so cannot be moved to the CPU by `device`."""

import re

NAMES_CUDA = (
    'The script names "cuda" itself. To try it on the CPU, edit it, or use REPRO_DEVICE in it, and pass --device cpu.'
)

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_ASKS = re.compile(r"\.cuda\(|(?:(?<![=!])=|(?:to|device|device_mesh|process_group)\() ?f?[\"'](?:cuda|nccl)\b")
_ADAPTS = re.compile(r"REPRO_DEVICE|REPRO_BACKEND|cuda\.is_available\(|add_argument\(\W+device")


def names_cuda(script: str) -> bool:
    code = _COMMENT.sub("", script)
    return bool(_ASKS.search(code)) and not _ADAPTS.search(code)
