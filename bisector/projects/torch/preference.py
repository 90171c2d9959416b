"""Which variant a user means who names none: the one that they have, or the one that `pip install torch` gives."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bisector.index.names import numbers

_CUDA_OF_A_WHEEL = re.compile(r"(?:cuda-toolkit|nvidia-cuda-runtime)[^=;]*==\s*(\d+)\.(\d)")
_BUILT_WITH = re.compile(r"^(cuda|hip)\b[^=\n]*= ['\"](\d+)\.(\d+)", re.MULTILINE)


def installed_variant() -> str | None:
    """Of the torch in the active environment, or in this folder's. It is read, and never imported."""
    for root in filter(None, (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), ".venv")):
        for file in Path(root).glob("lib/python*/site-packages/torch/version.py"):
            if built := _BUILT_WITH.search(file.read_text(errors="replace")):
                return f"cu{built[2]}{built[3]}" if built[1] == "cuda" else f"rocm{built[2]}.{built[3]}"
    return None


def variant_requiring(requirements: Iterable[str]) -> str | None:
    """A wheel of the package index has no variant in its name, but pins CUDA's libraries."""
    found = next(filter(None, map(_CUDA_OF_A_WHEEL.match, requirements)), None)
    return f"cu{found[1]}{found[2]}" if found else None


def best_first(offered: Iterable[str], wanted: Sequence[str | None], default: str | None) -> list[str]:
    """The wanted ones; then the default and older ones. Newer CUDA is experimental, so the least new comes first."""

    def place(variant: str) -> tuple[object, ...]:
        is_experimental = bool(default) and variant.startswith("cu") and numbers(variant) > numbers(default or "")
        age = numbers(variant) if is_experimental else tuple(-number for number in numbers(variant))
        return [*wanted, variant].index(variant), not age, is_experimental, age

    return sorted(offered, key=place)
