"""What a piece of code is, what it uses, and how it may be called."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

Function = ast.FunctionDef | ast.AsyncFunctionDef
Chain = tuple[str, ...]  # a dotted name

_WITHOUT_EFFECT = frozenset({"annotation", "returns", "type_comment", "kind", "ctx"})


def shape(node: object) -> object:
    """A value to compare code by, in which docstrings and annotations have no part."""
    if isinstance(node, list):
        return tuple(shape(each) for each in node if not (is_docstring(each) or isinstance(each, ast.Pass)))
    if isinstance(node, ast.AnnAssign):
        return "Assign", (shape(node.target),), shape(node.value)
    if isinstance(node, ast.AST):
        fields = (shape(value) for name, value in ast.iter_fields(node) if name not in _WITHOUT_EFFECT)
        return type(node).__name__, *fields
    return repr(node)


def is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def dotted(node: ast.AST) -> Chain:
    """Empty for anything but a name and its attributes."""
    if isinstance(node, ast.Name):
        return (node.id,)
    return (*start, node.attr) if isinstance(node, ast.Attribute) and (start := dotted(node.value)) else ()


class Call(NamedTuple):
    callee: str  # the last part of its name
    positional: int | None  # None with a starred argument
    keywords: tuple[str | None, ...]  # None stands for `**`


class Uses:
    """Scopes are not told apart: a name that is bound anywhere in the code is taken to be local."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self.local: set[str] = set()
        self.loaded: set[str] = set()  # attributes
        self.stored: set[str] = set()
        self.strings: set[str] = set()
        self.calls: list[Call] = []
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self._chains: set[Chain] = set()
        self._global: set[str] = set()
        pending = list(nodes)
        while pending:
            pending += self._note(pending.pop())
        self.local -= self._global
        self.globals = sorted(chain for chain in self._chains if chain[0] not in self.local)

    @property
    def words(self) -> set[str]:
        keywords = (word for call in self.calls for word in call.keywords if word)
        return {*self.local, *self.loaded, *self.stored, *self.strings, *keywords, *(each[0] for each in self.globals)}

    def _note(self, node: ast.AST) -> Iterable[ast.AST]:
        """Returns what is left to look at."""
        if is_docstring(node):
            return ()
        match node:
            case ast.Name():
                self._chains.add((node.id,)) if isinstance(node.ctx, ast.Load) else self.local.add(node.id)
            case ast.Attribute():
                (self.loaded if isinstance(node.ctx, ast.Load) else self.stored).add(node.attr)
                self._chains.update(filter(None, [dotted(node)]))
            case ast.Call():
                count = None if any(isinstance(each, ast.Starred) for each in node.args) else len(node.args)
                name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
                self.calls.append(Call(name, count, tuple(each.arg for each in node.keywords)))
            case ast.Constant(value=str(text)):
                self.strings.add(text)
            case ast.Import() | ast.ImportFrom():
                self.imports.append(node)
                self.local.update((each.asname or each.name).partition(".")[0] for each in node.names)
            case ast.arg():
                self.local.add(node.arg)
            case ast.Global():
                self._global.update(node.names)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.local.update(each.name for each in node.body if isinstance(each, Function))
        return ast.iter_child_nodes(node)


@dataclass(frozen=True)
class Signature:
    positional: Sequence[str]
    keywords: frozenset[str]
    required: frozenset[str]
    takes_more_positional: bool = False
    takes_more_keywords: bool = False

    @classmethod
    def of_function(cls, node: Function, *, is_method: bool) -> Self:
        given = node.args
        has_self = is_method and ("staticmethod",) not in map(dotted, node.decorator_list)
        positional = [each.arg for each in (*given.posonlyargs, *given.args)][has_self:]
        named = {each.arg: default for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
        required = [*positional[: len(positional) - len(given.defaults)], *(k for k, v in named.items() if v is None)]
        keywords = frozenset([*positional, *named])
        return cls(positional, keywords, frozenset(required), bool(given.vararg), bool(given.kwarg))

    @classmethod
    def of_fields(cls, nodes: Sequence[ast.stmt]) -> Self:
        fields = {"".join(dotted(each.target)): each.value for each in nodes if isinstance(each, ast.AnnAssign)}
        return cls(list(fields), frozenset(fields), frozenset(name for name in fields if fields[name] is None))

    def accepts(self, call: Call) -> bool:
        named = {each for each in call.keywords if each}
        if not (self.takes_more_keywords or named <= self.keywords):
            return False
        if call.positional is None:
            return True
        if call.positional > len(self.positional) and not self.takes_more_positional:
            return False
        return None in call.keywords or self.required <= {*self.positional[: call.positional], *named}
