"""Check an environment and compile its Python files, before any time limit counts.

Arguments: a JSON request, and a folder for the bytecode. The environment itself is not written to.
"""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import json
import marshal
import os
import subprocess
import sys
import time
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

_CHECKED_HASH = (3).to_bytes(4, "little")  # Python compares such bytecode with the source at every import
_TIME_FOR_A_COLLECTIVE = 180.0


def save_bytecode(source: bytes, code: CodeType, out: str) -> None:
    header = importlib.util.MAGIC_NUMBER + _CHECKED_HASH + importlib.util.source_hash(source)
    with open(os.path.join(out, hashlib.sha256(source).hexdigest() + ".pyc"), "wb") as file:
        file.write(header + marshal.dumps(code))


def compile_files(paths: list[str], out: str) -> None:
    for path in paths:
        loader = SourceFileLoader("module", path)
        source = loader.get_data(path)
        if os.path.exists(os.path.join(out, hashlib.sha256(source).hexdigest() + ".pyc")):
            continue
        try:
            code = loader.get_code("module")  # takes what a run has compiled already, if that is current
        except (SyntaxError, ValueError, EOFError):
            continue
        if code is not None:
            save_bytecode(source, code, out)


def keep_what_imports_compile(out: str) -> None:
    original = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, data: bytes, path: str, *rest: Any, **options: Any) -> CodeType:
        code: CodeType = original(loader, data, path, *rest, **options)
        if "site-packages" in path:
            save_bytecode(data, code, out)
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]


def check_gpus(torch: Any, count: int) -> None:
    torch.cuda.init()
    if torch.cuda.device_count() < count:
        raise RuntimeError(f"invalid device ordinal: {count} GPUs are needed, {torch.cuda.device_count()} are visible")
    for index in range(count):
        if (torch.ones(2, device=f"cuda:{index}") + 1).sum().item() != 4:
            raise RuntimeError(f"a tiny kernel gave a wrong sum on GPU {index}")


def check_collective(count: int, folder: str) -> None:
    """A process for each GPU, as a repro has: NCCL can fail between processes where it works within one."""
    argv = [sys.executable, os.path.join(os.path.dirname(__file__), "collective.py"), f"file://{folder}/rendezvous"]
    common = dict(os.environ, WORLD_SIZE=str(count), REPRO_BACKEND="nccl")
    ranks = [subprocess.Popen(argv, env=dict(common, RANK=str(at), LOCAL_RANK=str(at))) for at in range(count)]
    deadline = time.monotonic() + _TIME_FOR_A_COLLECTIVE
    while None in [rank.poll() for rank in ranks] and not any(rank.returncode for rank in ranks):
        if time.monotonic() > deadline:
            raise RuntimeError(f"an all-reduce over {count} GPUs hangs; NCCL_P2P_DISABLE=1 under `env` often helps")
        time.sleep(0.05)
    if any(rank.returncode for rank in ranks):
        sys.exit(1)  # the rank has said why, and the supervisor ends the others


def main(request_file: str, out: str) -> None:
    with open(request_file) as file:
        request = json.load(file)
    sys.dont_write_bytecode = True
    if request["check"]:
        keep_what_imports_compile(out)
        importlib.import_module(request["check"])
    compile_files(request["compile"], out)
    if request["gpus"]:
        check_gpus(importlib.import_module("torch"), request["gpus"])
    if request["gpus"] > 1:
        check_collective(request["gpus"], out)


if __name__ == "__main__":
    main(*sys.argv[1:])
