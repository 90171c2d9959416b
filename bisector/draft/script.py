"""Find the Python in a report (fenced, bare, at a prompt, or after `python -c`), and make one script of it."""

import ast
import builtins
import re
import shlex
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisector.draft.model import Draft
from bisector.draft.report import Block
from bisector.repro.stages import never_run

_PROMPT = re.compile(r"\s*+(?:>>>|In \[\d*\]:)(?: |$)")
_MORE_PROMPT = re.compile(r"\s*+\.\.\.:?(?: |$)")
_GOES_ON = re.compile(r"(?:else|elif|except|finally)\b.*:|[)\]}]")
_HEADING = re.compile(r"(?i)#{2,4} (?:versions?$|environment$|error|expected|actual|work ?around|additional)")
_TRACEBACK = re.compile(r'Traceback \(most recent|File "[^"]{1,300}", line \d|^-+> \d+ ')
_PRINTED = re.compile(r"(?:tensor|array|torch\.Size|\w+Error|device)\(|[A-Z][a-z]+ \(")
_UNFINISHED = re.compile("never closed|unterminated triple|unexpected EOF|expected an indented block")
_NOT_PYTHON = frozenset({"c", "cpp", "c++", "cuda", "diff", "patch", "yaml", "json", "cmake", "dockerfile", "toml"})
_WORDS = (ast.In, ast.NotIn, ast.Is, ast.IsNot, ast.And, ast.Or)
_EFFORT = 12  # how often a block's text may be parsed, in all: this keeps the reading linear


@dataclass(frozen=True)
class Snippet:
    code: str
    fenced: bool
    lead_in: str = ""  # the line of prose before it


def parse(code: str) -> ast.Module | SyntaxError:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(code)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError):
            return SyntaxError("too complex")


def find_snippets(blocks: Sequence[Block]) -> tuple[list[Snippet], list[str]]:
    """The snippets, and the lines of prose that remain."""
    snippets: list[Snippet] = []
    prose: list[str] = []
    lead_in = ""
    for block in blocks:
        lines = _without_tracebacks(block.lines)
        # Whole code may hold a prompt or a command itself, in a string.
        is_whole = block.fenced and _is_code(parse(_without_magics(lines)))
        given = [] if is_whole else [*_one_liners(lines), *_session(lines)]
        snippets += [Snippet(code, True, lead_in) for code in given]
        if not block.fenced:
            bare, rest = _bare(lines)
            snippets += bare
            prose += rest
            lead_in = next((line for line in reversed(rest) if line.strip()), "")
        elif not given and block.language not in _NOT_PYTHON and (code := _fenced(lines)):
            snippets.append(Snippet(code, True, lead_in))
    return snippets, prose


def _without_tracebacks(lines: Sequence[str]) -> list[str]:
    """A traceback quotes lines of code that are not the repro."""
    kept, inside = [], False
    for line in lines:
        quoted = line.lstrip().startswith("#")
        inside = (not quoted and bool(_TRACEBACK.search(line))) or (inside and line.startswith((" ", "\t")))
        kept.append("(traceback" if inside else line)
    return kept


def _one_liners(lines: Sequence[str]) -> Iterator[str]:
    for match in re.finditer(r"""\bpython[\d.]* -c ("(?:[^"\\]|\\.)*+"|'[^']*+')""", "\n".join(lines)):
        if "torch" in match[1] and "collect_env" not in match[1] and not re.search(r"__version__\W*$", match[1]):
            yield textwrap.dedent(shlex.split(match[1])[0]).strip()


def _session(lines: Sequence[str]) -> Iterator[str]:
    typed, at_prompt = [], False
    for line in lines:
        prompt = _PROMPT.match(line) or (at_prompt and _MORE_PROMPT.match(line))
        at_prompt = bool(prompt)
        if prompt and not re.fullmatch(r"(exit|quit)(\(\))?", line[prompt.end() :].strip()):
            typed.append(line[prompt.end() :])
    code = _without_magics(typed)
    if _is_code(parse(code)):
        yield code


def _without_magics(lines: Sequence[str]) -> str:
    text = textwrap.dedent("\n".join(lines)).strip("\n")
    return re.sub(r"(?m)^(?=[!%]%?[a-z])", "# ", text)


