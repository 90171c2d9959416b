"""The cause of the LOCAL_STATE_DICT bug, without FSDP or a GPU.

FSDP hangs scratch tensors on its flat parameter and frees their memory between steps.
A build that pickles a Parameter's attributes writes those tensors too, and cannot read them back.
"""

import io

import torch

scratch = torch.ones(16)
storage = scratch.untyped_storage() if hasattr(scratch, "untyped_storage") else scratch.storage()
storage.resize_(0)

weight = torch.nn.Parameter(torch.tensor([1.0, 2.0, 3.0]))
weight.scratch = scratch

checkpoint = io.BytesIO()
torch.save({"weight": weight}, checkpoint)
checkpoint.seek(0)
loaded = torch.load(checkpoint, weights_only=False)["weight"]

assert isinstance(loaded, torch.nn.Parameter), f"loaded a {type(loaded).__name__}"
assert loaded.tolist() == [1.0, 2.0, 3.0], f"loaded {loaded.tolist()}"
