"""FSDP training that is saved and resumed in a new model must go on exactly as if it had never stopped.

torchrun --nproc_per_node=2 fsdp_state.py full|sharded|local|optimizer|mixed_precision
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP

CASE = sys.argv[1]
FORMAT = {
    "full": fsdp.StateDictType.FULL_STATE_DICT,
    "sharded": fsdp.StateDictType.SHARDED_STATE_DICT,
    "local": fsdp.StateDictType.LOCAL_STATE_DICT,
    "optimizer": fsdp.StateDictType.FULL_STATE_DICT,
    "mixed_precision": fsdp.StateDictType.FULL_STATE_DICT,
}[CASE]
DEVICE = torch.device(os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu"))
COMPUTE = torch.float32
if CASE == "mixed_precision":
    COMPUTE = torch.bfloat16 if DEVICE.type == "cpu" else torch.float16


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3)).to(DEVICE)  # odd sizes make shards uneven


def sharded_network(seed):
    model = network(seed)
    precision = fsdp.MixedPrecision(param_dtype=COMPUTE) if CASE == "mixed_precision" else None
    # A local state dict names flat parameters, so it loads only into a model that exposes them.
    options = {"device_id": DEVICE, "mixed_precision": precision, "use_orig_params": CASE != "local"}
    model[0] = FSDP(model[0], **options)
    return FSDP(model, **options)


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9 if CASE == "optimizer" else 0)


def batch(rank):
    return torch.linspace(-1, 1 + rank, 24, device=DEVICE).reshape(4, 6)


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    outputs = model(inputs)
    (outputs.float() - 1).square().mean().backward()
    optimizer.step()
    return outputs.detach()


def weights(model):
    with FSDP.summon_full_params(model):
        return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def through_a_file(state):
    path = f"rank{dist.get_rank()}.pt"
    torch.save(state, path)
    return torch.load(path, weights_only=False)


def check_against_one_process(model):
    plain = network(seed=0)
    step(plain, optimizer_for(plain), torch.cat([batch(rank) for rank in range(dist.get_world_size())]))
    tolerance = 1e-4 if torch.float32 == COMPUTE else 5e-3
    expected = nn.utils.parameters_to_vector(plain.parameters()).detach()
    torch.testing.assert_close(weights(model), expected, atol=tolerance, rtol=0)  # the dtype too: weights stay float32


def resume(model, optimizer):
    resumed = sharded_network(seed=1)
    with FSDP.state_dict_type(model, FORMAT), FSDP.state_dict_type(resumed, FORMAT):
        resumed.load_state_dict(through_a_file(model.state_dict()))
    resumed_optimizer = optimizer_for(resumed)
    if CASE == "optimizer":
        state = through_a_file(FSDP.full_optim_state_dict(model, optimizer, rank0_only=False))
        resumed_optimizer.load_state_dict(FSDP.optim_state_dict_to_load(resumed, resumed_optimizer, state))
    return resumed, resumed_optimizer


if DEVICE.type == "cuda":
    DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(DEVICE)
else:
    try:
        torch.cpu.Stream(priority=0)  # FSDP needs this of a device
    except (AttributeError, TypeError):
        print("This build has no FSDP on CPU. Use torch 2.2 or later, or GPUs.", file=sys.stderr)
        sys.exit(125)
dist.init_process_group(os.environ.get("REPRO_BACKEND", "gloo" if DEVICE.type == "cpu" else "nccl"))
inputs = batch(dist.get_rank())

model = sharded_network(seed=0)
optimizer = optimizer_for(model)
outputs = step(model, optimizer, inputs)
assert outputs.dtype == COMPUTE, f"the forward pass ran in {outputs.dtype}, not {COMPUTE}"
check_against_one_process(model)

resumed, resumed_optimizer = resume(model, optimizer)
assert torch.equal(weights(resumed), weights(model)), "the loaded weights differ from the saved ones"
step(model, optimizer, inputs)
step(resumed, resumed_optimizer, inputs)
assert torch.equal(weights(resumed), weights(model)), "the resumed training took another step"
dist.barrier()
dist.destroy_process_group()