def _fenced(lines: Sequence[str]) -> str | None:
    code = _without_magics(lines)
    if _is_code(parse(code)):
        return code
    # Code with its output or a shell line around it. What lies between two runs stays, so nothing is lost unseen.
    lines = code.split("\n")
    runs = list(_runs(lines))
    if not any(re.match(r"\s*(import|from) ", line) for start, end in runs for line in lines[start:end]):
        return None
    return textwrap.dedent("\n".join(lines[runs[0][0] : runs[-1][1]]))


def _bare(lines: Sequence[str]) -> tuple[list[Snippet], list[str]]:
    snippets: list[Snippet] = []
    prose: list[str] = []
    position = 0
    for start, end in _runs(lines):
        before = lines[position:start]
        prose += before
        lead_in = next((line for line in reversed(before) if line.strip()), "")
        snippets.append(Snippet(textwrap.dedent("\n".join(lines[start:end])), False, lead_in))
        position = end
    return snippets, [*prose, *lines[position:]]


def _runs(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The ranges of lines that hold statements, with only comments and blank lines between them."""
    scanner = _Scanner(lines)
    start: int | None = None
    position = end = 0
    while position < len(lines):
        line = lines[position].strip()
        if not line or (line.startswith("#") and not _HEADING.match(line)):
            position += 1
        elif after := scanner.statement_end(position, in_run=start is not None):
            start = position if start is None else start
            position = end = after
        else:
            if start is not None:
                yield start, end
            start, position = None, position + 1
    if start is not None:
        yield start, end


class _Scanner:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._budget = _EFFORT * sum(len(line) + 1 for line in lines) + 20_000

    def statement_end(self, start: int, *, in_run: bool) -> int | None:
        """The line after the statement that starts here, or None if this line starts none."""
        first = self._lines[start]
        indent = len(first) - len(first.lstrip())
        end = start + 1
        while self._budget > 0 and end <= len(self._lines):
            # The first line alone tells most prose from code, and cheaply.
            text = textwrap.dedent("\n".join(self._lines[start:end]))
            self._budget -= len(text) + end - start
            tree = parse(_completed(text))
            if isinstance(tree, SyntaxError) and not _UNFINISHED.search(tree.msg):
                return None
            if isinstance(tree, ast.Module) and _completed(text) == text:
                docstring = in_run and text.startswith(('"""', "'''"))
                return end if docstring or (_is_code(tree) and not _PRINTED.match(text)) else None
            end = self._suite_end(end, indent)
        return None

    def _suite_end(self, position: int, indent: int) -> int:
        """Take one more line, and all that hangs on it."""
        end = position + 1
        for index in range(end, len(self._lines)):
            line = self._lines[index]
            text = line.lstrip()
            self._budget -= 1
            if text and (len(line) - len(text) > indent or _GOES_ON.match(text)):
                end = index + 1
            elif text and not text.startswith("#"):
                break
        return end


def _completed(text: str) -> str:
    """A decorator or a continued line is no error: give it something to stand on."""
    if text.endswith("\\"):
        return text + "\n("
    return (
        text + "\ndef _(): pass"
        if re.match(r"@[\w.]+(\(|$)", text) and not re.search(r"(?m)^(async|def|class) ", text)
        else text
    )


def _is_code(tree: ast.Module | SyntaxError) -> bool:
    """Much prose parses: "Versions", "OS: Linux", "it is slow". Code does something."""
    return isinstance(tree, ast.Module) and any(_acts(statement) for statement in tree.body)


def _acts(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is not None
    if isinstance(statement, ast.Expr):
        if isinstance(statement.value, ast.Call) and isinstance(statement.value.func, ast.Name):
            return not _PRINTED.match(statement.value.func.id + "(")
        nodes = list(ast.walk(statement))
        wordy = isinstance(statement.value, ast.Compare | ast.BoolOp) and any(isinstance(n, _WORDS) for n in nodes)
        return not wordy and any(isinstance(n, ast.Call) and not isinstance(n.func, ast.Constant) for n in nodes)
    return True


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
    if never_run(script) == "functions":
        draft.missing.append("a call: the script only defines functions. Call one at its end")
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
