"""FSDP2 must give the gradients and weights of one process that sees every rank's batch, and load its own state.

torchrun --nproc_per_node=2 fsdp2_training.py
"""

import copy
import os
import sys

import torch
import torch.distributed as dist

try:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
except ImportError:
    print("This build has no torch.distributed.fsdp.fully_shard. Use torch 2.6 or later.", file=sys.stderr)
    sys.exit(125)

KIND = os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
if KIND == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group(os.environ.get("REPRO_BACKEND", "nccl" if KIND == "cuda" else "gloo"))
mesh = init_device_mesh(KIND, (dist.get_world_size(),))

torch.manual_seed(0)
batches = torch.randn(dist.get_world_size(), 4, 5).to(KIND)
plain = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.GELU(), torch.nn.Linear(7, 3)).to(KIND)
sharded = copy.deepcopy(plain)
fully_shard(sharded[0], mesh=mesh)
fully_shard(sharded, mesh=mesh)
torch.save(sharded.state_dict(), f"rank{dist.get_rank()}.pt")
initial = copy.deepcopy(plain.state_dict())


def whole(named_shards):
    return {name: shard.full_tensor() for name, shard in named_shards}


for model, inputs in ((plain, batches), (sharded, batches[dist.get_rank()])):
    model(inputs).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()

gradients = whole((name, parameter.grad) for name, parameter in sharded.named_parameters())
torch.testing.assert_close(gradients, {name: parameter.grad for name, parameter in plain.named_parameters()})
torch.testing.assert_close(whole(sharded.state_dict().items()), dict(plain.state_dict()))

sharded.load_state_dict(torch.load(f"rank{dist.get_rank()}.pt", weights_only=False))
torch.testing.assert_close(whole(sharded.state_dict().items()), dict(initial), atol=0, rtol=0)
dist.barrier()
dist.destroy_process_group()
