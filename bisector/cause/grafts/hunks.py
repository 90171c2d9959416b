"""The stretches of lines in which two versions of some definitions differ, and versions that take only some."""

import ast
import difflib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from bisector.cause.grafts.definitions import Address, Definition, parse
from bisector.cause.grafts.graft import Grafter
from bisector.cause.grafts.ranking import words
from bisector.cause.grafts.splice import indented
from bisector.cause.grafts.syntax import Uses, shape

_SHORT = 8  # lines


class Hunk(NamedTuple):
    address: Address
    start: int  # a slice of the host's version
    end: int
    first: int  # where `lines` begin in the donor's version
    lines: tuple[bytes, ...]  # what the donor has in its place

    @property
    def size(self) -> int:
        return self.end - self.start + len(self.lines)


class Hunks:
    def __init__(self, grafter: Grafter, chosen: Sequence[Address]) -> None:
        self._grafter = grafter
        self._chosen = chosen
        self._versions: dict[Address, tuple[list[bytes], Definition]] = {}
        for address in chosen:
            old, new = grafter.host.get(address), grafter.donor.get(address)
            if old and new and old.kind == new.kind and old.kind in ("function", "value", "statement"):
                self._versions[address] = indented(old, new.indent, old.span), new
        self.all = [hunk for address in self._versions for hunk in self._effective(address)]

    def by_statement(self, hunk: Hunk) -> list[Hunk]:
        """A long one as the statements that it removes and those that it adds."""
        if hunk.size <= _SHORT:
            return [hunk]
        (old, new), address = self._versions[hunk.address], hunk.address
        removed = _statements(self._grafter.host.get(address), old[hunk.start : hunk.end], hunk.start)
        added = _statements(new, hunk.lines, hunk.first)
        return [
            *(Hunk(address, hunk.start + start, hunk.start + end, 0, ()) for start, end in removed),
            *(Hunk(address, hunk.end, hunk.end, hunk.first + start, hunk.lines[start:end]) for start, end in added),
        ]

    def likeliest_first(self, hunks: Iterable[Hunk], report: str) -> list[Hunk]:
        """By the words that they share with the repro and its failure, for their size."""
        wanted = words([report])

        def shared(hunk: Hunk) -> float:
            lines = (*self._versions[hunk.address][0][hunk.start : hunk.end], *hunk.lines)
            return len(wanted & words(line.decode(errors="replace") for line in lines)) / math.sqrt(hunk.size)

        return sorted(hunks, key=shared, reverse=True)

    def files(self, taken: Collection[Hunk]) -> dict[str, bytes | None] | None:
        """The graft with only these. None where that is sure to fail."""
        donor: dict[str, list[bytes]] = {}
        for address, (old, new) in sorted(self._versions.items(), key=lambda each: each[1][1].span, reverse=True):
            lines = _applied(old, [hunk for hunk in taken if hunk.address == address])
            if not _is_sound(lines, old, new):
                return None
            donor.setdefault(address.path, list(new.lines))[slice(*new.span)] = lines
        mixed = self._grafter.donor.with_files({path: b"".join(lines) for path, lines in donor.items()})
        return self._grafter.with_donor(mixed).files(self._chosen)

    def _effective(self, address: Address) -> list[Hunk]:
        """Less those that only change comments, docstrings, annotations or the layout."""
        old, new = self._versions[address]
        hunks = list(_differences(address, old, indented(new, new.indent, new.span)))
        goal = _shape_of(_applied(old, hunks))
        for size in (1, 2):  # a bracket opens in one and closes in the next
            for at in reversed(range(len(hunks))):
                rest = hunks[:at] + hunks[at + size :]
                if _shape_of(_applied(old, rest)) == goal:
                    hunks = rest
        return hunks


def _differences(address: Address, old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Hunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "replace" and end - start == last - first <= 4:
            yield from (
                Hunk(address, start + at, start + at + 1, first + at, (new[first + at],)) for at in range(end - start)
            )
        elif tag != "equal":
            yield Hunk(address, start, end, first, tuple(new[first:last]))


def _statements(definition: Definition | None, lines: Sequence[bytes], offset: int) -> list[tuple[int, int]]:
    """Slices of these lines of a definition, cut where its least indented statements begin."""
    nodes = [each for each in ast.walk(definition.node) if isinstance(each, ast.stmt)] if definition else []
    begins = {node.lineno - 1 - definition.span[0] - offset: node.col_offset for node in nodes if definition}
    depths = {
        at: depth for at, depth in begins.items() if 0 <= at < len(lines) and b"elif" not in lines[at].split()[:1]
    }
    cuts = [at for at in sorted(depths) if depths[at] == min(depths.values())][1:]
    return list(pairwise([0, *cuts, len(lines)])) if lines else []


def _applied(old: Sequence[bytes], hunks: Sequence[Hunk]) -> list[bytes]:
    lines = list(old)
    for hunk in sorted(hunks, reverse=True):
        lines[hunk.start : hunk.end] = hunk.lines
    return lines


def _standing_alone(lines: Sequence[bytes]) -> bytes:
    return b"".join([b"if True:\n"] * (bool(lines) and lines[0][:1] in b" \t") + list(lines))


def _shape_of(lines: Sequence[bytes]) -> object:
    try:
        return shape(parse(_standing_alone(lines)))
    except SyntaxError:
        return None


def _is_sound(lines: Sequence[bytes], old: Sequence[bytes], new: Definition) -> bool:
    """Whether it is Python, and reads no variable whose assignment was left out."""
    try:
        mixed, before = (Uses([parse(_standing_alone(each))]) for each in (lines, old))
    except SyntaxError:
        return False
    known = {chain[0] for version in (before, new.uses) for chain in version.globals}
    return all(chain[0] in known for chain in mixed.globals)
