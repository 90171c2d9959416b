"""One version of a package's files, each parsed when it is first asked for."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from posixpath import dirname

from bisector.cause.grafts.definitions import Address, Definition, Module, differ
from bisector.cause.grafts.syntax import Chain

Read = Callable[[str], bytes | None]


class Sources:
    def __init__(self, read: Read, parsed: dict[tuple[str, bytes], Module | None] | None = None) -> None:
        self.read = read
        self._parsed = {} if parsed is None else parsed

    def reading(self, read: Read) -> "Sources":
        """Another version. What the two have in common is parsed once."""
        return Sources(read, self._parsed)

    def with_files(self, files: Mapping[str, bytes | None]) -> "Sources":
        return self.reading(lambda path: files[path] if path in files else self.read(path))

    def module(self, path: str) -> Module | None:
        """None for a file that is absent, or is not Python as this interpreter knows it."""
        content = self.read(path) if path.endswith(".py") else None
        if content is None:
            return None
        if (path, content) not in self._parsed:
            self._parsed[path, content] = None
            with suppress(SyntaxError, ValueError, RecursionError):
                self._parsed[path, content] = Module(path, content)
        return self._parsed[path, content]

    def get(self, address: Address) -> Definition | None:
        module = self.module(address.path)
        return module.definitions.get(address) if module else None

    def definitions(self, path: str) -> list[Definition]:
        module = self.module(path)
        return list(module.definitions.values()) if module else []

    def binding(self, path: str, name: str) -> list[Definition]:
        module = self.module(path)
        return module.binding(name) if module else []

    def submodule(self, path: str, name: str) -> str | None:
        return self._file_of(f"{dirname(path)}/{name}") if path.endswith("/__init__.py") else None

    def imported(self, path: str, node: ast.stmt, alias: ast.alias) -> tuple[str, Chain] | None:
        """The file that an import in `path` reads, and the name that it takes from there. None for another package."""
        if isinstance(node, ast.ImportFrom):
            parts = [*path.split("/")[: -node.level], *filter(None, (node.module or "").split("."))]
            file = self._file_of("/".join(parts))
            inner = file and self.submodule(file, alias.name)
            # A package may give a function the name of the module that holds it.
            if file and inner and all(_is_module(each, alias.name) for each in self.binding(file, alias.name)):
                return inner, ()
            return (file, (alias.name,)) if file else None
        file = self._file_of(alias.name.replace(".", "/"))
        return (file, ()) if file else None

    def follow(self, path: str, chain: Chain, hops: int = 8) -> Iterator[tuple[str, Chain]]:
        """Each file through which a dotted name of `path` leads, with what is left of the name there."""
        yield path, chain
        if not (chain and hops):
            return
        own = self.binding(path, chain[0])
        if own and (alias := own[-1].alias):
            is_plain = isinstance(own[-1].node, ast.Import) and not alias.asname  # `import a.b` binds `a`
            if target := self.imported(path, own[-1].node, ast.alias(chain[0]) if is_plain else alias):
                yield from self.follow(target[0], target[1] + chain[1:], hops - 1)
        elif not own and (inner := self.submodule(path, chain[0])):
            yield from self.follow(inner, chain[1:], hops - 1)
        elif not own:
            for star in self.binding(path, "*"):
                target = self.imported(path, star.node, ast.alias("*"))
                if target and self.binding(target[0], chain[0]):
                    yield from self.follow(target[0], chain, hops - 1)

    def _file_of(self, stem: str) -> str | None:
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if self.read(path) is not None), None)


def changed_in(path: str, one: Sources, other: Sources) -> list[Address]:
    """The definitions of a file that differ, or the file itself where it cannot be taken apart."""
    if one.read(path) == other.read(path):
        return []
    if not (one.module(path) and other.module(path)):
        return [Address(path)]
    addresses = dict.fromkeys(each.address for side in (one, other) for each in side.definitions(path))
    return [address for address in addresses if differ(one.get(address), other.get(address))]


def _is_module(definition: Definition, name: str) -> bool:
    return definition.kind == "import" and not (getattr(definition.node, "module", None) or "").endswith(name)
