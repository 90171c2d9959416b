"""A stand-in nvidia-smi, and stand-in wheels whose torch.cuda and NCCL pretend."""

import uuid

CUDA = """
import os
from types import SimpleNamespace
from torch.version import __version__
from torch.core import work

def _init():
    if {broken}:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

class ones:
    def __init__(self, *_, **__): pass
    def __add__(self, _): return self
    def sum(self): return self
    def item(self): return 4

cuda = SimpleNamespace(
    init=_init, set_device=str, device_count=lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
)
"""


DISTRIBUTED = """
import os

def init_process_group(backend, **_):
    if {needs!r} and {needs!r} not in os.environ:
        raise RuntimeError("NCCL error in: NCCLUtils.cpp:77, unhandled system error")

def all_reduce(tensor): tensor.item = lambda: 2 * int(os.environ["WORLD_SIZE"])
def destroy_process_group(): pass
"""


def install_gpus(world, *names, driver="535.1", capability="8.0"):
    ids = [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}" for index in range(len(names))]
    rows = "".join(f"{gpu}, {name}, {driver}, {capability}\n" for gpu, name in zip(ids, names, strict=True))
    program = world.root / "bin/nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    program.chmod(0o755)
    world.variables |= {"PATH": f"{program.parent}:{world.variables['PATH']}", "CUDA_VISIBLE_DEVICES": None}
    return ids


def cuda_nightly(world, number, work="pass", variant="cu126", broken=False, nccl_needs=None):
    files = {"__init__": CUDA.format(broken=broken), "distributed/__init__": DISTRIBUTED.format(needs=nccl_needs)}
    world.nightly(number, work, variant=variant, files={f"torch/{name}.py": text for name, text in files.items()})
