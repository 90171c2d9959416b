"""What runs: `script`, `code`, `command` or `stages`, always as a tuple of stages that really run something."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from bisector.repro.bundle import Bundle
from bisector.repro.document import YamlNode
from bisector.repro.keys import LaunchKeys, ReproKeys
from bisector.repro.model import Stage
from bisector.repro.values import quoted

_PROGRAMS = ("script", "code", "command")
LAUNCH_KEYS = (*_PROGRAMS, "stages", "args", "launcher", "nproc", "nnodes")

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# Each of these runs tests without naming them.
_TEST_RUNNERS = {"main", "run_tests", "TextTestRunner", "TestResult"}
_NAMESPACES = {"globals", "locals", "vars", "getmembers"}
_FIXTURES = {"tmp_path", "tmp_path_factory", "tmpdir", "monkeypatch", "capsys", "capfd", "caplog", "recwarn", "request"}
# These compile or register a function where it is defined, which can be the whole repro.
_EAGER_DECORATOR = re.compile(r"script|script_method|interface|\w+_op|impl\w*|register\w*")


def read_stages(top: ReproKeys, document: YamlNode, bundle: Bundle) -> tuple[Stage, ...]:
    if _program(top, document, (*_PROGRAMS, "stages")) != "stages":
        return (_stage(top, document, LaunchKeys(), document, bundle, "inline.py"),)
    if top.args:
        raise document.at("args").fault("with `stages`, each stage has its own. Move it into a stage.")
    stages = []
    for index, own in enumerate(top.stages or ()):
        stage = _stage(own, document.at("stages", index), top, document, bundle, f"inline_{index + 1}.py")
        stages.append(replace(stage, torch=own.torch, env=dict(own.env or {})))
    if all(stage.torch for stage in stages):
        raise document.at("stages").fault("no stage runs on the build under test. Give it one without `torch`.")
    return tuple(stages)


def _program(own: LaunchKeys, node: YamlNode, keys: tuple[str, ...]) -> str:
    written = node.data if isinstance(node.data, dict) else {}
    given = [key for key in written if key in keys and key in own.model_fields_set]
    if not given:
        raise node.fault(f"nothing says what to run. Add one of: {', '.join(keys)}.")
    if len(given) > 1:
        raise node.at(given[1]).fault(f"`{given[0]}` already says what to run. Keep one, or make each a stage.")
    return given[0]


def _stage(own: LaunchKeys, node: YamlNode, top: LaunchKeys, document: YamlNode, bundle: Bundle, inline: str) -> Stage:
    program = _program(own, node, _PROGRAMS)
    args = own.args or ()
    launcher = own.launcher or top.launcher or Stage.launcher
    # A stage that asks for plain python is one process, however many ranks the others have.
    nproc = own.nproc or (1 if own.launcher == "python" else top.nproc or Stage.nproc)
    nnodes = own.nnodes or (1 if own.launcher == "python" else top.nnodes or Stage.nnodes)
    if own.command:
        if own.launcher == "torchrun":
            raise node.at("launcher").fault("a `command` has no launcher. Remove it, and call torchrun in the command.")
        return Stage(command=f"{own.command} {shlex.join(args)}".strip(), launcher="python", nproc=nproc, nnodes=nnodes)
    key, count, things = ("nnodes", nnodes, "nodes") if nnodes > 1 else ("nproc", nproc, "ranks")
    if launcher == "python" and count > 1:
        chosen = (node if own.launcher else document).at("launcher").place
        said = (
            f"{count} {things} need torchrun, but the launcher is python ({chosen}). Use torchrun, or set {key} to 1."
        )
        raise (node if getattr(own, key) else document).at(key).fault(said)
    with node.at(program).located():
        if own.code is not None and not own.code.strip():
            raise ValueError("this is empty. Write the Python below `code: |`, indented.")
        name = bundle.add_script(own.script) if own.script else bundle.add_code(own.code or "", inline)
        subject = quoted(name) if own.script else "this"
        idle = never_run(bundle.files[name])
        if idle == "functions":
            raise ValueError(f"{subject} only defines functions, so every build would pass. Call one at its end.")
        if idle is None:
            return Stage(script=name, args=args, launcher=launcher, nproc=nproc, nnodes=nnodes)
        if obstacle := _obstacle_to_pytest(name, args, nproc * nnodes, key):
            raise ValueError(f"{subject} defines tests and runs none. pytest can run them, but {obstacle}.")
    bundle.extra_files.add(name)
    bundle.named_files.add(name)
    return Stage(command=f"python -m pytest {shlex.quote(name)}", launcher="python")


def _obstacle_to_pytest(name: str, args: tuple[str, ...], ranks: int, key: str) -> str | None:
    if ranks > 1:
        return f"not on {ranks} ranks. Call the tests at the end of the script, or set {key} to 1"
    if args:
        return "not with `args`. Remove them, or list the file under `files` and call pytest in `command`"
    if not re.fullmatch(r"(?![-@])([^\[:]*/)?[^.\[:]+\.py", name):
        return "not under this name. Rename the file like test_bug.py"
    return None


def never_run(source: str | bytes) -> Literal["tests", "functions"] | None:
    """What a script defines and leaves uncalled, if that would make it exit 0 on every build."""
    with warnings.catch_warnings(action="ignore"):
        try:
            module = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None  # the build's own Python has the last word
    executed = list(_executed(module.body))
    calls = any(map(_acts, executed))
    tests = _tests(module, executed, calls=calls)
    # Under pytest all other top-level code still runs, but this does not.
    guards = [node for node in executed if isinstance(node, ast.If) and "__name__" in _names(ast.walk(node.test))]
    has_main = any(
        _acts(node) and _called(node) != "print" and not isinstance(node, ast.Expr)
        for guard in guards
        for node in _executed(guard.body)
    )
    loops = [node.iter for node in ast.walk(module) if isinstance(node, ast.For | ast.comprehension)]
    finds_tests = any(_names(ast.walk(loop)) & _NAMESPACES for loop in loops)
    if tests and not (has_main or finds_tests or _reached(executed) & (tests | _TEST_RUNNERS)):
        return "tests"
    return "functions" if not calls and any(isinstance(node, _Function) for node in executed) else None


def _executed(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that importing runs: all but the insides of functions."""
    pending = list(body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _Function | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _called(node: ast.AST) -> str:
    target = node.func if isinstance(node, ast.Call) else node
    return "".join(_names([target]))


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute)
    }


