"""A state dict on the GPU must come back from torch.save with the same values.

In the bad builds, 0, 1, ..., 511 loads as 512, 0, ..., 510: the length is written in front of the data.
"""

import gc
import os
import sys

import torch

if os.environ.get("REPRO_DEVICE", "cuda") != "cuda" or not torch.cuda.is_available():
    print("This repro needs CUDA: tensors on the CPU are saved by other code.", file=sys.stderr)
    sys.exit(125)


def litter_heap():
    """Leave freed memory full of True. The faulty call reads one argument more than it was given."""
    gc.collect()
    triples = [(number, number, True) for number in range(100_000)]
    survivors = triples[::16]  # these keep the allocator from giving the pages back
    del triples
    return survivors, [(number, None) for number in range(4000)]  # the pairs use up Python's spare tuples


expected = {"position_ids": torch.arange(512), "weight": torch.linspace(-1, 1, 96).reshape(8, 12)}
state_dict = {key: value.cuda() for key, value in expected.items()}

gc.disable()
for _ in range(5):
    litter = litter_heap()
    torch.save(state_dict, "model.pt")
    loaded = torch.load("model.pt", map_location="cpu")
    for key, value in expected.items():
        start = loaded[key].flatten()[:4].tolist()
        assert torch.equal(loaded[key], value), f"the state dict changed on its way through the file: {key} is {start}"
