"""Make one script of a report's pieces of code, and say what it lacks."""

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.draft import edits
from bisector.draft.model import Draft
from bisector.draft.snippets import Snippet, parse
from bisector.repro.stages import never_run

_USUAL_IMPORTS = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "optim": "from torch import optim",
    "F": "import torch.nn.functional as F",
    "dist": "import torch.distributed as dist",
    "mp": "import torch.multiprocessing as mp",
    "np": "import numpy as np",
    **{name: f"import {name}" for name in ("os", "sys", "io", "time", "math", "copy", "pickle", "tempfile")},
    **{name: f"import {name}" for name in ("gc", "random", "itertools", "functools", "warnings", "numpy", "unittest")},
    **{
        name: f"from {module} import {name}"
        for module, names in {
            "torch": "Tensor",
            "torch.export": "export Dim",
            "torch.func": "vmap jacrev jacfwd",
            "torch.nn": "Module Parameter",
            "torch.utils.data": "DataLoader Dataset IterableDataset Subset TensorDataset ConcatDataset default_collate",
            "typing": "Any Callable Dict List NamedTuple Optional Tuple Union",
            "dataclasses": "dataclass",
            "functools": "partial",
            "collections": "OrderedDict namedtuple",
        }.items()
        for name in names.split()
    },
}
_ASIDE = re.compile(r"(?i)work[- ]?around|\bworks\b|\bfine\b|succe|\bfix|instead|expected|output|generated")
_NO_BUG = re.compile(r"(?i)(?:\bnot|n't|no longer) (?:repro(?:s|duces?)?|happens?|occurs?)\b[^.;]*$")
_FUTURE = r"(?m)^from __future__ import [\w, ]+\n"
_MAX_SNIPPETS = 50
SAVES = re.compile(r"\b(?:save(?:_file|_state_dict|_pretrained)?|pickle\.dump)\(")
LOADS = re.compile(r"\bload(?:_file)?\(|\b(?:dcp|checkpoint)\.load")


@dataclass(frozen=True)
class Names:
    bound: frozenset[str] = frozenset()
    used: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()

    @property
    def undefined(self) -> frozenset[str]:
        return frozenset() if "*" in self.bound else self.used - self.bound - {*dir(builtins), "__file__"}

    @property
    def lacking(self) -> frozenset[str]:
        return self.undefined.difference(_USUAL_IMPORTS)


def names_in(code: str) -> Names:
    tree = parse(code)
    if isinstance(tree, SyntaxError):
        return Names(modules=frozenset(re.findall(r"(?m)^(?:import|from) (\w+)", code)))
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
    return Names(frozenset(bound), frozenset(used), frozenset(modules))


def add_script(draft: Draft, snippets: Sequence[Snippet]) -> None:
    pieces = [(snippet, names_in(snippet.code)) for snippet in snippets[:_MAX_SNIPPETS]]
    about_torch = [index for index, piece in enumerate(pieces) if _is_about_torch(*piece)]
    candidates = about_torch or [index for index, (_, names) in enumerate(pieces) if names.modules]
    if not candidates:
        draft.missing.append("the code: the report holds no Python. Write the script, or use `command`")
        return
    chosen = _with_companions(pieces, max(candidates, key=lambda index: _merit(*pieces[index])))
    draft.script, imports = with_usual_imports("\n\n".join(pieces[index][0].code for index in chosen))
    uncalled = never_run(draft.script) == "functions"
    if uncalled:
        draft.script = edits.calling(draft.script)
    draft.typed = any(pieces[index][0].typed for index in chosen)
    doubts = [
        *([f"joined from {len(chosen)} pieces of code"] if len(chosen) > 1 else []),
        *(["the report holds other code too"] if set(candidates) - set(chosen) else []),
        *([f"added: {'; '.join(imports)}"] if imports else []),
        *(["it did not call its functions"] if uncalled else []),
    ]
    (draft.guess if doubts else draft.found)("script", "repro.py", "; ".join(doubts) or "the report's code")


