"""Hand out GPUs, locked against every other bisection on this machine, whatever its user or home."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bisector.builds.locks import try_lock
from bisector.machine import Accelerators, Gpu
from bisector.model.cancel import Cancel
from bisector.model.digest import digest

_LOCKS = Path("/tmp")  # not TMPDIR, which differs between users


@contextmanager
def take_gpus(
    accelerators: Accelerators, count: int, cancel: Cancel, note: Callable[[str], None]
) -> Iterator[Accelerators]:
    """All or none, so that two takers never hold half each."""
    waited = 0
    while True:
        with ExitStack() as held:
            taken: list[Gpu] = []
            for gpu in accelerators.gpus:
                if len(taken) < count and held.enter_context(try_lock(_LOCKS / f"bisect-gpu-{digest(gpu.id)}.lock")):
                    taken.append(gpu)
            if len(taken) == count:
                yield dataclasses.replace(accelerators, gpus=tuple(taken))
                return
        waited += 1
        if waited == 100:
            note(f"Waiting for {count} free GPUs: other probes or bisections hold them.")
        cancel.sleep(0.3)
