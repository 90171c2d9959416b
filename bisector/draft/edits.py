"""Lines added to a report's script, so that its bug can be seen, compared or measured."""

import ast
import re
from itertools import takewhile

from bisector.draft.snippets import parse

_MARK = "  # added by bisect init"
_NO_RESULT = re.compile(
    r"p?print\(|['\"]|\.\.\.$|[\w.]*\b(?:\w*seed|set_\w+|register_\w+|main|run_tests|eval|train|step|save)\(|.*\.backward\("
)
_VERSION = re.compile(r"(?<![\w.])torch\.(?:__version__|__file__|__config__\.show\(\)|version\.\w+)")
_RANDOM = re.compile(r"rand|nn\.(?!Module)[A-Z]|normal|uniform|dropout|bernoulli|multinomial|sample|shuffle|models\.")


def seeded(script: str) -> str:
    """Random numbers would differ on every run, and so say nothing."""
    lines = [
        line
        for uses, has, line in (
            (_RANDOM, r"torch\.(?:random\.)?manual_seed\(", "import torch; torch.manual_seed(0)"),
            (r"\b(?:np|numpy)\.random\.", r"\.random\.seed\(", "import numpy; numpy.random.seed(0)"),
            (r"(?m)^import random$", r"(?<!\.)random\.seed\(", "import random; random.seed(0)"),
        )
        if re.search(uses, script) and not re.search(has, script)
    ]
    return _after_imports(script, lines)


def timed(script: str, metric: str, *, cuda: bool) -> str:
    """The imports are left out of the time, because theirs changes from release to release too."""
    # At exit, since a script may end with sys.exit(). The last to be registered runs first.
    lines = [
        "import atexit, time as _time; _started = _time.perf_counter()",
        f'atexit.register(lambda: print(f"REPRO_METRIC {metric}={{_time.perf_counter() - _started}}"))',
        *(["import torch; atexit.register(torch.cuda.synchronize)"] if cuda else []),
    ]
    return _after_imports(script, lines)


def with_gpu_peak(script: str, metric: str) -> str:
    report = f'print(f"REPRO_METRIC {metric}={{torch.cuda.max_memory_allocated() / 2**20}}")'
    return _after_imports(script, ["import atexit, torch", f"atexit.register(lambda: {report})"])


def showing_values(script: str) -> str:
    """As a prompt would show the value of each expression."""
    lines = script.encode().split(b"\n")  # the parser counts columns in bytes
    for node in reversed(_body(script)):
        if isinstance(node, ast.Expr) and not _NO_RESULT.match(ast.unparse(node)):
            last, end, first, start = (node.end_lineno or 0) - 1, node.end_col_offset, node.lineno - 1, node.col_offset
            lines[last] = lines[last][:end] + b")" + lines[last][end:]
            lines[first] = lines[first][:start] + b"print(" + lines[first][start:]
    return b"\n".join(lines).decode()


def showing_last(script: str) -> str:
    """For a script that ends by keeping its result."""
    match _body(script)[-1:]:
        case [ast.Assign(targets=[ast.Name(id=name)])]:
            return f"{script}print({name}){_MARK}\n"
    return script


def without_version(script: str) -> str:
    """A printed version differs between any two builds. Elsewhere it stays, for a script may branch on it."""
    return re.sub(r"(?m)^[ \t]*print\(.*", lambda line: _VERSION.sub("str()", line[0]), script)


def raising(script: str) -> str:
    """A script that only prints its traceback exits 0."""
    return re.sub(r"(?m)^([ \t]+)traceback\.print_exc\(\)$", rf"\g<0>\n\1raise{_MARK}", script)


def failing_on_warning(script: str, text: str) -> str:
    pattern = "(?s).*" + re.escape(text).replace("\\ ", " ")
    return _after_imports(script, [f'import warnings; warnings.filterwarnings("error", {pattern!r})'])


def calling(script: str) -> str:
    """For a script that only defines functions, if its last one takes nothing."""
    match _body(script)[-1:]:
        case [ast.FunctionDef(name=name, args=arguments)] if not ast.unparse(arguments):
            return f"{script}{name}(){_MARK}\n"
    return script


def _body(script: str) -> list[ast.stmt]:
    tree = parse(script)
    return tree.body if isinstance(tree, ast.Module) else []


def _after_imports(script: str, added: list[str]) -> str:
    """After those at the top, and after a line such as os.environ[...] = ... that has to precede torch's."""
    body = _body(script)
    imports = (ast.Import, ast.ImportFrom)
    first = next((at for at, node in enumerate(body) if isinstance(node, imports) and "torch" in ast.unparse(node)), 0)
    leading = list(takewhile(lambda node: isinstance(node, imports), body[first:]))
    lines, at = script.split("\n"), (leading[-1].end_lineno or 0) if leading else 0
    return "\n".join([*lines[:at], *(line + _MARK for line in added), *lines[at:]])
