"""Mixtures of two environments, and the fewest packages whose change causes the failure."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisector.model.build import Candidate
from bisector.model.errors import CancelledError
from bisector.model.observation import Verdict
from bisector.oracle import Finding, Oracle, Timeline, bisect, reduce

PYTHON = "python"  # moves as a package does
_MIXTURES = 60

Versions = Mapping[str, str]


class Moves:
    """The packages that differ. A mixture is a set of them: those that have their bad version."""

    def __init__(self, good: Versions, bad: Versions, requires: Callable[[str, str], Sequence[Requirement]]) -> None:
        """`requires` gives what a name asks for at a version."""
        self.good, self.bad = good, bad
        self.names = sorted(name for name in {*good, *bad} if good.get(name) != bad.get(name))
        self._takes_along: dict[str, set[str]] = {name: set() for name in self.names}
        self._constrained: set[tuple[str, str]] = set()
        self._demands: set[tuple[str, str]] = set()  # those that a bad version makes
        for own, other in ((bad, good), (good, bad)):
            for name in filter(own.__contains__, self.names):
                for wanted in requires(name, own[name]):
                    needed = canonicalize_name(wanted.name)
                    # A demand that its own environment does not meet is evidently no obstacle.
                    if _meets(own.get(needed), wanted) and not _meets(other.get(needed), wanted):
                        first, second = (name, needed) if own is bad else (needed, name)
                        self._takes_along[first].add(second)
                        self._constrained.add((name, needed))
                        self._demands.update([(name, needed)] * (own is bad))

    def is_demanded(self, name: str, *, by: str) -> bool:
        return (by, name) in self._demands

    def without(self, name: str, moved: Iterable[str]) -> frozenset[str]:
        """These, less that one and those that would take it along."""
        return frozenset(each for each in moved if name not in self.installable([each]))

    def installable(self, names: Iterable[str]) -> frozenset[str]:
        """These, and those that must move with them."""
        moved, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in moved:
                moved.add(name)
                pending += self._takes_along[name]
        return frozenset(moved)

    def versions(self, moved: frozenset[str]) -> dict[str, str]:
        kept = {name: version for name, version in self.good.items() if name not in moved}
        return kept | {name: version for name, version in self.bad.items() if name in moved}

    def has_both_versions(self, name: str) -> bool:
        return name != PYTHON and all("://" not in side.get(name, "://") for side in (self.good, self.bad))

    def groups(self, likeliest_first: Sequence[str]) -> list[str]:
        """One name for each group that only moves as a whole, after the groups that it takes along."""
        reach = {name: self.installable([name]) for name in likeliest_first}
        members: dict[frozenset[str], list[str]] = {}
        for name in likeliest_first:
            members.setdefault(reach[name], []).append(name)
        order = (each for name in likeliest_first for each in sorted(reach[name], key=lambda n: (len(reach[n]), n)))
        return [self._leader(members[group]) for group in dict.fromkeys(reach[name] for name in order)]

    def _leader(self, group: Sequence[str]) -> str:
        """The one whose releases take the others along: by its metadata, or as torch takes its torchvision."""
        searchable = list(filter(self.has_both_versions, group)) or group
        free = [name for name in searchable if not any((other, name) in self._constrained for other in searchable)]
        return next((name for name in searchable if name in free or name == "torch"), searchable[0])


@dataclass(frozen=True)
class Blame:
    finding: Finding  # on the two mixtures below, or on the two ends where nobody is blamed
    needed: tuple[str, ...] = ()  # together they bring the failure; the first is searched further
    passing: frozenset[str] = frozenset()  # as `failing`, but for the first one's group
    failing: frozenset[str] = frozenset()
    is_minimal: bool = True
    held_back: Verdict | None = None  # of the bad environment with only the first one's group as it was


def find_blame(oracle: Oracle, moves: Moves, mixture: Callable[[frozenset[str]], Candidate]) -> Blame:
    good, bad = mixture(frozenset()), mixture(frozenset(moves.names))
    ends = Timeline([good, bad])
    unexplained = Finding("range", "untestable", "regression", ends, (0, 1), (0, 1))

    def flips(names: Sequence[str]) -> bool | None:
        return {"fail": True, "pass": False}.get(oracle.verdict(mixture(moves.installable(names))))

    oracle.seek_failure_of(bad)
    has_checked_ends = False
    try:
        # Ends that do as was said need no more runs, because the answer is confirmed. A metric needs their levels.
        is_plain = not oracle.criterion.metric and (oracle.verdict(good), oracle.verdict(bad)) == ("pass", "fail")
        if not is_plain and not (finding := bisect(oracle, ends, "regression")).span:
            return Blame(finding)
        has_checked_ends = True
        groups = moves.groups(_likeliest_first(moves.names, oracle, (good, bad)))
        for is_last in (False, True):  # once the bug has shown itself flaky, each verdict takes more runs
            kept, is_minimal = reduce(groups, flips, _MIXTURES)
            needed = sorted(kept, key=lambda name: not moves.has_both_versions(name))
            failing = moves.installable(needed)
            passing = moves.without(needed[0], failing)
            finding = bisect(oracle, Timeline([mixture(passing), mixture(failing)]), "regression")
            if finding.reason == "budget":
                raise CancelledError
            if finding.status != "found":
                continue
            # That each of the others is needed may rest on one lucky pass.
            are_needed = all(
                oracle.firm_verdict(mixture(moves.without(name, failing))) != "fail" for name in needed[1:]
            )
            if are_needed or is_last:
                blame = Blame(finding, tuple(needed), passing, failing, is_minimal and are_needed)
                with suppress(CancelledError):  # rule 11: another move may bring the same failure
                    blame = replace(blame, held_back=oracle.verdict(mixture(moves.without(needed[0], moves.names))))
                return blame
    except CancelledError:
        unchecked = replace(unexplained, status="inconclusive", reason="budget", span=None)
        return Blame(unexplained.as_range("budget") if has_checked_ends else unchecked)
    finding = bisect(oracle, ends, "regression")
    return Blame(finding.as_range() if finding.status == "found" else finding)


def _likeliest_first(names: Sequence[str], oracle: Oracle, ends: tuple[Candidate, Candidate]) -> list[str]:
    """Those of the traceback and the message, then those that were imported. A module is taken for its namesake."""
    failures = oracle.failures(ends[1])[:1]
    files = [frame.file.rpartition("site-packages/")[2] for each in failures for frame in reversed(each.frames)]
    files += [word for each in failures for word in re.findall(r"'([\w.]+)'", each.message)]
    files += sorted({module for end in ends for run in oracle.runs(end) for module in run.observation.modules})
    modules = dict.fromkeys(canonicalize_name(re.split("[/.]", file)[0]) for file in files)
    rank: dict[str, int] = {module: at for at, module in enumerate(modules)}
    return sorted(names, key=lambda name: (name == PYTHON, rank.get(name, len(rank))))


def _meets(version: str | None, wanted: Requirement) -> bool:
    if version is None or "://" in version:
        return version is not None
    # Local tags follow the variant of torch that is used here.
    return Requirement(re.sub(r"\+[\w.]+", "", str(wanted))).specifier.contains(version, prereleases=True)
