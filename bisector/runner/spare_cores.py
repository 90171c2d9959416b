"""How many runs of a CPU repro this machine has room for, beside all else that it is doing."""

import os

from bisector.repro import Repro

_MOST_AT_ONCE = 3  # a confirmation then takes two rounds
_MEMORY_PER_RANK = 2 * 2**30
_SHORTEST_RUN = 2.0  # seconds
_SMALLEST_WHEEL = 50 * 2**20  # importing a package of this size takes that long by itself


def is_worth_sharing(seconds: float, wheel_size: int) -> bool:
    return seconds >= _SHORTEST_RUN or wheel_size >= _SMALLEST_WHEEL


def room_for(repro: Repro) -> int:
    ranks = max(stage.nproc for stage in repro.stages) * repro.nnodes
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return runs_at_once(ranks, cores, os.getloadavg()[0], memory)


def runs_at_once(ranks: int, cores: int, load: float, memory: int) -> int:
    """The load includes our own last run. Half of the memory is left to others."""
    idle = round(cores - max(load - ranks, 0))
    return max(min(idle // ranks, memory // 2 // (ranks * _MEMORY_PER_RANK), _MOST_AT_ONCE), 1)
