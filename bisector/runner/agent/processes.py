"""Find and end everything that a repro started, also what left its process group or lost its parent."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time

_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    parents = _parents()
    found = [os.getpid()]
    for pid in found:
        found.extend(child for child, parent in parents.items() if parent == pid)
    return found[1:]


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        pass


def kill_all(group: int) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        alive = descendants()
        for pid in [*alive, -group]:
            send(pid, signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.01)


def _parents() -> dict[int, int]:
    if not os.path.isdir("/proc/self"):
        listing = subprocess.run(["/bin/ps", "-axo", "pid=,ppid="], stdout=subprocess.PIPE, check=False).stdout
        return {int(line.split()[0]): int(line.split()[1]) for line in listing.splitlines()}
    parents = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
                parents[int(entry)] = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return parents
