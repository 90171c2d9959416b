"""Which changed definitions are worth grafting, and in which order. It orders guesses, and proves nothing."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from posixpath import dirname

from bisector.cause.grafts.definitions import Address, Definition, differ
from bisector.cause.grafts.sources import Sources, changed_in
from bisector.cause.grafts.syntax import dotted
from bisector.model.observation import Trace

_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_MOST_IMPORTED_FILES = 120  # to parse all of a large package takes a minute


class Ranking:
    def __init__(
        self, sides: Sequence[Sources], traces: Sequence[Trace], traceback: Sequence[Address], report: str
    ) -> None:
        """`report` is the text of the repro and of its failure."""
        self._sides = sides
        self._traces = traces
        self.traceback = traceback
        self._words = words([report])
        self._ran = [self._located(side, trace.called) for side, trace in zip(sides, traces, strict=True)]
        self.active = list(dict.fromkeys(each.path for ran in (traceback, *self._ran) for each in ran))

    @cached_property
    def that_ran(self) -> list[Address]:
        """Changed functions that ran, with the classes and the values of their own files that they rest on."""
        ran = dict.fromkeys([*self.traceback, *self._ran[0], *self._ran[1]])
        found = dict.fromkeys(ran)
        for side in self._sides:
            for function in filter(None, map(side.get, ran)):
                found |= dict.fromkeys(each.address for each in self._beside(side, function))
        return self.ordered(each for each in found if self._is_change(each, with_imports=each in ran))

    @cached_property
    def on_import(self) -> list[Address]:
        """Changed tables, defaults and registrations, and the changed functions that only they called."""
        used = dict.fromkeys(
            each.address
            for side, ran in zip(self._sides, self._ran, strict=True)
            for function in filter(None, map(side.get, ran))
            for name in function.uses.globals
            for path, chain in side.follow(function.address.path, name)
            for each in (side.binding(path, chain[0]) if chain else ())
            if each.kind in ("value", "statement")
        )
        called = self._called_on_import(set(self._near_files))
        others = [
            address
            for path in self._near_files
            for address in changed_in(path, *self._sides)
            if address in called or self._runs_on_import(address)
        ]
        first = [each for each in used if self._is_change(each)]
        rest = [each for each in others if self._is_change(each) and each not in used]
        return [each for each in (*self.ordered(first), *self.ordered(rest)) if each not in self.that_ran]

    @cached_property
    def related(self) -> list[Address]:
        """With what ran, the changes in the same files that importing ran or registered: they may have to go along."""
        paths = dict.fromkeys(each.path for each in self.that_ran)
        called = self._called_on_import(paths)
        more = (
            address
            for path in paths
            for address in changed_in(path, *self._sides)
            if (each := self._sides[0].get(address))
            and (address in called or each.kind == "statement" or _is_registered(each))
        )
        return list(dict.fromkeys([*self.that_ran, *more]))

    @cached_property
    def modules(self) -> list[Address]:
        """The changed files whose functions ran."""
        paths = dict.fromkeys([*(each.path for each in self.that_ran), *self.active])
        return [Address(path) for path in paths if self._is_edited(path)]

    def in_files(self, paths: Iterable[str]) -> list[Address]:
        """All that may make a difference by itself. The rest is brought along by what uses it."""
        changed = (address for path in paths for address in changed_in(path, *self._sides))
        return self.ordered(each for each in changed if not each.name or self._is_change(each, with_imports=True))

    def ordered(self, addresses: Iterable[Address]) -> list[Address]:
        changes = {each: self._changed_words(each) for each in addresses}
        names = {each: words([each.name]) for each in changes}
        edits = {each: words(changes[each]) for each in changes}
        counts = Counter(word for each in changes for word in names[each] | edits[each])

        def rarity(some: set[str]) -> float:
            weights = sorted(1 - math.log(counts[each]) / math.log(len(changes) + 1) for each in some & self._words)
            return sum(weight**2 for weight in weights[-3:])

        def score(address: Address) -> float:
            depth = self.traceback.index(address) if address in self.traceback else None
            return (
                (0 if depth is None else 1 + 6 / (1 + depth))
                + 2.5 * rarity(names[address])
                + rarity(edits[address]) / max(1, math.sqrt(len(edits[address]) / 10))  # a long diff matches by chance
                + 2 * max(ran.get(address, 0) for ran in self._ran)
                - 2 * self._ran_after_the_change(address)
                + bool(changes[address] & self._ran_on_one_side)
            )

        return sorted(changes, key=lambda address: (-score(address), address))

    def needs_other_binaries(self, address: Address, host: int) -> bool:
        """Whether the other build's version uses a native name that this one's extension modules lack."""
        own, other = self._traces[host].native_names, self._traces[1 - host].native_names
        old, new = self._sides[host].get(address), self._sides[1 - host].get(address)
        if not (own and new):
            return False
        added = new.uses.loaded | {chain[0] for chain in new.uses.globals}
        return any(name in other and name not in own for name in added - (old.uses.words if old else set()))

    def _located(self, side: Sources, calls: Iterable[tuple[str, int]]) -> dict[Address, float]:
        """Each with how late it was first called, from 0 to 1."""
        found = (module.at(line) for path, line in calls if (module := side.module(path)))
        order = dict.fromkeys(each.address for each in found if each)
        return {address: at / len(order) for at, address in enumerate(order, 1)}

    def _ran_after_the_change(self, address: Address) -> bool:
        """Both builds have it and only one came to it, so they had parted before."""
        return all(side.get(address) for side in self._sides) and (address in self._ran[0]) != (address in self._ran[1])

    def _called_on_import(self, paths: Collection[str]) -> set[Address]:
        return {
            address
            for side, trace in zip(self._sides, self._traces, strict=True)
            for address in self._located(side, (each for each in trace.called_on_import if each[0] in paths))
        }

    def _beside(self, side: Sources, function: Definition) -> Iterator[Definition]:
        for chain in function.uses.globals:
            bound = side.binding(function.address.path, chain[0])
            yield from (each for each in bound if each.kind != "function")
        if owner := function.owner:
            yield owner
            yield from (m for m in owner.members if m.kind == "value" and m.short_name in function.uses.loaded)

    def _is_change(self, address: Address, *, with_imports: bool = False) -> bool:
        if address.name == "__all__" or not self._is_edited(address.path):
            return False
        old, new = (side.get(address) for side in self._sides)
        if old and new:
            return differ(old, new) and (with_imports or not old.kind == new.kind == "import")
        only, lacking = (old, self._sides[1]) if old else (new, self._sides[0])
        if only is None or (only.owner and not lacking.get(only.owner.address)):
            return False
        if only.owner and only.kind != "statement":
            return self._may_override(only)
        return only.kind == "statement" or _is_registered(only) or (with_imports and _is_for_its_effect(only))

    def _may_override(self, member: Definition) -> bool:
        """Else it is only there for code that changed too."""
        name = member.short_name
        lacking = next(side for side in self._sides if not side.get(member.address))
        having = next(side for side in self._sides if side is not lacking)
        inherited = (each for each in _inherited(lacking, member.owner) if each.short_name == name)
        if name == "__hash__" or any(not having.get(each.address) for each in inherited):
            return False  # it goes with `__eq__`; or it only moved down from a base, and neither side is without it
        if name.endswith("__") or not getattr(member.owner and member.owner.node, "bases", None):
            return name.endswith("__")
        paths = dict.fromkeys([member.address.path, *self.active])
        if any(each.owner and each.short_name == name for path in paths for each in lacking.definitions(path)):
            return True
        return not any(name in each.uses.loaded for each in having.definitions(member.address.path))

    def _runs_on_import(self, address: Address) -> bool:
        versions = [each for side in self._sides if (each := side.get(address))]
        return any(each.kind != "function" or (len(versions) == 1 and _is_registered(each)) for each in versions)

    def _is_edited(self, path: str) -> bool:
        old, new = (side.read(path) for side in self._sides)
        return old is not None and new is not None and old != new

    def _changed_words(self, address: Address) -> set[str]:
        old, new = (each.uses.words if (each := side.get(address)) else set() for side in self._sides)
        return old ^ new

    @cached_property
    def _ran_on_one_side(self) -> set[str]:
        old, new = ({each.name.removesuffix(".__init__").rpartition(".")[2] for each in ran} for ran in self._ran)
        return old ^ new

    @cached_property
    def _near_files(self) -> list[str]:
        folders = set(map(dirname, self.active))
        imported = sorted(filter(self._is_edited, {path for trace in self._traces for path in trace.imported}))
        imported.sort(
            key=lambda path: (path not in self.active, dirname(path) not in folders, -len(words([path]) & self._words))
        )
        return imported[:_MOST_IMPORTED_FILES]


def _inherited(side: Sources, owner: Definition | None, depth: int = 4) -> Iterator[Definition]:
    """The members of the bases that this class has on that side."""
    own = side.get(owner.address) if owner and depth else None
    for base in getattr(own.node, "bases", ()) if own else ():
        assert own
        for path, chain in side.follow(own.address.path, dotted(base)):
            for each in side.binding(path, chain[0]) if chain else ():
                yield from (*each.members, *_inherited(side, each, depth - 1))


def words(texts: Iterable[str]) -> set[str]:
    return {word.lower().removesuffix("s") for text in texts for word in _WORD.findall(text)}


def _is_registered(definition: Definition) -> bool:
    """A decorator with arguments often puts its function in a table, where it acts though nothing names it."""
    return any(hasattr(each, "func") for each in getattr(definition.node, "decorator_list", ()))


def _is_for_its_effect(definition: Definition) -> bool:
    return definition.kind == "import" and "." in definition.address.name
