"""Find the definitions and the lines that flip the verdict, by grafting them from one build into the other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property

from bisector.cause.changes import Explanation, FileChanges, Side
from bisector.cause.diff import undo
from bisector.cause.experiments import Experiments
from bisector.cause.grafts.companions import traceback_of
from bisector.cause.grafts.definitions import Address, differ
from bisector.cause.grafts.graft import Grafter
from bisector.cause.grafts.moves import moved_files
from bisector.cause.grafts.ranking import Ranking
from bisector.cause.grafts.sources import Read, Sources
from bisector.cause.mixtures import Mixtures
from bisector.model.build import Candidate
from bisector.model.observation import Trace
from bisector.report.text import counted, first_few

# How many grafts each host gets in turn, until one flips.
_GRAFTS_OF_FUNCTIONS = (8, 10)
_GRAFTS_OF_IMPORTS = 4
_GRAFTS_OF_MODULES = 5
_GRAFTS_WITHIN_FILES = 6
_GRAFTS_IN_REVERSE = 3
_MOST_SHOWN = 8
_FEW_FILES = _FEW_DEFINITIONS = 16  # so few changes are sooner grafted than traced
_RUNS_OF_TRACING = 3  # two runs, each half as slow again
_NOT_CONFIRMED = "A graft flipped the verdict, but further experiments did not confirm it."
UNCONFIRMED = " The search stopped before that was narrowed and confirmed."


@dataclass(frozen=True)
class Deciding:
    """The definitions that flip the verdict, for a search among their versions."""

    grafters: Mapping[Side, Grafter]
    chosen: Mapping[Side, Sequence[Address]]  # by host, under that host's paths
    changed: Sequence[Address]  # all that ran and differ
    active: Sequence[str]  # the files whose functions ran
    moved: Mapping[str, str]  # each new path with its old one


class FunctionSearch:
    def __init__(
        self, experiments: Experiments, found: Explanation, repro_text: str, likely: Sequence[Address] = ()
    ) -> None:
        """`likely` flipped the verdict between two builds that lie further apart."""
        self._likely = likely
        self._experiments = experiments
        self._found = found
        self._failure = experiments.real_failure
        self._report = f"{repro_text}\n{self._failure.headline if self._failure else ''}"
        changes = experiments.changes
        old = Sources(lambda path: changes.swappable(Side.BEFORE, path))
        self._sources = old, old.reading(lambda path: changes.swappable(Side.AFTER, path))
        self._hosts = [experiments.failing, experiments.passing]  # a graft that mends the failure is a workaround
        self._rankings: dict[Side, Ranking] = {}
        self._mixtures: dict[Side, Mixtures] = {}

    def among_all(self) -> Deciding | None:
        """Among what ran; then among what importing did; then among whole modules."""
        # Where a pass takes a dozen runs, a host that mostly passes costs too much.
        hosts = self._hosts[: 1 if self._experiments.is_flaky else 2]
        for host, is_weak, found in self._flipping(hosts):
            with self._undone_unless_confirmed():
                if deciding := self._settle_found(self._on(host), found, is_weak=is_weak):
                    return deciding
        self._found.remarks.append(self._what_was_tried())
        return None

    def unconfirmed(self, runs: int) -> tuple[Mixtures, list[Address]] | None:
        """Definitions that flipped a host once, if about so many runs find any. Enough for a guess, and no more."""
        failing, passing = self._hosts
        if (few := self._few_loaded()) is not None or self._likely:
            addresses = list(self._likely) if few is None else few
            grafter = Grafter(self._sources[failing], self._sources[passing], [each.path for each in addresses])
            mixtures, budget = Mixtures(self._experiments, failing, grafter, addresses), min(runs, 1 + len(few or ()))
            mixtures.queue(addresses, self._likely or addresses[:1])
            if found := mixtures.find(budget):
                return mixtures, mixtures.fewest_within(found, runs)
            if few is not None and mixtures.all_were_harmless:
                return None
            runs -= budget
        runs -= _RUNS_OF_TRACING
        for host, budget in ((failing, runs - runs // 3), (passing, runs // 3)) if runs > 1 else ():
            self._queue_what_ran(host)
            if found := self._on(host).find(budget):
                return self._on(host), self._on(host).fewest_within(found, runs)
            if self._on(host).all_were_harmless:
                break
        return None

    def as_donor(self, host: Side, read: Read) -> Sources:
        """The files of a build between the two, under the paths that they have in the host."""
        moves = (lambda path: self._path_on(host.other, path)) if self._rankings else str  # only traces show moves
        return self._sources[host].reading(lambda path: read(path) if read(path) is not None else read(moves(path)))

    def within(self, files: FileChanges, hosts: Sequence[Side], *, is_proven: bool) -> bool:
        """Narrow files that flip the verdict. With `is_proven`, they are confirmed and the summary stands."""
        for host in hosts:
            mixtures, changed = self._taking(files, host)
            mixtures.queue(changed)
            if not (found := mixtures.find(_GRAFTS_WITHIN_FILES)):
                continue
            chosen = mixtures.fewest(found, lambda some: None)
            is_whole = all(each in chosen for each in changed if each.name or None not in files[each.path])
            if host == self._experiments.passing:
                other = self._taking(files, host.other)[0]
                if isinstance(reverse := other.flips(chosen, _GRAFTS_IN_REVERSE), list):
                    mixtures, chosen = other, reverse
            summary = self._found.summary if is_proven else None
            return self._settle(mixtures, chosen, summary, is_confirmed=is_proven and is_whole)
        return False

    def show_what_ran(self) -> None:
        """For when nothing flips: the changed functions that ran, the traceback's first."""
        host = self._experiments.failing
        ranking, mixtures = self._ranking(host), self._on(host)
        changed = sorted(ranking.that_ran, key=lambda each: each not in ranking.traceback)
        for address in changed[:_MOST_SHOWN]:
            own = mixtures.grafter.files([address]).get(address.path)
            self._found.changed_functions[address] = self._in_order(host, {address.path: own})

    def _what_was_tried(self) -> str:
        changed = self._ranking(self._experiments.failing).that_ran
        harmless = {
            each._replace(path=self._path_on(self._experiments.failing, each.path))
            for side in self._mixtures.values()
            for each in side.harmless
        }
        if not all(trace.imported for trace in self._experiments.traces):
            return "Not both builds could be traced."
        if not changed:
            return "No function that the repro calls differs between the two builds."
        tried = sum(each in harmless for each in changed)
        rest = "; the rest could not run there, or were not reached" if tried < len(changed) else ""
        ran = counted(len(changed), "changed definition")
        return f"Of {ran} that ran, {tried} had no effect in the other build{rest}."

    def _flipping(self, hosts: Sequence[Side]) -> Iterator[tuple[Side, bool, list[Address]]]:
        """Each find, and whether it lies outside the functions that ran."""
        for host in hosts:
            self._queue_what_ran(host)
        for budget in _GRAFTS_OF_FUNCTIONS:
            yield from ((host, False, found) for host in hosts if (found := self._on(host).find(budget)))
        for host in hosts:
            self._on(host).queue(self._ranking(host).on_import)
            if found := self._on(host).find(_GRAFTS_OF_IMPORTS):
                yield host, True, found
        for host in hosts:
            modules = self._new_mixtures(host)
            modules.queue(self._ranking(host).modules)
            if found := modules.find(_GRAFTS_OF_MODULES):
                yield host, True, self._inside(modules, modules.fewest(found, lambda some: None))

    def _queue_what_ran(self, host: Side) -> None:
        ranking = self._ranking(host)
        runnable_first = sorted(ranking.that_ran, key=lambda each: ranking.needs_other_binaries(each, host))
        self._on(host).queue(runnable_first, self._likely)

    def _few_loaded(self) -> list[Address] | None:
        """All that changed in the files that the repro loads, functions first, if that is little."""
        loaded, failing = self._experiments.clues.loaded, self._sources[self._experiments.failing]
        paths = [path for path in self._experiments.changes.python if path in loaded]
        if not loaded or len(paths) > _FEW_FILES:
            return None
        changed = Ranking(self._sources, (Trace(), Trace()), self._traceback(failing), self._report).in_files(paths)
        changed.sort(key=lambda each: getattr(failing.get(each), "kind", None) != "function")
        return changed if len(changed) <= _FEW_DEFINITIONS else None

    def _inside(self, modules: Mixtures, chosen: list[Address]) -> list[Address]:
        mixtures = self._on(modules.host)
        mixtures.dropped, mixtures.harmless = [], []
        mixtures.queue(self._ranking(modules.host).in_files(each.path for each in chosen))
        return mixtures.find(_GRAFTS_WITHIN_FILES) or chosen

    def _settle_found(self, mixtures: Mixtures, found: list[Address], *, is_weak: bool) -> Deciding | None:
        experiments, host = self._experiments, mixtures.host

        def record(some: Sequence[Address]) -> None:
            self._record(mixtures, some, mixtures.candidate(some), None, UNCONFIRMED)

        record(mixtures.completed(found))
        chosen = mixtures.fewest(found, record)
        translated = [each._replace(path=self._path_on(host.other, each.path)) for each in chosen]
        reverse = self._on(host.other).flips(translated, _GRAFTS_IN_REVERSE)
        on_both = {host: chosen, host.other: reverse if isinstance(reverse, list) else translated}
        if isinstance(reverse, list):
            mixtures = self._on(experiments.failing)
        elif experiments.is_flaky or (is_weak and reverse is not None and host == experiments.failing):
            return None  # any edit may hide a failure that depends on timing or on the state of memory
        elif reverse is not None and host == experiments.passing:
            return None  # the failing build fails without it, so a broken graft may only look like the failure
        if not self._settle(mixtures, on_both[mixtures.host], None, is_confirmed=False):
            return None
        if isinstance(reverse, Side):
            self._found.remarks.append(
                f"The opposite graft does not flip {experiments.name(host.other)}, so another change has a part too."
            )
        ranking = self._ranking(host)
        grafters = {side: self._on(side).grafter for side in Side}
        return Deciding(grafters, on_both, ranking.related, ranking.active, self._moved)

    def _settle(
        self, mixtures: Mixtures, chosen: Sequence[Address], summary: str | None, *, is_confirmed: bool
    ) -> bool:
        """Down to the lines, and confirmed as a boundary is."""
        fewest, is_part = mixtures.fewest_lines(chosen, self._report)
        whole, is_confirmed = mixtures.candidate(chosen), is_confirmed and not is_part
        for candidate in [whole] if is_confirmed or fewest == whole else [fewest, whole]:
            if is_confirmed or self._experiments.confirms(mixtures.host, candidate):
                self._record(mixtures, chosen, candidate, summary, "")
                self._found.is_workaround = mixtures.host == self._experiments.failing
                return True
        return False

    def _record(
        self, mixtures: Mixtures, chosen: Sequence[Address], graft: Candidate, summary: str | None, caveat: str
    ) -> None:
        host, own = mixtures.host, mixtures.grafter.host
        grafted = own.with_files(graft.patch.files)
        kept = [each for each in chosen if not each.name or differ(own.get(each), grafted.get(each))]
        names = list(dict.fromkeys(f"`{each.name}`" if each.name else each.path for each in kept))
        what = " and ".join(names) if len(names) <= 2 else first_few(names, 4)
        paths = sorted(graft.patch.files, key=lambda path: all(path != each.path for each in kept))
        files = self._in_order(host, {path: graft.patch.files[path] for path in paths})
        self._found.conclude("python", summary or self._experiments.flips_sentence(host, what) + caveat, files)
        self._found.functions = [each for each in kept if each.name and not caveat]

    @contextmanager
    def _undone_unless_confirmed(self) -> Iterator[None]:
        before = copy(self._found)
        yield
        if self._found.summary.endswith(UNCONFIRMED):
            self._found.conclude(before.kind, before.summary, before.files)
            self._found.remarks += [_NOT_CONFIRMED] * (_NOT_CONFIRMED not in self._found.remarks)

    def _in_order(self, host: Side, grafted: Mapping[str, bytes | None]) -> FileChanges:
        wheel = self._experiments.changes.wheels[host]
        pairs = {path: (wheel.get(path), content) for path, content in grafted.items()}
        return {path: (pair[host], pair[host.other]) for path, pair in pairs.items()}

    def _taking(self, files: FileChanges, host: Side) -> tuple[Mixtures, list[Address]]:
        """A donor that is the host with only this change made or undone. The files may be a commit's."""
        own, changed = self._sources[host], {}
        for path, pair in files.items():
            edited = undo(own.read(path), pair[host.other], pair[host])
            changed[path] = pair[host.other] if edited == own.read(path) else edited
        donor = own.with_files(changed)
        failing = own if host == self._experiments.failing else donor
        ranking = Ranking((own, donor), (Trace(), Trace()), self._traceback(failing), self._report)
        addresses = ranking.in_files(files)
        return Mixtures(self._experiments, host, Grafter(own, donor, list(files)), addresses), addresses

    def _on(self, host: Side) -> Mixtures:
        if host not in self._mixtures:
            self._mixtures[host] = self._new_mixtures(host)
        return self._mixtures[host]

    def _new_mixtures(self, host: Side) -> Mixtures:
        ranking = self._ranking(host)
        grafter = Grafter(self._sources[host], self._seen_from(host, host.other), ranking.active)
        return Mixtures(self._experiments, host, grafter, ranking.related)

    def _ranking(self, host: Side) -> Ranking:
        if host not in self._rankings:
            traces = [
                trace.model_copy(update={"called": [(self._path_on(host, path), at) for path, at in trace.called]})
                for trace in self._experiments.traces
            ]
            frames = self._traceback(self._sources[self._experiments.failing])
            traceback = [each._replace(path=self._path_on(host, each.path)) for each in frames]
            sides = [self._seen_from(host, side) for side in Side]
            self._rankings[host] = Ranking(sides, traces, traceback, self._report)
        return self._rankings[host]

    def _traceback(self, failing: Sources) -> list[Address]:
        return traceback_of(self._failure, failing) if self._failure else []

    def _seen_from(self, host: Side, side: Side) -> Sources:
        """One build's files, under the paths that they have in the host."""
        own = self._sources[side]
        return own if side == host else own.reading(lambda path: own.read(self._path_on(side, path)))

    def _path_on(self, side: Side, path: str) -> str:
        if side == Side.BEFORE:
            return self._moved.get(path, path)
        return next((new for new, old in self._moved.items() if old == path), path)

    @cached_property
    def _moved(self) -> dict[str, str]:
        old, new = (dict.fromkeys(path for path, _ in trace.called) for trace in self._experiments.traces)
        return moved_files(*self._sources, old, new)
