"""What torchrun says about how each rank ended. Its "Root Cause" is not believed."""

import re
from collections.abc import Sequence

from bisector.failure.lines import Line

_FIRST_NOTICED = re.compile(r"failed \(exitcode: (-?\d{1,4})\) local_rank: (\d{1,6})")
_RANK = re.compile(r"\s*rank\s*: \d+ \(local_rank: (\d{1,6})\)")
_EXIT = re.compile(r"\s*exitcode\s*: (-?\d{1,4}) \(pid: (\d+)\)")
_STOPPING = re.compile(r"(?:Sending|Unable to shutdown) process (\d+) ")
_SIGKILL, _SIGTERM = -9, -15


def read_exits(lines: Sequence[Line]) -> dict[int, int]:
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
