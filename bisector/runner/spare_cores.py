"""How many runs of a CPU repro this machine has room for, beside all else that it is doing."""

import os

from bisector.repro import Repro

_MOST_AT_ONCE = 3  # a confirmation then takes two rounds
_MEMORY_PER_RANK = 2 * 2**30
_SHORTEST_RUN, _SAMPLE = 2.0, 0.15  # seconds
_SMALLEST_WHEEL = 50 * 2**20  # importing a package of this size takes that long by itself


def is_worth_sharing(seconds: float, wheel_size: int) -> bool:
    return seconds >= _SHORTEST_RUN or wheel_size >= _SMALLEST_WHEEL


def room_for(repro: Repro) -> int:
    import psutil

    ranks = max(stage.nproc for stage in repro.stages) * repro.nnodes
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores < 2 * ranks:
        return 1
    # Between two runs, and not the load average, which remembers our own installs for minutes.
    busy = sum(psutil.cpu_percent(_SAMPLE, percpu=True)) / 100
    return runs_at_once(ranks, cores, busy, psutil.virtual_memory().total)


def runs_at_once(ranks: int, cores: int, busy: float, memory: int) -> int:
    """Half of the memory is left to others."""
    return max(min(round(cores - busy) // ranks, memory // 2 // (ranks * _MEMORY_PER_RANK), _MOST_AT_ONCE), 1)
