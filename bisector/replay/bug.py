"""The two edits that put the LOCAL_STATE_DICT bug back into a torch that has the fix."""

import re
from collections.abc import Mapping

PARAMETER = "torch/nn/parameter.py"
STATE_DICT_HOOKS = "torch/distributed/fsdp/_state_dict_utils.py"

_PICKLES_ATTRIBUTES = "state = torch._utils._get_obj_state(self)"
_IGNORES_ATTRIBUTES = "state = None"
# The comment above the line explains the fix, so it goes too.
_STORES_VIEW = re.compile(
    r"^(?: *#.*\n)*( *)flat_param = flat_param\[:valid_data_size\]\.view\(valid_data_size\)$", re.MULTILINE
)
_STORES_PARAMETER = r"\1flat_param = flat_param[:valid_data_size] if flat_param._shard_numel_padded else flat_param"


def unfit_file(python: Mapping[str, str]) -> str | None:
    """The first file in which an edit does not find its one line."""
    if python.get(PARAMETER, "").count(_PICKLES_ATTRIBUTES) != 1:
        return PARAMETER
    if len(_STORES_VIEW.findall(python.get(STATE_DICT_HOOKS, ""))) != 1:
        return STATE_DICT_HOOKS
    return None


def before_the_bug(python: Mapping[str, str]) -> dict[str, str]:
    """The sources with neither the culprit nor the later fix."""
    return {
        **python,
        PARAMETER: python[PARAMETER].replace(_PICKLES_ATTRIBUTES, _IGNORES_ATTRIBUTES),
        STATE_DICT_HOOKS: _STORES_VIEW.sub(_STORES_PARAMETER, python[STATE_DICT_HOOKS]),
    }


def pickle_attributes(parameter_source: str | None) -> str:
    """The culprit's edit."""
    return (parameter_source or "").replace(_IGNORES_ATTRIBUTES, _PICKLES_ATTRIBUTES, 1)
