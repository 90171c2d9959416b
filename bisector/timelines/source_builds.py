"""The commits between two builds, each as we build it: a wheel of its own, or its Python over an earlier one's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from bisector.git.history import Commit, History
from bisector.model.build import Candidate, Patch
from bisector.oracle import Timeline
from bisector.projects import Layout


class SourceLine:
    """By position: the older published build, the commit at which the range starts, its commits, the newer build.

    The published builds stand at the ends in place of two of ours. A change next to either is no commit's.
    """

    def __init__(
        self,
        history: History,
        native: Collection[str],
        published: tuple[Candidate, Candidate],
        layout: Layout,
        read: Callable[[Collection[str]], Mapping[str, bytes]],
        build: Callable[[str], Candidate | None],
    ) -> None:
        """`build` gives None for a commit that does not build."""
        self.shas = [history.ends[0], history.start, *(commit.sha for commit in history.commits), history.ends[1]]
        self.last = len(self.shas) - 1
        self.built = {1, *(at for at in range(2, self.last) if self.shas[at] in native)}  # these get their own wheel
        self.published = {0: published[0], self.last: published[1]}
        self._commits = history.commits
        self._layout = layout
        self._read = read
        self._build = build

    def commit(self, at: int) -> Commit:
        return self._commits[at - 2]

    def base(self, at: int) -> int:
        """Whose wheel it runs on."""
        return max(each for each in self.built if each <= at)

    def candidate(self, at: int) -> Candidate | None:
        """May cost a build."""
        if at in self.published:
            return self.published[at]
        base = self.base(at)
        built = self._build(self.shas[base])
        if built is None or not (files := self.files(range(base + 1, at + 1))):
            return built
        label = f"commit {self.shas[at][:12]} over the build of {self.shas[base][:12]}"
        return replace(built, patch=Patch({member: new for member, (_, new) in files.items()}), experiment=label)

    def files(self, positions: Iterable[int]) -> dict[str, tuple[bytes | None, bytes | None]]:
        """The shipped files that these commits change, before and after."""
        blobs: dict[str, tuple[str | None, str | None]] = {}
        for at in positions:
            # Deletions first: a file that moves within the repository keeps its place in the wheel.
            for path, edit in sorted(self.commit(at).edits.items(), key=lambda each: each[1].new is not None):
                if member := self._layout.member_of(path):
                    blobs[member] = blobs.get(member, (edit.old,))[0], edit.new
        texts = self._read({blob for pair in blobs.values() for blob in pair if blob})
        return {
            member: (texts.get(old or ""), texts.get(new or "")) for member, (old, new) in blobs.items() if old != new
        }


class SourceTimeline(Timeline):
    """Some positions of the line."""

    is_costly = True

    def __init__(self, line: SourceLine, positions: Sequence[int], is_lookalike: Callable[[Candidate], bool]) -> None:
        host, shas = line.published[0], line.shas
        super().__init__(
            [
                line.published.get(at) or replace(host, experiment=f"commit {shas[at][:12]}", placeholder=shas[at])
                for at in positions
            ]
        )
        self._line = line
        self._positions = positions
        self._is_lookalike = is_lookalike
        self._unbuildable: set[int] = set()

    def load(self, positions: Iterable[int]) -> bool:
        wanted = [at for at in dict.fromkeys(positions) if self[at].placeholder and at not in self._unbuildable]
        for at in wanted:
            if candidate := self._line.candidate(self._positions[at]):
                self.candidates[at] = candidate
            else:
                self._unbuildable.add(at)
        return bool(wanted)

    def why_excluded(self, at: int) -> str | None:
        if at in self._unbuildable:
            return "it does not build"
        is_false = not self[at].placeholder and self._is_lookalike(self[at])
        return "its failure is not that of the real build" if is_false else None
