"""A Python file as its definitions: functions, classes, their members, values, imports and other statements."""

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from bisector.cause.grafts.syntax import Function, Signature, Uses, dotted, is_docstring, shape

Kind = Literal["function", "class", "value", "import", "statement"]
MODULE = "<module>"


class Address(NamedTuple):
    """Where a definition is, in any version of its package."""

    path: str
    name: str = ""  # qualified; empty for the whole file
    variant: str = ""  # tells apart those of one name


@dataclass(eq=False)
class Definition:
    address: Address
    kind: Kind
    node: ast.stmt
    lines: Sequence[bytes]  # of its file
    owner: "Definition | None"  # its class
    branch: tuple[object, ...]  # the `if` and `try` arms that it stands in
    binds: tuple[str, ...] = ()
    alias: ast.alias | None = None  # each name of an import is a definition
    members: list["Definition"] = field(default_factory=list)

    @cached_property
    def span(self) -> tuple[int, int]:
        """A slice of `lines`."""
        first = min(each.lineno for each in [self.node, *getattr(self.node, "decorator_list", ())])
        return first - 1, self.node.end_lineno or first

    @cached_property
    def own_span(self) -> tuple[int, int]:
        """Of a class, only the lines before its body."""
        if not isinstance(self.node, ast.ClassDef) or self.kind != "class":
            return self.span
        body = self.node.body[0]
        end = min(each.lineno for each in [body, *getattr(body, "decorator_list", ())]) - 1
        while self.lines[end - 1].strip()[:1] in (b"", b"#"):
            end -= 1
        return self.span[0], end

    @property
    def text(self) -> Sequence[bytes]:
        return self.lines[slice(*self.own_span)]

    @property
    def indent(self) -> bytes:
        line = self.lines[self.span[0]]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    @property
    def short_name(self) -> str:
        return self.address.name.rpartition(".")[2]

    @property
    def fields(self) -> list["Definition"]:
        """Of a dataclass or a named tuple, whose order and number are its signature."""
        node = self.node
        if not isinstance(node, ast.ClassDef):
            return []
        marks = [dotted(getattr(each, "func", each))[-1:] for each in (*node.decorator_list, *node.bases)]
        is_record = ("dataclass",) in marks or ("NamedTuple",) in marks
        return [each for each in self.members if is_record and isinstance(each.node, ast.AnnAssign)]

    @cached_property
    def code(self) -> object:
        """Equal for two versions that differ only in layout, comments, docstrings and annotations."""
        if isinstance(self.node, ast.ClassDef) and self.kind == "class":
            return shape(self._own_nodes), [each.short_name for each in self.fields]
        if self.alias:
            return getattr(self.node, "module", None), getattr(self.node, "level", 0), self.alias.name
        return shape(self.node)

    @cached_property
    def uses(self) -> Uses:
        return Uses([] if self.alias else self._own_nodes)

    @cached_property
    def signature(self) -> Signature | None:
        if isinstance(self.node, Function):
            return Signature.of_function(self.node, is_method=self.owner is not None)
        return Signature.of_fields([each.node for each in self.fields]) if self.fields else None

    @property
    def _own_nodes(self) -> list[ast.AST]:
        if isinstance(self.node, ast.ClassDef) and self.kind == "class":
            return [*self.node.decorator_list, *self.node.bases, *self.node.keywords]
        return [self.node]


