"""With keep_low_precision_grads, FSDP leaves the averaged gradients in the dtype of the computation.

torchrun --nproc_per_node=2 keep_low_precision_grads.py
"""

import os
import sys

import torch
import torch.distributed as dist

KIND = os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
if KIND == "cuda":
    device, low = torch.device("cuda", int(os.environ["LOCAL_RANK"])), torch.float16
    torch.cuda.set_device(device)
else:
    device, low = torch.device("cpu"), torch.bfloat16
    try:
        torch.cpu.Stream(priority=0)  # FSDP needs this of a device
    except (AttributeError, TypeError):
        print("This build has no FSDP on CPU. Finding the option's arrival takes two GPUs.", file=sys.stderr)
        sys.exit(125)


def gradient(keep):
    from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision

    policy = MixedPrecision(param_dtype=low, reduce_dtype=low, keep_low_precision_grads=keep)
    layer = torch.nn.Linear(8, 2 * dist.get_world_size(), bias=False)
    model = FullyShardedDataParallel(layer, device_id=device, mixed_precision=policy)
    model(torch.full((2, 8), dist.get_rank() + 1.0, device=device)).sum().backward()
    (shard,) = model.parameters()
    return shard.grad


dist.init_process_group(os.environ.get("REPRO_BACKEND", "nccl" if KIND == "cuda" else "gloo"))
mean = dist.get_world_size() + 1  # rank r contributes 2 * (r + 1) to every element
for keep, dtype in ((True, low), (False, torch.float32)):
    grad = gradient(keep)
    assert grad.dtype == dtype, f"with keep_low_precision_grads={keep} the gradient is {grad.dtype}, not {dtype}"
    assert (grad.float() - mean).abs().max() < 0.02 * mean, f"the gradient is {grad.tolist()}, not {mean}"
dist.barrier()
dist.destroy_process_group()
