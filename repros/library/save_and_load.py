"""torch.save and torch.load must keep values, dtypes, strides, devices and shared storage.

python save_and_load.py zip|legacy|mmap|weights_only
"""

import fractions
import inspect
import os
import pickle
import sys
import zipfile

import torch

CASE = sys.argv[1]
DEVICE = os.environ.get("REPRO_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
LOAD_OPTIONS = inspect.signature(torch.load).parameters

if CASE in ("mmap", "weights_only") and CASE not in LOAD_OPTIONS:
    print(f"This build's torch.load has no option {CASE}.", file=sys.stderr)
    sys.exit(125)


def load(path):
    options = {name: name == CASE for name in ("mmap", "weights_only") if name in LOAD_OPTIONS}
    return torch.load(path, **options)


def layout(tensor):
    return type(tensor), tensor.dtype, tensor.device, tensor.stride(), tensor.storage_offset(), tensor.requires_grad


grid = torch.arange(24.0).reshape(4, 6).to(DEVICE)
tensors = {
    "grid": grid,
    "view": grid[1:, ::2].t(),
    "parameter": torch.nn.Parameter(grid / 7),
    "ids": torch.arange(512).to(DEVICE),
    "mask": grid > 10,
    "half": grid.half(),
    "bfloat16": grid.bfloat16(),
    "scalar": torch.tensor(0.1, dtype=torch.float64).to(DEVICE),
    "empty": torch.empty(0, 3).to(DEVICE),
}
notes = {"step": 7, "betas": (0.9, 0.99), "name": "run"}
torch.save({"tensors": tensors, "notes": notes}, "state.pt", _use_new_zipfile_serialization=CASE != "legacy")
assert zipfile.is_zipfile("state.pt") == (CASE != "legacy"), "the file is in the other format"

state = load("state.pt")
loaded = state["tensors"]
assert state["notes"] == notes, f"the notes loaded as {state['notes']}"
assert list(loaded) == list(tensors), f"the keys loaded as {list(loaded)}"
for name, tensor in tensors.items():
    assert layout(loaded[name]) == layout(tensor), f"{name} loaded as {layout(loaded[name])}, not {layout(tensor)}"
    assert loaded[name].tolist() == tensor.tolist(), f"{name} loaded with other values"

loaded["grid"].fill_(-1)
assert loaded["view"].max().item() == -1, "the view no longer shares its tensor's storage"
assert torch.equal(load("state.pt")["tensors"]["grid"], grid), "writing to a loaded tensor changed the file"

if CASE == "weights_only":
    torch.save(fractions.Fraction(1, 3), "object.pt")
    try:
        leaked = load("object.pt")
    except pickle.UnpicklingError:
        pass
    else:
        raise AssertionError(f"weights_only let {leaked!r} through")
