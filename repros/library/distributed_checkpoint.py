"""A distributed checkpoint must load with the saved values, whatever build or number of ranks wrote it.

torchrun --nproc_per_node=2 distributed_checkpoint.py save
torchrun --nproc_per_node=3 distributed_checkpoint.py load
"""

import sys

import torch
import torch.distributed as dist

try:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
except ImportError:
    print("This build has no public DTensor. Use torch 2.5 or later.", file=sys.stderr)
    sys.exit(125)

VALUES = {
    "rows": torch.arange(35.0).reshape(7, 5),
    "columns": torch.arange(44).reshape(4, 11).to(torch.bfloat16),
    "everywhere": torch.arange(6),
}
PLACEMENTS = {"rows": Shard(0), "columns": Shard(1), "everywhere": Replicate()}
PROGRESS = {"epoch": 3, "schedule": "cosine"}

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))


def spread(tensors):
    return {name: distribute_tensor(tensor, mesh, [PLACEMENTS[name]]) for name, tensor in tensors.items()}


if sys.argv[1] == "save":
    dcp.save({"model": spread(VALUES), "progress": PROGRESS}, checkpoint_id="checkpoint")
else:
    blank = {name: torch.zeros_like(tensor) for name, tensor in VALUES.items()}
    state = {"model": spread(blank), "progress": {"epoch": 0, "schedule": ""}}
    dcp.load(state, checkpoint_id="checkpoint")
    loaded = {name: shard.full_tensor() for name, shard in state["model"].items()}
    torch.testing.assert_close(loaded, VALUES, atol=0, rtol=0)
    assert state["progress"] == PROGRESS, f"the progress loaded as {state['progress']}"
dist.barrier()
dist.destroy_process_group()