def with_usual_imports(code: str) -> tuple[str, list[str]]:
    """The script, and the imports that were added to it."""
    undefined = names_in(code).undefined
    imports = [line for name, line in _USUAL_IMPORTS.items() if name in undefined]
    future = "".join(re.findall(_FUTURE, code)) if imports else ""  # it has to stay first
    body = re.sub(_FUTURE, "", code) if future else code
    return (future + "\n".join([*imports, body])).strip("\n") + "\n", imports


def _is_about_torch(snippet: Snippet, names: Names) -> bool:
    return any("torch" in text for text in [snippet.code, *(_USUAL_IMPORTS.get(name, "") for name in names.undefined)])


def _merit(snippet: Snippet, names: Names) -> tuple[bool, ...]:
    """Of equals, `max` keeps the first."""
    return (
        "torch" in names.modules,
        not _is_aside(snippet),
        not names.lacking,
        bool(re.search(r"(?i)repro|minimal", snippet.lead_in)),
        snippet.fenced,
    )


def _is_aside(snippet: Snippet) -> bool:
    """Code that is said to work, or that torch printed."""
    if _NO_BUG.search(snippet.lead_in):
        return True
    fails = re.search(r"(?i)\bfail|\bbut\b|repro|\bnot\b|n't|error|wrong|incorrect|unexpected", snippet.lead_in)
    return bool(_ASIDE.search(snippet.lead_in)) and (not fails or "around" in snippet.lead_in.lower())


def _with_companions(pieces: Sequence[tuple[Snippet, Names]], main: int) -> list[int]:
    """Add the pieces that define what the main one lacks, and later ones that carry on from it."""
    chosen = _with_definitions(pieces, {main})
    for index, (snippet, names) in enumerate(pieces[main + 1 :], main + 1):
        bound = {name for earlier in chosen for name in pieces[earlier][1].bound}
        only_imports = not any(pieces[earlier][1].used for earlier in chosen)
        saved = any(SAVES.search(pieces[earlier][0].code) for earlier in chosen)
        reads_back = saved and LOADS.search(snippet.code) and not SAVES.search(snippet.code)
        carries_on = (names.undefined if only_imports else names.lacking) & bound or reads_back
        if carries_on and not _is_aside(snippet):
            joined = _with_definitions(pieces, chosen | {index})
            chosen = joined if _lacking(pieces, joined) <= _lacking(pieces, chosen) else chosen
    return sorted(chosen)


def _with_definitions(pieces: Sequence[tuple[Snippet, Names]], chosen: set[int]) -> set[int]:
    for index in reversed(range(max(chosen))):
        if pieces[index][1].bound & _lacking(pieces, chosen):
            chosen = chosen | {index}
    return chosen


def _lacking(pieces: Sequence[tuple[Snippet, Names]], chosen: set[int]) -> set[str]:
    names = [pieces[index][1] for index in chosen]
    return {name for each in names for name in each.lacking}.difference(*(each.bound for each in names))


def check_script(draft: Draft) -> None:
    script = draft.code
    if isinstance(error := parse(script), SyntaxError):
        draft.missing.append(f"valid Python: the script does not parse ({error.msg}). Correct it")
    if never_run(script) == "functions":
        draft.missing.append("a call: the script only defines functions. Call one at its end")
    names = names_in(script)
    if names.undefined:
        draft.missing.append(f"the rest of the code: it is a fragment that never defines {some(names.undefined)}")
    if re.search(r"from_pretrained\(|download=True|pretrained=True|hub\.load|load_dataset\(", script):
        draft.notes.append("The script seems to download something, and runs have no network unless you allow it.")


def some(names: frozenset[str]) -> str:
    return ", ".join(name[:40] for name in sorted(names)[:8]) + (", ..." if len(names) > 8 else "")
