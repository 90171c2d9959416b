"""The replay's made-up pull requests, and the two edits that put the LOCAL_STATE_DICT bug back into torch."""

import random
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

PARAMETER = "torch/nn/parameter.py"
STATE_DICT_HOOKS = "torch/distributed/fsdp/_state_dict_utils.py"

PICKLES_ATTRIBUTES = "state = torch._utils._get_obj_state(self)"
_IGNORES_ATTRIBUTES = "state = None"
# The comment above the line explains the fix, so it goes too.
_STORES_VIEW = re.compile(
    r"^(?: *#.*\n)*( *)flat_param = flat_param\[:valid_data_size\]\.view\(valid_data_size\)$", re.MULTILINE
)
_STORES_PARAMETER = r"\1flat_param = flat_param[:valid_data_size] if flat_param._shard_numel_padded else flat_param"


def unfit_file(python: Mapping[str, str]) -> str | None:
    """The first file in which an edit does not find its one line."""
    if python.get(PARAMETER, "").count(PICKLES_ATTRIBUTES) != 1:
        return PARAMETER
    if len(_STORES_VIEW.findall(python.get(STATE_DICT_HOOKS, ""))) != 1:
        return STATE_DICT_HOOKS
    return None


def before_the_bug(python: Mapping[str, str]) -> dict[str, str]:
    """The sources with neither the culprit nor the later fix."""
    return {
        **python,
        PARAMETER: python[PARAMETER].replace(PICKLES_ATTRIBUTES, _IGNORES_ATTRIBUTES),
        STATE_DICT_HOOKS: _STORES_VIEW.sub(_STORES_PARAMETER, python[STATE_DICT_HOOKS]),
    }


def pickle_attributes(parameter_source: str | None) -> str:
    """The culprit's edit."""
    return (parameter_source or "").replace(_IGNORES_ATTRIBUTES, PICKLES_ATTRIBUTES, 1)


Rewrite = Callable[[str | None], str | None]  # a file's text before and after; None where there is no such file


@dataclass(frozen=True, eq=False)
class ReplayChange:
    title: str
    edits: Mapping[str, Rewrite]


def _append(code: str) -> Rewrite:
    return lambda text: f"{text}\n\n{code}\n" if text else f"{code}\n"


def _comment(function: str, words: str) -> Rewrite:
    """Put a comment above a function, which moves the lines of every traceback through it."""

    def edit(text: str | None) -> str | None:
        commented, count = re.subn(rf"^(?=def {function}\()", f"# {words}\n", text or "", count=1, flags=re.MULTILINE)
        return commented if count else _append(f"# {words}")(text)

    return edit


_SIZES = 'def _megabytes(nbytes):\n    return f"{nbytes / 2**20:.1f} MB"'

CULPRIT = ReplayChange("Share more code between Tensor and its subclasses", {PARAMETER: pickle_attributes})
BREAKS_IMPORT = ReplayChange(
    "Load backend options at start-up", {"torch/__init__.py": _append("import torch._backend_options")}
)
ADDS_MODULE = ReplayChange("Add a helper that formats sizes", {"torch/utils/_sizes.py": _append(_SIZES)})
RENAMES_MODULE = ReplayChange(
    "Rename the size helper's module",
    {"torch/utils/_sizes.py": lambda _: None, "torch/utils/_format_size.py": _append(_SIZES)},
)
RELANDED_DECOY = ReplayChange(
    "Add a check for resizable storage to torch.load",
    {"torch/serialization.py": _append("def _is_resizable(storage):\n    return storage.resizable()")},
)
# They touch the files in the traceback, or sound as if they did, and so look guiltier than the culprit.
DECOYS = (
    ReplayChange(
        "Explain how _rebuild_tensor treats storage size",
        {"torch/_utils.py": _comment("_rebuild_tensor", "The storage must be large enough for size and stride.")},
    ),
    ReplayChange(
        "Clarify the order in which torch.load reads records",
        {"torch/serialization.py": _comment("_load", "Storages are read when the pickle first refers to them.")},
    ),
    ReplayChange(
        "[FSDP] Prepare LOCAL_STATE_DICT for uneven shards",
        {STATE_DICT_HOOKS: _append("def _is_padded(flat_param):\n    return flat_param._shard_numel_padded > 0")},
    ),
    ReplayChange(
        "Add a helper to detect freed storage",
        {"torch/_utils.py": _append("def _is_freed(tensor):\n    return tensor.untyped_storage().nbytes() == 0")},
    ),
    ReplayChange(
        "Name the pickle record of zip checkpoints",
        {"torch/serialization.py": _append('_PICKLE_RECORD_NAME = "data.pkl"')},
    ),
    ReplayChange(
        "Add a predicate for frozen parameters",
        {PARAMETER: _append("def _is_frozen(parameter):\n    return not parameter.requires_grad")},
    ),
    ReplayChange(
        "Tidy the resize path of StorageImpl",
        {"aten/src/ATen/native/Resize.cpp": _append("// Storage that does not own its memory cannot grow.")},
    ),
    ReplayChange(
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


def routine_change(dice: random.Random) -> ReplayChange:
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
    return ReplayChange(title, {path: edit})
