"""Choose the repro among a report's snippets, and make one script of it."""

import ast
import builtins
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.draft.model import Draft
from bisector.draft.snippets import Snippet, parse

_USUAL_IMPORTS = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "optim": "from torch import optim",
    "F": "import torch.nn.functional as F",
    "dist": "import torch.distributed as dist",
    "mp": "import torch.multiprocessing as mp",
    "DataLoader": "from torch.utils.data import DataLoader",
    "np": "import numpy as np",
    **{name: f"import {name}" for name in ("os", "sys", "io", "time", "math", "copy", "pickle", "tempfile")},
}
# Only well-known packages are installed: an import in a stranger's code could name any package at all.
_PACKAGES = {
    **{name: name for name in ("numpy", "scipy", "pandas", "einops", "transformers", "safetensors", "onnx")},
    **{name: name for name in ("onnxscript", "onnxruntime", "pytest", "expecttest", "tqdm", "psutil", "matplotlib")},
    **{"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml", "packaging": "packaging"},
}
_COME_WITH_TORCH = frozenset({"torch", "functorch", "torchgen", "triton", "sympy", "typing_extensions"})
_ASIDE = re.compile(r"(?i)work[- ]?around|\bworks\b|\bfine\b|succe|\bfix|instead|expected|output|generated")
_MAX_SNIPPETS = 50


@dataclass(frozen=True)
class _Names:
    bound: frozenset[str] = frozenset()
    used: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()

    @property
    def undefined(self) -> frozenset[str]:
        return frozenset() if "*" in self.bound else self.used - self.bound - {*dir(builtins), "__file__"}

    @property
    def lacking(self) -> frozenset[str]:
        return self.undefined.difference(_USUAL_IMPORTS)


def _names(code: str) -> _Names:
    tree = parse(code)
    if isinstance(tree, SyntaxError):
        return _Names(modules=frozenset(re.findall(r"(?m)^(?:import|from) (\w+)", code)))
    bound, used, modules = set[str](), set[str](), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.alias(name=name, asname=alias):
                bound.add(alias or name.partition(".")[0])
            case ast.Import(names=aliases):
                modules.update(alias.name.partition(".")[0] for alias in aliases)
            case ast.ImportFrom(module=str(module)):
                modules.add(module.partition(".")[0])
            case ast.Name(id=name) | ast.arg(arg=name):
                bound.add(name)
            case _ if isinstance(defined := getattr(node, "name", None), str):
                bound.add(defined)
    return _Names(frozenset(bound), frozenset(used), frozenset(modules))


def add_script(draft: Draft, snippets: Sequence[Snippet]) -> None:
    pieces = [(snippet, _names(snippet.code)) for snippet in snippets[:_MAX_SNIPPETS]]
    about_torch = [index for index, (snippet, _) in enumerate(pieces) if re.search(r"torch|\bnn\.", snippet.code)]
    candidates = about_torch or [index for index, (_, names) in enumerate(pieces) if names.modules]
    if not candidates:
        draft.missing.append("the code: the report holds no Python. Write the script, or use `command`")
        return
    chosen = _with_companions(pieces, max(candidates, key=lambda index: _merit(*pieces[index])))
    code = "\n\n".join(pieces[index][0].code for index in chosen)
    undefined = _names(code).undefined
    imports = [line for name, line in _USUAL_IMPORTS.items() if name in undefined]
    draft.script = "\n".join([*imports, code]).strip("\n") + "\n"
    doubts = [
        *([f"joined from {len(chosen)} pieces of code"] if len(chosen) > 1 else []),
        *(["the report holds other code too"] if set(candidates) - set(chosen) else []),
        *([f"added: {'; '.join(imports)}"] if imports else []),
    ]
    (draft.guess if doubts else draft.found)("script", "repro.py", "; ".join(doubts) or "the report's code")
    _check(draft, draft.script)


def _merit(snippet: Snippet, names: _Names) -> tuple[bool, ...]:
    """Of equals, `max` keeps the first."""
    return (
        "torch" in names.modules,
        not _ASIDE.search(snippet.lead_in) or bool(re.search(r"(?i)\bfail|\bbut\b|repro|\bnot\b", snippet.lead_in)),
        not names.lacking,
        bool(re.search(r"(?i)repro|minimal", snippet.lead_in)),
        snippet.fenced,
    )


def _with_companions(pieces: Sequence[tuple[Snippet, _Names]], main: int) -> list[int]:
    """Add earlier pieces that define what the main one lacks, and later ones that carry on from it."""
    chosen, bound, lacking = [main], set(pieces[main][1].bound), pieces[main][1].lacking
    for index in reversed(range(main)):
        names = pieces[index][1]
        if names.bound & lacking:
            chosen.insert(0, index)
            bound |= names.bound
            lacking = (lacking | names.lacking) - bound
    for index, (snippet, names) in enumerate(pieces[main + 1 :], main + 1):
        only_imports = not any(pieces[earlier][1].used for earlier in chosen)
        carries_on = (names.undefined if only_imports else names.lacking) and names.lacking <= bound
        if carries_on and _merit(snippet, names)[1]:
            chosen.append(index)
            bound |= names.bound
    return chosen


def _check(draft: Draft, script: str) -> None:
    if isinstance(error := parse(script), SyntaxError):
        draft.missing.append(f"valid Python: the script does not parse ({error.msg}). Mend it")
    names = _names(script)
    if names.undefined:
        draft.missing.append(f"the rest of the code: it is a fragment that never defines {_some(names.undefined)}")
    foreign = names.modules - _COME_WITH_TORCH - sys.stdlib_module_names
    if known := sorted(_PACKAGES[module] for module in foreign if module in _PACKAGES):
        draft.guess("requirements", known, "from the script's imports")
    if unknown := foreign.difference(_PACKAGES):
        draft.missing.append(f"the packages or files behind these imports: {_some(unknown)}. Add those that you trust")
    if re.search(r"from_pretrained\(|download=True|pretrained=True|hub\.load|load_dataset\(", script):
        draft.notes.append("The script seems to download something, and runs have no network unless you allow it.")


def _some(names: frozenset[str]) -> str:
    return ", ".join(name[:40] for name in sorted(names)[:8]) + (", ..." if len(names) > 8 else "")
