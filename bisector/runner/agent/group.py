"""How the supervisors of one stage's nodes keep in step: each leaves empty files in a folder that all of them see."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import Any

_TIME_TO_START = 45.0
_TIME_FOR_STACKS = 10.0
_TIME_TO_FAIL_TOO = 3.0  # the first node to end may only have lost a peer that is still dying
_POLL = 0.1


class Group:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._folder: str = spec["folder"]
        self._node: int = spec["node"]
        self._nnodes: int = spec["nnodes"]
        self._gpus: int = spec["gpus"]
        self._next_look = 0.0
        self._stop_at: float | None = None

    def own_gpus(self) -> dict[str, str]:
        """Agents that share a sandbox must not share GPUs, for each rank picks one by its local rank."""
        if not self._gpus:
            return {}
        name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
        visible = os.environ.get(name) or ",".join(map(str, range(self._gpus * self._nnodes)))
        return {name: ",".join(visible.split(",")[self._node * self._gpus :][: self._gpus])}

    def start_together(self) -> None:
        """So that all reach the time limit together."""
        self._mark("ready")
        if not self._wait_for_all("ready", _TIME_TO_START):
            sys.exit("another node did not start")

    def must_stop(self) -> bool:
        """After a node has failed, torchrun on the others would wait for it for minutes."""
        now = time.monotonic()
        if self._stop_at is None and now > self._next_look:
            self._next_look = now + _POLL
            if self._count("failed"):
                self._stop_at = now + _TIME_TO_FAIL_TOO
        return self._stop_at is not None and now > self._stop_at

    def end(self, *, failed: bool, timed_out: bool) -> None:
        """Ranks that hang stay alive until every node has its stacks: killing one would wake the others."""
        if failed:
            self._mark("failed")
        self._mark("ended")
        if timed_out:
            self._wait_for_all("ended", _TIME_FOR_STACKS)

    def _mark(self, what: str) -> None:
        with open(os.path.join(self._folder, f"{what}.{self._node}"), "w"):
            pass

    def _count(self, what: str) -> int:
        # NFS remembers that a name was missing, but checks again when the folder is opened.
        return sum(name.startswith(what + ".") for name in os.listdir(self._folder))

    def _wait_for_all(self, what: str, patience: float) -> bool:
        deadline = time.monotonic() + patience
        while self._count(what) < self._nnodes and time.monotonic() < deadline:
            time.sleep(_POLL / 5)
        return self._count(what) >= self._nnodes


def supervise_each(script: str, job_files: list[str]) -> None:
    """Several nodes in one sandbox. If one supervisor is lost, none may give a result."""
    children = [subprocess.Popen([sys.executable, "-E", "-S", script, file]) for file in job_files]
    try:
        while None in [child.poll() for child in children] and not any(child.returncode for child in children):
            time.sleep(_POLL / 5)
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.wait()
