"""The packages that a report's script needs, at the versions that the report gives."""

import re
import sys
from collections.abc import Sequence

from packaging.version import Version

from bisector.draft.model import Draft
from bisector.draft.script import names_in, some
from bisector.projects.torch.companions import PINNING_TORCH

# Only well-known packages are installed: an import in a stranger's code could name any package at all.
_PACKAGES = {
    **{name: name for name in ("numpy", "scipy", "pandas", "einops", "transformers", "safetensors", "onnx", "timm")},
    **{name: name for name in ("onnxscript", "onnxruntime", "pytest", "expecttest", "tqdm", "psutil", "matplotlib")},
    **{name: name for name in ("accelerate", "diffusers", "peft", "tensordict", "torchmetrics", "optree", "dill")},
    **{name: name for name in ("packaging", "tensorboard", "mpmath", "tabulate", *PINNING_TORCH)},
    **{"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml", "torch_geometric": "torch-geometric"},
}
_COME_WITH_TORCH = frozenset({"torch", "functorch", "torchgen", "triton", "sympy", "typing_extensions", "networkx"})
# What parts of torch import and do not declare.
_IMPLIED = {
    r"torch\.onnx\.\w*export\(": ("onnx", "onnxscript"),
    r"torch\.testing\._internal": ("expecttest",),
    r"torch\.utils\.tensorboard": ("tensorboard",),
}
_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,2})(?![\w+]|\.\w)"


def add_requirements(draft: Draft, prose: Sequence[str], text: str) -> None:
    foreign = names_in(draft.code).modules - _COME_WITH_TORCH - sys.stdlib_module_names
    packages = {_PACKAGES[module] for module in foreign if module in _PACKAGES}
    packages.update(*(names for pattern, names in _IMPLIED.items() if re.search(pattern, draft.code)))
    if packages:
        said = "\n".join(line for line in prose if not line.startswith(("[pip", "[conda")))
        requirements = [_pinned(package, said, text) for package in sorted(packages)]
        versions = ", at the report's versions" if requirements != sorted(packages) else ""
        draft.guess("requirements", requirements, f"from the script's imports{versions}")
    if unknown := foreign.difference(_PACKAGES):
        draft.missing.append(f"the packages or files behind these imports: {some(unknown)}. Add those that you trust")


def _pinned(package: str, said: str, text: str) -> str:
    if package in PINNING_TORCH or package == "numpy":  # each build of torch gets the one that suits it
        return package
    name = rf"(?i)(?<![\w-]){package.replace('-', '[-_]')}"
    listed = re.findall(rf"{name}(?:==| {{2,80}}){_VERSION}", text)
    versions = listed or re.findall(rf"{name}[`*]*(?: version)?(?: is|:)?[ =-]?[`*v]*{_VERSION}", said)
    return f"{package}=={max(versions, key=Version)}" if versions else package
