"""Search the commits by laying each one's Python over one wheel's binaries, and decide what a flip proves."""

from collections.abc import Sequence
from functools import partial

from bisector.cause.changes import Explanation, Side
from bisector.cause.diff import undo
from bisector.cause.experiments import Experiments, label_for
from bisector.cause.flips import FlipSearch
from bisector.cause.suspects import native_paths
from bisector.git.history import History
from bisector.model.build import Candidate
from bisector.model.events import Notes
from bisector.oracle.bisect import halve
from bisector.report.text import first_few
from bisector.timelines.commits import CommitTimeline, Trees

_MIXTURES_OF_ONE_COMMIT = 4
_MIXTURES_WITH_EARLIER_ONES = 10


class CulpritSearch:
    def __init__(
        self, experiments: Experiments, history: History, trees: Trees, found: Explanation, notes: Notes
    ) -> None:
        self._experiments = experiments
        self._history = history
        self._trees = trees
        self._found = found

        def laid_over(host: Side, label: str, at: int) -> Candidate:
            return experiments.with_files(host, label, trees.files(at))

        self._on = {
            host: CommitTimeline(
                trees.shas, experiments.sides[host], partial(laid_over, host), experiments.is_lookalike
            )
            for host in Side
        }
        self._flips = FlipSearch(experiments, history, self._on, found, notes)

    def run(self) -> None:
        """Names the culprit, or records how far the experiments came."""
        # Newer binaries first: they more often still have what older Python calls than the other way round.
        host = self._flips.choose_host([Side.AFTER, Side.BEFORE]) if len(self._trees) > 1 else None
        if host is None:
            return
        self._found.conclude("python", f"The Python of these commits decides {self._where(host)}.")
        at = self._flips.find(host, self._where(host), partial(self._superseded_at, host))
        if at is None:
            if not self._found.flipping:
                self._found.conclude(
                    "unknown", "Further runs did not confirm that the Python of these commits decides."
                )
            return
        sha = self._trees.shas[at]
        if doubt := self._doubt(host, at):
            self._found.binaries_matter = True
            self._found.remarks.append(f"The verdict flips at {sha[:12]} {self._where(host)}, {doubt}.")
            return
        self._found.culprit = sha
        if self._history.commits[self._history.positions[sha]].is_merge:
            self._found.remarks.append(
                "That commit is a merge, so the change may come from any commit that it brings in."
            )
        self._name_files(host, at)
        self._name_partners(host, at)

    def _superseded_at(self, host: Side, flipped: int) -> int:
        """A later tree that behaves as before, or 0: for a change that no longer decides, with no revert."""
        trees, last = self._trees, len(self._trees) - 1
        before, after, own = trees.files(flipped - 1), trees.files(flipped), trees.differing(flipped - 1, flipped)

        def flips_without_it(at: int) -> bool | None:
            files = trees.files(at)
            files |= {path: undo(files[path], before[path], after[path]) for path in own}
            label = f"commit {trees.shas[at][:12]} without {trees.shas[flipped][:12]}"
            side = self._experiments.acts_as(self._experiments.with_files(host, label, files))
            return None if side is None else side == Side.AFTER

        # It stands if no later commit touches anything that the repro loads.
        clues = self._experiments.clues
        if all(
            clues.loaded and path.endswith(".py") and path not in clues.loaded
            for path in trees.differing(flipped, last)
        ):
            return 0
        if not flips_without_it(last):
            return 0
        earlier = halve(self._on[host], flipped, last, flips_without_it)[0]
        if earlier == flipped or not self._experiments.stays(self._on[host].loaded(earlier), Side.BEFORE):
            return 0
        self._found.remarks.append(f"An earlier flip, by {trees.shas[flipped][:12]}, was fixed by a later commit.")
        return earlier

    def _doubt(self, host: Side, at: int) -> str | None:
        """Rule 10. No wheel has this commit's own binaries, so a flip on one wheel's may be that wheel's doing."""
        experiments, changes, history = self._experiments, self._experiments.changes, self._history
        if not (changes.native or changes.dependencies):
            return None
        native = [bool(native_paths(commit, changes.layout)) for commit in history.commits]
        position = history.positions[self._trees.shas[at]]
        # Binaries that changed with no commit to show for it may have done so at any time.
        is_accounted_for = any(native) and not changes.dependencies and not history.detour
        if is_accounted_for and not any(native[position:] if host == Side.AFTER else native[:position]):
            return None

        def on_other_wheel(tree: int) -> Side | None:
            return experiments.acts_as(self._on[host.other].loaded(tree))

        if host == Side.BEFORE:
            if on_other_wheel(at - 1) != Side.AFTER:
                return None
            return "but its parent behaves that way on the newer wheel's, so a native commit may have come first"
        if on_other_wheel(at) == Side.AFTER and on_other_wheel(at - 1) == Side.BEFORE:
            return None
        if native[position]:
            return "but that commit also changes native code, and the flip does not show on the older wheel's binaries"
        return "but not on the older wheel's, so a later native commit or a dependency may be what made the change"

    def _name_files(self, host: Side, at: int) -> None:
        """The fewest of the commit's files that flip its parent."""
        old, new = map(self._experiments.name, Side)
        summary = (
            f"With the Python of commit {self._trees.shas[at][:12]} the repro behaves as on {new}, and with its "
            f"parent's as on {old}, both {self._where(host)}."
        )
        before, after = self._trees.files(at - 1), self._trees.files(at)

        def conclude(paths: Sequence[str]) -> None:
            self._found.conclude("python", summary, {path: (before[path], after[path]) for path in paths})

        own = self._experiments.clues.likeliest_first(self._trees.differing(at - 1, at))
        conclude(own)
        mix = partial(self._part, host, at - 1, at)
        self._experiments.fewest(own, mix, Side.AFTER, _MIXTURES_OF_ONE_COMMIT, conclude)

    def _name_partners(self, host: Side, at: int) -> None:
        """Earlier commits of the range without which this one's files change nothing."""
        experiments, own = self._experiments, self._trees.differing(at - 1, at)
        earlier = experiments.clues.likeliest_first(set(self._trees.differing(0, at - 1)) - set(own))
        if not (earlier and experiments.stays(self._part(host, 0, at, own), Side.BEFORE)):
            return
        needed, is_minimal = experiments.fewest(
            earlier, lambda some: self._part(host, 0, at, [*own, *some]), Side.AFTER, _MIXTURES_WITH_EARLIER_ONES
        )
        what = "earlier commits"
        if is_minimal:
            member_of, commits = experiments.changes.layout.member_of, filter(None, self._trees.commits[:at])
            self._found.partners = [each.sha for each in commits if set(map(member_of, each.edits)) & set(needed)]
            what = f"the change to {first_few(needed)} ({first_few([sha[:12] for sha in self._found.partners])})"
        self._found.remarks.append(f"The behaviour flips there, but that commit is not enough alone: it needs {what}.")

    def _part(self, host: Side, base: int, donor: int, paths: Sequence[str]) -> Candidate:
        trees, taken = self._trees, self._trees.files(donor)
        label = f"commit {trees.shas[base][:12]} with {label_for(paths)} of {trees.shas[donor][:12]}"
        return self._experiments.with_files(host, label, trees.files(base) | {path: taken[path] for path in paths})

    def _where(self, host: Side) -> str:
        return f"on the binaries of {self._experiments.name(host)}"
