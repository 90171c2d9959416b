"""Experiments with grafts on one host: find some that flip it, then the fewest definitions, then the fewest lines."""

from collections.abc import Callable, Iterable, Sequence

from bisector.cause.changes import Side
from bisector.cause.experiments import Experiments
from bisector.cause.grafts.companions import Companions
from bisector.cause.grafts.definitions import Address
from bisector.cause.grafts.graft import Grafter
from bisector.cause.grafts.hunks import Hunk, Hunks
from bisector.model.build import Candidate
from bisector.model.digest import digest
from bisector.report.text import counted
from bisector.timelines.commits import Files

_BATCHES = (4, 12, 32, 96, 288)  # a small graft is likelier to run, and cheaper to reduce
_MOST_ADDITIONS = 2  # to one batch that fails in another way, before its definitions are dropped instead
_MOST_REPAIRS = 4  # of either kind, before it is halved too
_MIXTURES_OF_DEFINITIONS = 16
_MIXTURES_OF_COMPANIONS = 8
_MIXTURES_OF_HUNKS = 6
_MIXTURES_OF_STATEMENTS = 4


class Mixtures:
    def __init__(self, experiments: Experiments, host: Side, grafter: Grafter, changed: Sequence[Address]) -> None:
        self.host = host
        self.grafter = grafter
        self._experiments = experiments
        self._companions = Companions(grafter, changed)
        self._batches: list[list[Address]] = []
        self.harmless: list[Address] = []  # grafted together, they left the host as it was
        self.dropped: list[Address] = []  # the host cannot run them

    @property
    def all_were_harmless(self) -> bool:
        return not (self._batches or self.dropped)

    def queue(self, addresses: Sequence[Address], first: Sequence[Address] = ()) -> None:
        """The likeliest first. Those that are also in `first` are tried before the others, by themselves."""
        known, rest = [each for each in addresses if each in first], [each for each in addresses if each not in first]
        self._batches = [known] * bool(known)
        for size in (*_BATCHES, len(rest)):
            self._batches += [rest[:size]] * bool(rest)
            rest = rest[size:]

    def find(self, budget: int) -> list[Address] | None:
        """Definitions that flip the host, the latest batch first. A later call goes on where this one stopped."""
        repairs = 0
        tried: set[Candidate] = set()
        while self._batches and len(tried) < budget:
            batch = [each for each in self._batches.pop(0) if each not in self.dropped]
            if not batch:
                continue
            chosen = self.completed([*batch, *self.harmless])
            candidate = self.candidate(chosen)
            tried |= {candidate} if candidate.experiment else set()
            side = self._experiments.acts_as(candidate)
            if side == self.host.other:
                return list(dict.fromkeys([*batch, *self.harmless]))
            if side == self.host:
                self.harmless, repairs = list(dict.fromkeys([*self.harmless, *batch])), 0
                continue
            lacking, at_fault = self._repairs(chosen, candidate)
            at_fault, repairs = [each for each in at_fault if each not in self.harmless], repairs + 1
            if lacking and repairs <= _MOST_ADDITIONS:
                self._batches.insert(0, [*batch, *lacking])
                continue
            self.dropped += at_fault
            batch = [each for each in batch if each not in at_fault]
            if at_fault and repairs <= _MOST_REPAIRS:
                self._batches.insert(0, batch)
            elif at_fault or len(batch) > 1:
                self._batches[:0] = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                repairs = _MOST_ADDITIONS
            else:
                self.dropped += batch
        return None

    def flips(self, chosen: Sequence[Address], budget: int) -> list[Address] | Side | None:
        """These and what they turn out to lack, if that flips the host. Else the host if it is unmoved."""
        for _ in range(budget):
            chosen = self._companions.completed(chosen, ())
            side = self._experiments.acts_as(self.candidate(chosen))
            if side is not None:
                return side if side == self.host else list(chosen)
            if not (lacking := self._repairs(chosen, self.candidate(chosen))[0]):
                break
            chosen = [*chosen, *lacking]
        return None

    def fewest_within(self, found: Sequence[Address], budget: int) -> list[Address]:
        """Each with its companions, which keep the mixtures running."""
        kept, _ = self._experiments.fewest(
            found, lambda some: self.candidate(self.completed(some)), self.host.other, budget
        )
        return self.completed(kept)

    def fewest(self, found: Sequence[Address], on_fewer: Callable[[Sequence[Address]], None]) -> list[Address]:
        """First with each one's companions, which keep the mixtures running; then those are put to the test too."""
        goal, fewest = self.host.other, self._experiments.fewest

        def with_companions(some: Sequence[Address]) -> Candidate:
            return self.candidate(self.completed(some))

        kept, _ = fewest(
            found, with_companions, goal, _MIXTURES_OF_DEFINITIONS, lambda some: on_fewer(self.completed(some))
        )
        if (whole := self.completed(kept)) == kept:
            return kept
        return fewest(whole, self.candidate, goal, _MIXTURES_OF_COMPANIONS, on_fewer)[0]

    def fewest_lines(self, chosen: Sequence[Address], report: str) -> tuple[Candidate, bool]:
        """The smallest graft of these that flips the host, and whether it leaves any of their changes out."""
        hunks = Hunks(self.grafter, chosen)

        def mix(some: Sequence[Hunk]) -> Candidate | None:
            files = hunks.files(some)
            part = f"{counted(len(some), 'hunk')} ({digest(repr(sorted(some)))[:4]}) of {_label(chosen)}"
            return None if files is None else self.with_files(part, files)

        def fewest(among: Iterable[Hunk], budget: int) -> list[Hunk]:
            return self._experiments.fewest(hunks.likeliest_first(among, report), mix, self.host.other, budget)[0]

        kept = fewest(hunks.all, _MIXTURES_OF_HUNKS)
        is_part = len(kept) < len(hunks.all)
        if len(statements := [each for hunk in kept for each in hunks.by_statement(hunk)]) > len(kept):
            kept = fewest(statements, _MIXTURES_OF_STATEMENTS)
            is_part |= len(kept) < len(statements)
        return (mix(kept) if kept else None) or self.candidate(chosen), is_part

    def completed(self, chosen: Iterable[Address]) -> list[Address]:
        return self._companions.completed(chosen, self.dropped)

    def candidate(self, chosen: Sequence[Address]) -> Candidate:
        return self.with_files(_label(chosen), self.grafter.files(chosen))

    def with_files(self, label: str, files: Files) -> Candidate:
        return self._experiments.with_files(self.host, f"{'old' if self.host == Side.AFTER else 'new'} {label}", files)

    def _repairs(self, chosen: Sequence[Address], candidate: Candidate) -> tuple[list[Address], list[Address]]:
        """For a graft that fails in another way: what it seems to lack, and what it seems unable to run."""
        failure = self._experiments.other_failure(candidate)
        if failure is None:
            return [], []
        lacking = [each for each in self._companions.lacking(chosen, failure) if each not in self.dropped]
        return lacking, self._companions.at_fault(chosen, failure)


def _label(chosen: Sequence[Address]) -> str:
    if len(chosen) == 1:
        return chosen[0].name or chosen[0].path
    return f"{len(chosen)} definitions ({digest(sorted(chosen))[:4]})"
