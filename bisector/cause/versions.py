"""Search the commits between two releases by grafting each one's version of the deciding definitions."""

from collections.abc import Iterator
from functools import partial

from bisector.cause.changes import Explanation, Side
from bisector.cause.experiments import Experiments
from bisector.cause.flips import FlipSearch
from bisector.cause.functions import Deciding
from bisector.cause.grafts.companions import Companions
from bisector.cause.grafts.definitions import Address, differ
from bisector.cause.grafts.sources import Sources
from bisector.cause.suspects import native_paths
from bisector.git.history import History
from bisector.model.build import Candidate
from bisector.model.events import Notes
from bisector.timelines.commits import CommitTimeline, Trees

_MOST_LATER_VERSIONS = 6


class VersionSearch:
    def __init__(
        self,
        experiments: Experiments,
        history: History,
        trees: Trees,
        deciding: Deciding,
        found: Explanation,
        notes: Notes,
    ) -> None:
        self._experiments = experiments
        self._history = history
        self._trees = trees
        self._deciding = deciding
        self._found = found
        self._notes = notes
        self._other_path = {**deciding.moved, **{old: new for new, old in deciding.moved.items()}}
        # What only one build has is part of the change too, and may have been edited after it was added.
        needed = (each for host in Side for each in deciding.grafters[host].with_needs(deciding.chosen[host]))
        self._watched = [each for each in dict.fromkeys(needed) if not self._is_only_an_import(each)]

    def run(self) -> None:
        """Names the culprit, or records how far the experiments came."""
        experiments, found, positions = self._experiments, self._found, self._from_a_sound_start(self._positions())
        shas = [self._trees.shas[at] for at in positions]
        found.touching = shas[1:]
        if len(shas) < 2:
            self._blame_the_older_branch()
            return

        def graft(host: Side, label: str, at: int) -> Candidate:
            return self._graft(host, positions[at])

        on = {
            host: CommitTimeline(shas, experiments.sides[host], partial(graft, host), experiments.is_lookalike)
            for host in Side
        }
        flips = FlipSearch(experiments, self._history, on, found, self._notes)
        host = flips.choose_host([Side.BEFORE])
        host = flips.choose_host([Side.AFTER]) if host is None else host
        if host is None:
            if experiments.acts_as(on[Side.BEFORE].loaded(0)) == Side.AFTER:
                self._blame_the_older_branch()
            else:
                found.remarks.append("The versions in the repository do not flip either build, so no commit is proven.")
            return
        where = f"grafted into {experiments.name(host)}"
        if (at := flips.find(host, f"when {where}", partial(self._superseded_at, on[host]))) is None:
            return
        if doubt := self._doubt(host, positions[at]):
            found.remarks.append(f"The verdict flips at the version of {shas[at][:12]}, {where}, {doubt}.")
        else:
            found.culprit = shas[at]
            found.remarks.append(f"The version of commit {shas[at][:12]} flips it against its parent's, both {where}.")

    def _from_a_sound_start(self, positions: list[int]) -> list[int]:
        """A change that both branches had and both took back may have landed again: then the search starts between."""

        def acts_as(at: int) -> Side | None:
            return self._experiments.acts_as(self._graft(Side.BEFORE, at))

        if len(positions) < 3 or acts_as(positions[0]) != Side.AFTER:
            return positions
        early = positions[1:-1][:_MOST_LATER_VERSIONS]
        return positions[next((n for n, at in enumerate(early, 1) if acts_as(at) == Side.BEFORE), 0) :]

    def _superseded_at(self, timeline: CommitTimeline, flipped: int) -> int:
        """Rule 11: a few of the later versions are tried, in case it was fixed and broken again."""
        later = range(len(timeline) - 2, flipped, -1)
        for at in later[:: len(later) // _MOST_LATER_VERSIONS + 1]:
            if self._experiments.stays(timeline.loaded(at), Side.BEFORE):
                self._found.remarks.append(f"An earlier flip, by {timeline.shas[flipped][:12]}, was fixed later.")
                return at
        return 0

    def _positions(self) -> list[int]:
        """The branch point, and each tree in which the code of a watched definition is new."""
        paths = {each.path for each in self._watched}
        while True:
            paths |= {self._other_path[path] for path in paths & self._other_path.keys()}
            positions = self._trees.fetch_versions(paths)
            versions = [dict(self._versions(at)) for at in positions]
            homes = {address.path for version in versions for address in version}
            if homes <= paths:
                break
            paths |= homes
        pairs = zip(positions, versions, [None, *versions], strict=False)
        return [at for at, version, previous in pairs if version != previous]

    def _versions(self, at: int) -> Iterator[tuple[Address, object]]:
        tree = self._tree(Side.BEFORE, at)
        for address in self._watched:
            definition = tree.get(address)
            if not address.name:
                module = tree.module(address.path)
                yield (
                    address,
                    [each.code for each in module.definitions.values()] if module else tree.read(address.path),
                )
            elif definition and definition.alias:  # it lives in another file for now
                for path, chain in tree.follow(address.path, (address.name,)):
                    yield from ((each.address, each.code) for name in chain[:1] for each in tree.binding(path, name))
            elif definition:
                yield address, definition.code

    def _graft(self, host: Side, at: int) -> Candidate:
        tree, deciding = self._tree(host, at), self._deciding
        grafter = deciding.grafters[host].with_donor(tree, active=())
        chosen = [each for each in deciding.chosen[host] if tree.get(each) or self._comes_or_goes(host, each)]
        paths = {each.path for each in chosen}
        nearby = (each for each in deciding.changed if each.path in paths)
        companions = Companions(grafter, [each for each in nearby if differ(grafter.host.get(each), tree.get(each))])
        # The host's own helpers must not stand in for those of the commit. A module is not replaced whole, because
        # the rest of the host may import what it gained later.
        helpers = [
            each
            for each in self._watched
            if grafter.host.read(each.path) is not None
            and (tree.get(each) if each.name else not each.path.endswith(".py") and tree.read(each.path))
        ]
        files = grafter.files([*companions.completed(chosen, ()), *helpers])
        return self._experiments.with_files(host, f"definitions of commit {self._trees.shas[at][:12]}", files)

    def _doubt(self, host: Side, at: int) -> str | None:
        """Rule 10. All of a wheel but the graft is as fixed as its binaries, so later Python counts as native code."""
        experiments, history = self._experiments, self._history
        if experiments.acts_as(self._graft(host, at - 1)) != Side.BEFORE:
            return "but its parent's version does not behave as the older build"
        if host == Side.BEFORE:
            return None
        if all(experiments.acts_as(self._graft(Side.BEFORE, at - 1 + side)) == side for side in reversed(Side)):
            return None
        layout, position = experiments.changes.layout, history.positions[self._trees.shas[at]]
        if any(native_paths(commit, layout) for commit in history.commits[position:]):
            return "but not in the older build, so it or a later commit may have made the change in native code"
        later = (layout.member_of(path) for commit in history.commits[position + 1 :] for path in commit.edits)
        loaded = set(self._deciding.active).union(*(trace.imported for trace in experiments.traces))
        if any(member in loaded or not member.endswith(".py") for member in filter(None, later)):
            return "but not in the older build, so a later commit to other code that ran may have made the change"
        if experiments.changes.dependencies:
            return "but not in the older build, so a dependency that moved may have made the change"
        return None

    def _blame_the_older_branch(self) -> None:
        self._found.touching = []
        self._found.remarks.append(
            f"The code was like that where the two branches parted, at {self._history.start[:12]}, so the difference "
            f"was made on the branch of {self._experiments.name(Side.BEFORE)} or when a wheel was built."
        )

    def _tree(self, host: Side, at: int) -> Sources:
        own = self._deciding.grafters[host].host

        def read(path: str) -> bytes | None:
            content = self._trees.file(at, path, own.read)
            moved = self._other_path.get(path)
            return self._trees.file(at, moved, own.read) if moved and content is None else content

        return own.reading(read)

    def _comes_or_goes(self, host: Side, address: Address) -> bool:
        """One that both builds have is only elsewhere for a while, and is not removed."""
        grafter = self._deciding.grafters[host]
        return not (grafter.host.get(address) and grafter.donor.get(address))

    def _is_only_an_import(self, address: Address) -> bool:
        versions = [each for grafter in self._deciding.grafters.values() if (each := grafter.host.get(address))]
        is_chosen = any(address in chosen for chosen in self._deciding.chosen.values())
        return bool(versions) and not is_chosen and all(each.alias for each in versions)
