"""Write one version's definitions into another version of their file, line for line."""

import ast
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bisector.cause.grafts.definitions import Address, Definition, Module
from bisector.cause.grafts.syntax import is_docstring


class _Edit(NamedTuple):
    start: int
    end: int
    order: int  # among insertions at one place
    lines: Sequence[bytes]


def splice(host: Module, donor: Module, addresses: Collection[Address]) -> bytes:
    """Each is replaced, added or removed, so that it is as `donor` has it."""
    edits = []
    for address in addresses:
        old, new = host.definitions.get(address), donor.definitions.get(address)
        owner = (new or old or donor.definitions[address]).owner
        if owner and not (_is_class(host, owner.address) and _is_class(donor, owner.address)):
            continue  # it comes or goes with its class
        if edit := _replacement(old, new) if old else new and _insertion(host, donor, new):
            edits.append(edit)
    is_annotated = any(_is_annotated(donor.definitions[each].node) for each in addresses if each in donor.definitions)
    if is_annotated and donor.has_lazy_annotations and not host.has_lazy_annotations:
        top = next((node.end_lineno or 0 for node in host.tree.body[:1] if is_docstring(node)), 0)
        edits.append(_Edit(top, top, -1, [b"from __future__ import annotations\n"]))
    lines, done = [], 0
    for edit in sorted(edits):
        lines += [*host.lines[done : edit.start], *edit.lines]
        done = max(done, edit.end)
    lines += host.lines[done:]
    return b"".join([*map(_ended, lines[:-1]), *lines[-1:]])


def indented(definition: Definition, indent: bytes, span: tuple[int, int]) -> list[bytes]:
    """These of its lines at another depth. Those inside a string stay as they are."""
    own, lines = definition.indent, definition.lines
    if own == indent:
        return [_ended(line) for line in lines[slice(*span)]]
    strings = [node for node in ast.walk(definition.node) if isinstance(node, ast.Constant | ast.JoinedStr)]
    fixed = {at for node in strings for at in range(node.lineno, node.end_lineno or 0)}
    return [
        _ended(lines[at] if at in fixed or not lines[at].strip() else indent + lines[at].removeprefix(own))
        for at in range(*span)
    ]


def _replacement(old: Definition, new: Definition | None) -> _Edit | None:
    start, end = old.span
    if new is None:
        is_alone = old.branch or (old.owner and all(each is old for each in old.owner.members))
        return None if _shares_its_statement(old) else _Edit(start, end, 0, [old.indent + b"pass\n"] * bool(is_alone))
    if _shares_its_statement(old):  # the other names stay, and this one is bound again
        return _Edit(end, end, new.span[0], _lines_of(new, old.indent))
    if old.kind == new.kind == "class":
        return _Edit(*old.own_span, 0, indented(new, old.indent, new.own_span))
    return _Edit(start, end, 0, _lines_of(new, old.indent))


def _insertion(host: Module, donor: Module, new: Definition) -> _Edit:
    """Beside the nearest neighbour that the host has too, so that what it needs on import comes before it."""
    siblings = [each for each in donor.definitions.values() if each.owner is new.owner]
    at, gap = siblings.index(new), [b"\n"] * (new.kind in ("function", "class"))
    for neighbours, is_after in ((reversed(siblings[:at]), True), (siblings[at + 1 :], False)):
        for each in neighbours:
            anchor = host.definitions.get(each.address)
            if anchor and anchor.branch == each.branch and anchor.branch == new.branch[: len(anchor.branch)]:
                place, lines = anchor.span[is_after], _lines_of(new, anchor.indent)
                # Of two that end on one line, a method goes before what follows its class.
                order = new.span[0] - len(anchor.indent) * len(donor.lines) * is_after
                return _Edit(place, place, order, [*gap, *lines] if is_after else [*lines, *gap])
    if new.owner is None:
        place = len(host.lines)
        if new.kind in ("import", "value"):
            place = next((each.span[0] for each in host.definitions.values() if _is_code(each)), place)
        return _Edit(place, place, new.span[0], [*gap, *_lines_of(new, b"")])
    owner = host.definitions[new.owner.address]
    assert isinstance(owner.node, ast.ClassDef)
    first = owner.node.body[0]
    indent = host.lines[first.lineno - 1][: first.col_offset]
    order = new.span[0] - len(indent) * len(donor.lines)
    return _Edit(owner.span[1], owner.span[1], order, [*gap, *_lines_of(new, indent)])


def _lines_of(definition: Definition, indent: bytes) -> list[bytes]:
    node, alias = definition.node, definition.alias
    if not (alias and _shares_its_statement(definition)):
        return indented(definition, indent, definition.span)
    source = f"from {'.' * node.level}{node.module or ''} " if isinstance(node, ast.ImportFrom) else ""
    return [indent + f"{source}import {alias.name}{f' as {alias.asname}' if alias.asname else ''}\n".encode()]


def _shares_its_statement(definition: Definition) -> bool:
    return definition.alias is not None and len(getattr(definition.node, "names", ())) > 1


def _is_class(module: Module, address: Address) -> bool:
    return address in module.definitions and module.definitions[address].kind == "class"


def _is_code(definition: Definition) -> bool:
    return definition.kind != "import" and not definition.indent


def _is_annotated(node: ast.AST) -> bool:
    return any(getattr(each, "annotation", None) or getattr(each, "returns", None) for each in ast.walk(node))


def _ended(line: bytes) -> bytes:
    return line if line.endswith((b"\n", b"\r")) else line + b"\n"
