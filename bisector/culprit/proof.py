"""Search the commits by laying each one's Python over one wheel's binaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bisector.culprit.casebook import Casebook, Explanation
from bisector.culprit.history import History, Landing
from bisector.culprit.lab import Lab
from bisector.culprit.sides import Side
from bisector.culprit.swaps import fewest, label_for
from bisector.culprit.trees import Tree, differing
from bisector.model.build import Subject
from bisector.report.text import counted, first_few

_MIXTURES_OF_ONE_COMMIT = 4
_MIXTURES_WITH_EARLIER_ONES = 10


@dataclass(frozen=True)
class _Flip:
    """A commit's tree and its parent's, which behave differently on the host's binaries."""

    host: Side
    parent: Tree
    tree: Tree
    landing: Landing


class Proof:
    def __init__(self, lab: Lab, book: Casebook, history: History, trees: Sequence[Tree]) -> None:
        self._lab = lab
        self._book = book
        self._history = history
        self._trees = trees

    def attempt(self) -> None:
        """Sets the book's culprit, or says there how far the experiments came."""
        host = self._choose_host() if len(self._trees) > 1 else None
        flip = None if host is None else self._search(host)
        if flip is None:
            return
        if doubt := self._doubt(flip):
            self._book.binaries_matter = True
            self._book.remarks.append(f"The verdict flips at {flip.tree.sha[:12]} {self._where(flip.host)}, {doubt}.")
            return
        self._book.culprit = flip.tree.sha
        self._name_files(flip)
        self._name_partners(flip)

    def _choose_host(self) -> Side | None:
        """The controls: on its binaries the old tree behaves as the old build, and the new tree as the new."""
        # Newer binaries first: they more often still have what older Python calls than the other way round.
        hosts = [host for host in (Side.AFTER, Side.BEFORE) if self._lab.acts_as(self._end(host, host)) == host]
        return self._lab.controls(hosts, lambda host: self._end(host, host.other)).flipped

    def _search(self, host: Side) -> _Flip | None:
        trees = list(self._trees)
        self._corner(trees)
        self._book.explanation = Explanation("python", f"The Python of these commits decides {self._where(host)}.")
        while True:
            finding = self._lab.search([self._on(host, tree) for tree in trees])
            low, high = finding.conclusion.before, finding.conclusion.after
            if low is not None and high is not None:
                self._corner(trees[low : high + 1])
            self._lab.investigation.cancel.check()
            if low is None or high is None:
                self._book.cornered = []
                self._book.explanation = Explanation("unknown", "Further runs did not bear out the controls.")
                return None
            if undone := self._undone_at(host, trees, high):
                trees = trees[undone:]
                self._corner(trees)
                continue
            for note in finding.notes:
                self._lab.investigation.note(note)
            landing = trees[high].landing
            if finding.conclusion.status == "found" and landing:
                return _Flip(host, trees[low], trees[high], landing)
            self._book.remarks.append(
                f"It flips within {counted(high - low, 'commit')} {self._where(host)}, but no run could tell at which."
            )
            return None

    def _undone_at(self, host: Side, trees: Sequence[Tree], flipped: int) -> int | None:
        """The last tree that is known to behave as before again. The build's behaviour comes from a later flip."""
        landing = trees[flipped].landing
        revert = landing and self._history.revert_of(landing)
        for at in range(len(trees) - 2, flipped, -1):
            subject = self._on(host, trees[at])
            is_telling = self._lab.has_run(subject) or (revert and revert.sha == trees[at].sha)
            if is_telling and self._lab.stays(subject, Side.BEFORE):
                if landing:
                    self._book.remarks.append(
                        f"An earlier flip, by {landing.sha[:12]}, was undone by {trees[at].sha[:12]} or before it."
                    )
                return at
        return None

    def _doubt(self, flip: _Flip) -> str | None:
        """No wheel has this commit's own binaries, so those of the other wheel must not tell another story."""
        lab, other = self._lab, flip.host.other
        if not (lab.changes.native or lab.changes.dependencies):
            return None
        sides = (self._on(other, flip.parent), self._on(other, flip.tree))
        if flip.landing.native_paths:
            if lab.acts_as(sides[flip.host]) == flip.host and lab.acts_as(sides[other]) == other:
                return None
            return "but that commit also changes native code, and the flip does not show on the other wheel's binaries"
        seen = lab.acts_as(sides[flip.host])
        if seen is None:
            seen = lab.acts_as(self._end(other, flip.host))
        if seen != other or self._has_binaries_of_host(flip):
            return None
        return "but not on the other wheel's, so a native commit or a dependency may be what made the change"

    def _has_binaries_of_host(self, flip: _Flip) -> bool:
        at, landings = self._history.position(flip.tree.sha), self._history.landings
        between = landings[at + 1 :] if flip.host == Side.AFTER else landings[:at]
        # Binaries that changed with no commit to show for it may have done so at any time.
        is_accounted_for = any(each.native_paths for each in landings) and not self._lab.changes.dependencies
        return is_accounted_for and not self._history.detour and not any(each.native_paths for each in between)

    def _name_files(self, flip: _Flip) -> None:
        """The fewest of the commit's files that flip its parent."""
        own = self._lab.clues.likeliest_first(differing(flip.parent, flip.tree))
        self._explain(flip, own)
        mix = partial(self._part, flip, flip.parent)
        fewest(self._lab, own, mix, Side.AFTER, _MIXTURES_OF_ONE_COMMIT, partial(self._explain, flip))

    def _name_partners(self, flip: _Flip) -> None:
        """Earlier commits of the range without which this one's files change nothing."""
        lab, first, own = self._lab, self._trees[0], differing(flip.parent, flip.tree)
        earlier = lab.clues.likeliest_first(set(differing(first, flip.parent)) - set(own))
        if not (earlier and lab.stays(self._part(flip, first, own), Side.BEFORE)):
            return
        needed, is_minimal = fewest(
            lab, earlier, lambda some: self._part(flip, first, [*own, *some]), Side.AFTER, _MIXTURES_WITH_EARLIER_ONES
        )
        what = "earlier commits"
        if is_minimal:
            before = self._history.landings[: self._history.position(flip.tree.sha)]
            self._book.partners = [each.sha for each in before if each.edits.keys() & set(needed)]
            what = f"the change to {first_few(needed)} ({first_few([sha[:12] for sha in self._book.partners])})"
        self._book.remarks.append(f"The behaviour flips there, but that commit is not enough alone: it needs {what}.")

    def _explain(self, flip: _Flip, paths: Sequence[str]) -> None:
        old, new = (build.version for build in self._lab.builds)
        summary = (
            f"With the Python of commit {flip.tree.sha[:12]} the repro behaves as on {new}, and with its parent's as "
            f"on {old}, both {self._where(flip.host)}."
        )
        files = {path: (flip.parent.files[path], flip.tree.files[path]) for path in paths}
        self._book.explanation = Explanation("python", summary, files)

    def _corner(self, trees: Sequence[Tree]) -> None:
        self._book.cornered = [tree.sha for tree in trees[1:]]

    def _end(self, host: Side, side: Side) -> Subject:
        return self._on(host, self._trees[0 if side == Side.BEFORE else -1])

    def _on(self, host: Side, tree: Tree) -> Subject:
        return self._lab.with_files(host, f"commit {tree.sha[:12]}", tree.files)

    def _part(self, flip: _Flip, base: Tree, paths: Sequence[str]) -> Subject:
        label = f"commit {base.sha[:12]} with {label_for(paths)} of {flip.tree.sha[:12]}"
        return self._lab.with_files(flip.host, label, base.files | {path: flip.tree.files[path] for path in paths})

    def _where(self, host: Side) -> str:
        return f"on the binaries of {self._lab.builds[host].version}"
