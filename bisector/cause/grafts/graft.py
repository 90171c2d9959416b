"""Graft definitions from a donor into a host, with all that they need and the host lacks."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from posixpath import dirname, normpath

from bisector.cause.grafts.definitions import Address, Definition, differ
from bisector.cause.grafts.sources import Sources
from bisector.cause.grafts.splice import splice
from bisector.cause.grafts.syntax import Chain

_FILE_NAME = re.compile(r"[\w./-]+\.(?!py$)[a-z]\w{1,7}")


class Grafter:
    def __init__(self, host: Sources, donor: Sources, active: Collection[str] = ()) -> None:
        """`active` are the files whose code ran. An attribute's class is not known, so it is sought in those."""
        self.host = host
        self.donor = donor
        self._active = active
        self._needs: dict[Address, list[Address]] = {}
        self._new_members: dict[str, dict[str, list[Address]]] = {}

    def with_donor(self, donor: Sources, active: Collection[str] | None = None) -> "Grafter":
        return Grafter(self.host, donor, self._active if active is None else active)

    def files(self, chosen: Iterable[Address]) -> dict[str, bytes | None]:
        by_path = defaultdict(list)
        for address in self.with_needs(chosen):
            by_path[address.path].append(address)
        return {path: self._file(path, addresses) for path, addresses in by_path.items()}

    def with_needs(self, chosen: Iterable[Address]) -> list[Address]:
        found = list(dict.fromkeys(filter(self._differs, chosen)))
        seen = set(found)
        for address in found:
            if address not in self._needs:
                self._needs[address] = list(dict.fromkeys(filter(self._differs, self._needs_of(address))))
            found += [each for each in self._needs[address] if each not in seen]
            seen.update(self._needs[address])
        return found

    def _differs(self, address: Address) -> bool:
        if address.name and self.host.module(address.path) and self.donor.module(address.path):
            return differ(self.host.get(address), self.donor.get(address))
        return self.host.read(address.path) != self.donor.read(address.path)

    def _file(self, path: str, addresses: list[Address]) -> bytes | None:
        host, donor = self.host.module(path), self.donor.module(path)
        if host and donor and Address(path) not in addresses:
            return splice(host, donor, addresses)
        is_gone = self.donor.read(path) is None and Address(path) not in addresses
        return (self.host if is_gone else self.donor).read(path)

    def _needs_of(self, address: Address) -> Iterator[Address]:
        path, new, old = address.path, self.donor.get(address), self.host.get(address)
        if not address.name:
            package = dirname(dirname(path) if path.endswith("/__init__.py") else path)
            yield from self._if_absent(f"{package}/__init__.py")
            for each in self.donor.definitions(path):
                yield from self._used_by(each)
        elif new:
            yield from self._if_absent(path)
            if new.owner and not ((owner := self.host.get(new.owner.address)) and owner.kind == "class"):
                yield new.owner.address
            yield from self._used_by(new)
            if new.owner and new.short_name == "__eq__":  # without its own `__hash__`, such a class has none
                yield Address(path, f"{new.owner.address.name}.__hash__")
            if old and old.kind == "class":
                yield from (each.address for each in (*new.fields, *old.fields))
            else:
                yield from (each.address for each in new.members)

    def _used_by(self, definition: Definition) -> Iterator[Address]:
        path, uses = definition.address.path, definition.uses
        imports: list[tuple[ast.stmt, ast.alias]] = [(node, alias) for node in uses.imports for alias in node.names]
        for node, alias in [(definition.node, definition.alias)] if definition.alias else imports:
            if target := self.donor.imported(path, node, alias):
                yield from self._lacking(*target)
        for chain in uses.globals:
            yield from self._lacking(path, chain)
            yield from (Address(path, ".".join(chain[:end])) for end in self._new_imports(path, chain))
        old = self.host.get(definition.address)
        for name in sorted(uses.loaded - (old.uses.loaded if old else set())):
            yield from self._members(path).get(name, ())
            yield from self._active_members.get(name, ())
        for text in sorted(filter(_FILE_NAME.fullmatch, uses.strings)):
            if self.donor.read(beside := normpath(f"{dirname(path)}/{text}")) is not None:
                yield Address(beside)

    def _lacking(self, start: str, name: Chain) -> Iterator[Address]:
        for path, chain in self.donor.follow(start, name):
            yield from self._if_absent(path)
            if not chain or self.host.read(path) == self.donor.read(path):
                continue
            if not self.host.binding(path, chain[0]):
                yield from (each.address for each in self.donor.binding(path, chain[0]))
            elif len(chain) > 1:
                member = f"{chain[0]}.{chain[1]}"
                yield from (each for each in self._members(path).get(chain[1], ()) if each.name == member)
            elif path == start:
                return  # the host has its own way to this name

    def _new_imports(self, path: str, chain: Chain) -> Iterator[int]:
        """The lengths at which the name is one that only the donor loads, with `import a.b`."""
        for end in range(2, len(chain) + 1):
            found = self.donor.get(Address(path, ".".join(chain[:end])))
            if found and found.alias and not self.host.get(found.address):
                yield end

    def _if_absent(self, path: str) -> Iterator[Address]:
        if self.host.read(path) is None:
            yield Address(path)

    @cached_property
    def _active_members(self) -> dict[str, list[Address]]:
        """Less those whose name the host knows, which may mean anything."""
        found: dict[str, list[Address]] = defaultdict(list)
        for path in self._active:
            for name, addresses in self._members(path).items():
                found[name] += addresses
        known = {each.short_name for path in self._active for each in self.host.definitions(path) if each.owner}
        return {name: addresses for name, addresses in found.items() if name not in known}

    def _members(self, path: str) -> dict[str, list[Address]]:
        """What the donor's classes have and the same classes of the host lack, by name."""
        if path not in self._new_members:
            found = self._new_members[path] = defaultdict(list)
            for each in self.donor.definitions(path) if self.host.read(path) != self.donor.read(path) else ():
                is_new = each.owner and self.host.get(each.owner.address) and not self.host.get(each.address)
                if is_new and not each.short_name.endswith("__"):
                    found[each.short_name].append(each.address)
        return self._new_members[path]
