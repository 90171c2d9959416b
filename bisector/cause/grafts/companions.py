"""Changes that belong together: from the code before a graft is tried, and from its traceback after it has failed."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from bisector.cause.grafts.definitions import Address, Definition, differ
from bisector.cause.grafts.graft import Grafter
from bisector.cause.grafts.sources import Sources
from bisector.cause.grafts.syntax import Call, dotted
from bisector.model.failure import Failure

_NAMED = re.compile(r"'(\w+)'|(\w+)(?:\.__\w+__)?\(\)")
_MISSING = re.compile(r"(?:no attribute|name|keyword argument) '(\w+)'")
_SCHEMA = re.compile(r"\s*(?:\w+::)?(\w+)\(")


class Companions:
    def __init__(self, grafter: Grafter, changed: Iterable[Address]) -> None:
        self._grafter = grafter
        self._host, self._donor = grafter.host, grafter.donor
        pairs = {each: (self._host.get(each), self._donor.get(each)) for each in changed}
        self._pairs = {address: (old, new) for address, (old, new) in pairs.items() if old and new}
        self._known: dict[Address, list[Address]] = {}

    def completed(self, chosen: Iterable[Address], banned: Collection[Address]) -> list[Address]:
        found = [each for each in dict.fromkeys(chosen) if each not in banned]
        for address in found:
            if address not in self._known:
                self._known[address] = list(self._of(address))
            found += [each for each in self._known[address] if each not in found and each not in banned]
        return found

    def lacking(self, chosen: Sequence[Address], failure: Failure) -> list[Address]:
        """What the error names, and what it went through since it last left the graft, if the donor's differs."""
        grafted = set(self._grafter.with_needs(chosen))
        named = _named(failure)
        found = [
            address
            for address, (old, new) in self._pairs.items()
            if _callee(new) in named or named & (new.uses.stored ^ old.uses.stored)
        ]
        for address in self._traceback(chosen, failure):
            if address in grafted or Address(address.path) in grafted:
                break
            if (new := self._donor.get(address)) and new.kind == "function" and differ(self._host.get(address), new):
                found.append(address)
                break
        return [each for each in dict.fromkeys(found) if each not in grafted]

    def at_fault(self, chosen: Sequence[Address], failure: Failure) -> list[Address]:
        """Those that remove or newly use what the error misses, and those behind the traceback's innermost graft."""
        missing = set(_MISSING.findall(failure.message.partition("\n")[0]))
        brought = {each: set(self._grafter.with_needs([each])) for each in chosen}
        if removers := [
            each for each in chosen if each.name.rpartition(".")[2] in missing and not self._donor.get(each)
        ]:
            return removers
        users = [each for each in chosen if any(missing & self._new_words(one) for one in brought[each])]
        for address in self._traceback(chosen, failure):
            if address in brought:
                return [address, *users]
            if guilty := [each for each in chosen if brought[each] & {address, Address(address.path)}]:
                return [*guilty, *users]
        return users

    def _new_words(self, address: Address) -> set[str]:
        old, new = (each.uses.words if (each := side.get(address)) else set() for side in (self._host, self._donor))
        return new - old

    def _traceback(self, chosen: Sequence[Address], failure: Failure) -> list[Address]:
        return traceback_of(failure, self._host.with_files(self._grafter.files(chosen)))

    def _of(self, address: Address) -> Iterator[Address]:
        old, new = self._host.get(address), self._donor.get(address)
        for other, (stays, would_be) in self._pairs.items() if old and new else ():
            assert old and new
            if other != address and (
                _cannot_call(new, stays, would_be)
                or _cannot_call(stays, new, old)
                or _reads_unset(new, would_be, self._host)
                or _reads_unset(stays, old, self._donor)
                or _is_declared_by(new, would_be)
                or _is_declared_by(would_be, new)
                or _follows_the_base((old, new), (stays, would_be))
                or _follows_the_base((stays, would_be), (old, new))
            ):
                yield other


def traceback_of(failure: Failure, sources: Sources) -> list[Address]:
    """The package's definitions in it, the innermost first."""
    modules = ((sources.module(each.file.rpartition("site-packages/")[2]), each.line) for each in failure.frames[::-1])
    found = (module.at(line) for module, line in modules if module and line)
    return list(dict.fromkeys(each.address for each in found if each))


def _named(failure: Failure) -> set[str]:
    return {quoted or called for quoted, called in _NAMED.findall(failure.message.partition("\n")[0])}


def _cannot_call(caller: Definition, callee: Definition, meant: Definition) -> bool:
    """Whether a call that suits `meant` does not suit `callee`, which is its other version."""
    if callee.signature is None or meant.signature is None or callee.signature == meant.signature:
        return False
    calls = _calls(caller, _callee(callee))
    return any(meant.signature.accepts(call) and not callee.signature.accepts(call) for call in calls)


def _reads_unset(reader: Definition, writer: Definition, other_version: Sources) -> bool:
    """Whether it reads an attribute that `writer` sets, and that nothing sets in the other version of that file."""
    shared = (reader.uses.loaded & writer.uses.stored) - reader.uses.stored
    module = other_version.module(writer.address.path) if shared else None
    counterpart = other_version.get(reader.address)
    return bool(module and shared - module.attributes - (counterpart.uses.loaded if counterpart else set()))


def _is_declared_by(function: Definition, statement: Definition) -> bool:
    """Whether it calls or implements an operator whose schema, as in "add(Tensor x) -> Tensor", the statement gives."""
    if statement.kind != "statement" or function.kind != "function":
        return False
    operators = {found[1] for text in statement.uses.strings if (found := _SCHEMA.match(text))}
    return not operators.isdisjoint({*function.uses.strings, *(call.callee for call in function.uses.calls)})


def _follows_the_base(owner: tuple[Definition, Definition], method: tuple[Definition, Definition]) -> bool:
    return (
        method[0].owner is owner[0]
        and _bases(owner[0]) != _bases(owner[1])
        and any(call.callee == "super" for each in method for call in each.uses.calls)
    )


def _calls(caller: Definition, name: str) -> list[Call]:
    names = (name, "__init__") if caller.owner and name in _bases(caller.owner) else (name,)
    return [call for call in caller.uses.calls if call.callee in names]


def _callee(definition: Definition) -> str:
    """The name by which it is called."""
    is_constructor = definition.short_name in ("__init__", "__new__")
    return (definition.owner if is_constructor and definition.owner else definition).short_name


def _bases(definition: Definition) -> list[str]:
    return [name for base in getattr(definition.node, "bases", ()) for name in dotted(base)[-1:]]
