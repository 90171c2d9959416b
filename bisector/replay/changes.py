"""What the replay's made-up pull requests do. All but two are harmless."""

import random
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bisector.replay import bug

Edit = Callable[[str | None], str | None]  # a file's text before and after; None where there is no such file


@dataclass(frozen=True, eq=False)
class Change:
    title: str
    edits: Mapping[str, Edit]


def _append(code: str) -> Edit:
    return lambda text: f"{text}\n\n{code}\n" if text else f"{code}\n"


def _comment(function: str, words: str) -> Edit:
    """Put a comment above a function, which moves the lines of every traceback through it."""

    def edit(text: str | None) -> str | None:
        commented, count = re.subn(rf"^(?=def {function}\()", f"# {words}\n", text or "", count=1, flags=re.MULTILINE)
        return commented if count else _append(f"# {words}")(text)

    return edit


_SIZES = 'def _megabytes(nbytes):\n    return f"{nbytes / 2**20:.1f} MB"'

CULPRIT = Change("Share more code between Tensor and its subclasses", {bug.PARAMETER: bug.pickle_attributes})
BREAKS_IMPORT = Change(
    "Load backend options at start-up", {"torch/__init__.py": _append("import torch._backend_options")}
)
ADDS_MODULE = Change("Add a helper that formats sizes", {"torch/utils/_sizes.py": _append(_SIZES)})
RENAMES_MODULE = Change(
    "Rename the size helper's module",
    {"torch/utils/_sizes.py": lambda _: None, "torch/utils/_format_size.py": _append(_SIZES)},
)
RELANDED_DECOY = Change(
    "Add a check for resizable storage to torch.load",
    {"torch/serialization.py": _append("def _is_resizable(storage):\n    return storage.resizable()")},
)
# They touch the files in the traceback, or sound as if they did, and so look guiltier than the culprit.
DECOYS = (
    Change(
        "Explain how _rebuild_tensor treats storage size",
        {"torch/_utils.py": _comment("_rebuild_tensor", "The storage must be large enough for size and stride.")},
    ),
    Change(
        "Clarify the order in which torch.load reads records",
        {"torch/serialization.py": _comment("_load", "Storages are read when the pickle first refers to them.")},
    ),
    Change(
        "[FSDP] Prepare LOCAL_STATE_DICT for uneven shards",
        {bug.STATE_DICT_HOOKS: _append("def _is_padded(flat_param):\n    return flat_param._shard_numel_padded > 0")},
    ),
    Change(
        "Add a helper to detect freed storage",
        {"torch/_utils.py": _append("def _is_freed(tensor):\n    return tensor.untyped_storage().nbytes() == 0")},
    ),
    Change(
        "Name the pickle record of zip checkpoints",
        {"torch/serialization.py": _append('_PICKLE_RECORD_NAME = "data.pkl"')},
    ),
    Change(
        "Add a predicate for frozen parameters",
        {bug.PARAMETER: _append("def _is_frozen(parameter):\n    return not parameter.requires_grad")},
    ),
    Change(
        "Tidy the resize path of StorageImpl",
        {"aten/src/ATen/native/Resize.cpp": _append("// Storage that does not own its memory cannot grow.")},
    ),
    Change(
        "Expose the alignment of storage to Python",
        {
            "torch/csrc/Storage.cpp": _append("constexpr int kStorageAlignment = 64;"),
            "torch/storage.py": _append("_STORAGE_ALIGNMENT = 64"),
        },
    ),
)

_OPERATORS = ("cumsum", "topk", "softmax", "gather", "lerp", "addmm", "argsort", "histc", "roll", "where", "erfinv")
_DTYPES = ("bfloat16", "half", "int8", "complex64", "double", "int64")
_MODULES = (
    "torch/autograd/graph.py",
    "torch/distributed/utils.py",
    "torch/fx/node.py",
    "torch/nn/init.py",
    "torch/optim/lr_scheduler.py",
    "torch/profiler/profiler.py",
    "torch/utils/checkpoint.py",
    "torch/utils/data/sampler.py",
)
_LIMITS = ("cache size", "retry count", "warning limit", "nesting depth", "name length", "chunk size")


def routine_change(dice: random.Random) -> Change:
    """An everyday change that has nothing to do with the bug."""
    operator, dtype = dice.choice(_OPERATORS), dice.choice(_DTYPES)
    module, limit = dice.choice(_MODULES), dice.choice(_LIMITS)
    native = _append(f"// {operator} accepts {dtype}.")
    choices = (
        (f"Vectorize {operator} for {dtype} on CPU", f"aten/src/ATen/native/cpu/{operator.title()}Kernel.cpp", native),
        (f"Support {dtype} in the backward of {operator}", "torch/csrc/autograd/FunctionsManual.cpp", native),
        (f"Test {operator} with {dtype} inputs", "test/test_ops.py", _append(f"# Covers {operator} with {dtype}.")),
        (
            f"Set a default {limit} in {module.removesuffix('.py').replace('/', '.')}",
            module,
            _append(f"_DEFAULT_{limit.upper().replace(' ', '_')} = {dice.randrange(2, 500)}"),
        ),
    )
    ((title, path, edit),) = dice.choices(choices, weights=(2, 1, 1, 5))
    return Change(title, {path: edit})