class Module:
    def __init__(self, path: str, content: bytes) -> None:
        """Raises SyntaxError or ValueError."""
        self.path = path
        self.lines = content.splitlines(keepends=True)
        self.tree = parse(content)
        found = list(self._read(self.tree.body, None, ()))
        seen: Counter[Address] = Counter()
        for each in reversed(found):  # the last one is in force, so it has the plain address in every version
            seen[each.address] += 1
            each.address = each.address._replace(variant=each.address.variant + "'" * (seen[each.address] - 1))
        self.definitions = {each.address: each for each in found}

    def binding(self, name: str) -> list[Definition]:
        """The module's definitions that give this name its value, in order."""
        return self._bindings.get(name, [])

    def at(self, line: int) -> Definition | None:
        """The innermost one that holds this line, which counts from 1."""
        return next((each for each in reversed(self.definitions.values()) if each.span[0] < line <= each.span[1]), None)

    @cached_property
    def attributes(self) -> set[str]:
        """All that this file gives to its classes and their objects."""
        every = self.definitions.values()
        return {each.short_name for each in every if each.owner}.union(*(each.uses.stored for each in every))

    @cached_property
    def has_lazy_annotations(self) -> bool:
        return any(getattr(each.node, "module", "") == "__future__" for each in self.binding("annotations"))

    @cached_property
    def _bindings(self) -> dict[str, list[Definition]]:
        found = defaultdict(list)
        for each in self.definitions.values():
            for name in () if each.owner else each.binds:
                found[name].append(each)
        changers = [each for each in self.definitions.values() if each.kind == "statement" and not each.owner]
        for each in changers:
            subject = _subject(each.node)
            if subject in found and found[subject][0].kind == "value":
                found[subject].append(each)
        return dict(found)

    def _is_opened(self, node: ast.stmt) -> bool:
        """A block without functions or classes is one definition, unless it is the `elif` of one that has some."""
        return self.lines[node.lineno - 1].lstrip().startswith(b"elif") or any(map(_defines, ast.walk(node)))

    def _read(self, body: list[ast.stmt], owner: Definition | None, branch: tuple[object, ...]) -> Iterator[Definition]:
        for node in body:
            if isinstance(node, ast.If) and dotted(node.test)[-1:] == ("TYPE_CHECKING",):
                yield from self._read(node.orelse, owner, (*branch, "TYPE_CHECKING"))
            elif isinstance(node, ast.If | ast.Try | ast.With) and self._is_opened(node):
                arms = [node.body, getattr(node, "orelse", []), *(each.body for each in getattr(node, "handlers", ()))]
                for number, arm in enumerate(arms):
                    yield from self._read(arm, owner, (*branch, shape(getattr(node, "test", None)), number))
            elif not (is_docstring(node) or _is_idle(node, in_class=owner is not None)):
                for kind, name, variant, binds, alias in _describe(node):
                    address = Address(self.path, f"{owner.address.name}.{name}" if owner else name, variant)
                    each = Definition(address, kind, node, self.lines, owner, branch, binds, alias)
                    if owner:
                        owner.members.append(each)
                    yield each
                    if kind == "class" and isinstance(node, ast.ClassDef):
                        yield from self._read(node.body, each, ())


def parse(content: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(content)


def differ(one: Definition | None, other: Definition | None) -> bool:
    if one is None or other is None:
        return one is not other
    if one.kind == other.kind == "function" and one.text == other.text:
        return False
    return one.code != other.code


def _describe(node: ast.stmt) -> Iterator[tuple[Kind, str, str, tuple[str, ...], ast.alias | None]]:
    """The kind, name and variant of each definition in a statement, and the names that it binds."""
    if isinstance(node, Function):
        roles = [each.attr for each in node.decorator_list if dotted(each)[:-1] == (node.name,)]  # type: ignore[attr-defined]
        variant = repr(shape(node.decorator_list)) if node.name == "_" else "".join(roles)
        yield "function", node.name, variant, (node.name,), None
    elif isinstance(node, ast.ClassDef):
        is_one_line = node.body[0].lineno == node.lineno
        yield "value" if is_one_line else "class", node.name, "", (node.name,), None
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            name = alias.asname or alias.name
            variant = str(getattr(node, "module", "")) if name == "*" else ""
            yield "import", name, variant, (name.partition(".")[0],), alias
    elif names := _bound_names(node):
        yield "value", names[0], "=", names, None
    else:
        yield "statement", MODULE, repr(shape(_head(node))), (), None


def _bound_names(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return (node.id,) * isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.alias):
        return ((node.asname or node.name).partition(".")[0],)
    if isinstance(node, ast.comprehension | ast.For):
        return ()
    return tuple(dict.fromkeys(name for child in ast.iter_child_nodes(node) for name in _bound_names(child)))


def _head(node: ast.stmt) -> object:
    """What stays the same when a statement without a name is edited."""
    match node:
        case ast.Assign():
            return node.targets
        case ast.Expr(value=ast.Call() as call):
            first = call.args[0] if call.args else None
            text = first.value if isinstance(first, ast.Constant) else None
            return [call.func, text.partition("(")[0].strip() if isinstance(text, str) else first and dotted(first)]
        case ast.For():
            return node.target
    return getattr(node, "test", node)


def _subject(node: ast.stmt) -> str:
    """The `table` of `table[key] = value` and of `table.update(more)`."""
    part: object = node.targets[0] if isinstance(node, ast.Assign) else node
    while isinstance(part, ast.Expr | ast.Call | ast.Attribute | ast.Subscript):
        part = part.func if isinstance(part, ast.Call) else part.value
    return part.id if isinstance(part, ast.Name) else ""


def _defines(node: ast.AST) -> bool:
    return isinstance(node, Function | ast.ClassDef)


def _is_idle(node: ast.stmt, *, in_class: bool) -> bool:
    if isinstance(node, Function):
        return any(dotted(each)[-1:] == ("overload",) for each in node.decorator_list)
    return isinstance(node, ast.Pass) or (isinstance(node, ast.AnnAssign) and not (node.value or in_class))
