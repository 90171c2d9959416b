"""Each rank saves its FSDP LOCAL_STATE_DICT, and must get the same shard back from the file.

torchrun --nproc_per_node=2 local_state_dict.py
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed import fsdp

ON_GPU = os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu") == "cuda"
if ON_GPU:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
else:
    device = torch.device("cpu")
    try:
        torch.cpu.Stream(priority=0)  # what FSDP asks of a device, and the last thing that the CPU learned
    except (AttributeError, TypeError):
        print(
            "This build has no FSDP on CPU. Without two GPUs, bisect repros/parameter_state.yaml, "
            "which has the same cause, or the offline history that `bisect replay DIR` makes.",
            file=sys.stderr,
        )
        sys.exit(125)

dist.init_process_group(os.environ.get("REPRO_BACKEND", "nccl" if ON_GPU else "gloo"))
torch.manual_seed(0)

# The size divides evenly among the ranks: a padded shard is saved as a view, which hides the bug.
width = 8 * dist.get_world_size()
half = fsdp.MixedPrecision(param_dtype=torch.float16, reduce_dtype=torch.float32, buffer_dtype=torch.float32)
model = fsdp.FullyShardedDataParallel(
    torch.nn.Linear(width, width),
    device_id=device,
    sharding_strategy=fsdp.ShardingStrategy.SHARD_GRAD_OP,
    mixed_precision=half if ON_GPU else None,
    use_orig_params=True,
)
model(torch.ones(4, width, device=device)).sum().backward()


def shards(state_dict):
    return {
        key: [shard.tensor.tolist() for shard in value.local_shards()]
        for key, value in state_dict.items()
        if hasattr(value, "local_shards")
    }


path = f"rank{dist.get_rank()}.pt"
with fsdp.FullyShardedDataParallel.state_dict_type(model, fsdp.StateDictType.LOCAL_STATE_DICT):
    state = model.state_dict()
    saved = shards(state)
    torch.save(state, path)
dist.barrier()

loaded = shards(torch.load(path, map_location="cpu", weights_only=False))
assert any(saved.values()), "the local state dict holds no shard"
assert loaded == saved, "the loaded shard differs from the saved one"
dist.barrier()
dist.destroy_process_group()