def _acts(node: ast.AST) -> bool:
    if isinstance(node, _Function | ast.ClassDef):
        return any(_EAGER_DECORATOR.fullmatch(_called(decorator)) for decorator in node.decorator_list)
    is_expression = isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant | ast.Name)
    return is_expression or isinstance(node, ast.Call | ast.Assert | ast.Raise)


def _tests(module: ast.Module, executed: list[ast.AST], *, calls: bool) -> set[str]:
    """The names that pytest would collect, less helpers such as a training script's `test(model, loader)`."""
    classes = [node for node in executed if isinstance(node, ast.ClassDef)]
    owners = {member: owner for owner in classes for member in _executed(owner.body)}
    has_cases = any("Test" in _called(base) for owner in classes for base in owner.bases)
    uses_pytest = "pytest" in _names(ast.walk(module))

    def is_test(function: _Function) -> bool:
        if owner := owners.get(function):
            is_model = any(_called(base).endswith("Module") for base in owner.bases)
            return not is_model and (has_cases or owner.name.startswith("Test"))
        required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
        return not calls or uses_pytest or bool(function.decorator_list) or {each.arg for each in required} <= _FIXTURES

    functions = [node for node in executed if isinstance(node, _Function)]
    own = {each.name for each in functions if re.match("test|runTest$", each.name) and is_test(each)}
    return own or ({"runTest"} if has_cases and not calls else set())  # a case may inherit all its tests


def _reached(executed: list[ast.AST]) -> set[str]:
    """The names that top-level code uses, itself or through the script's own functions."""
    functions = [node for node in executed if isinstance(node, _Function)]
    reached = _names(executed)
    while found := [function for function in functions if function.name in reached]:
        functions = [function for function in functions if function.name not in reached]
        reached |= _names(node for function in found for node in ast.walk(function))
    return reached
