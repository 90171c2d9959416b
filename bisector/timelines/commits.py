"""The commits between two builds: each one's Python, laid over one wheel's binaries."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from bisector.git.history import Commit, Edit, History
from bisector.index.contents import WheelFiles
from bisector.model.build import Candidate
from bisector.oracle import Timeline
from bisector.projects import Layout

Files = dict[str, bytes | None]


class Trees:
    """The first tree, then one for each commit that changes what is shipped. Their files are read when asked for."""

    def __init__(
        self,
        history: History,
        layout: Layout,
        wheels: tuple[WheelFiles, WheelFiles],
        read: Callable[[Collection[str]], Mapping[str, bytes]],
    ) -> None:
        self._wheels = wheels
        self._read = read
        self._texts: dict[str, bytes] = {}
        steps = [_by_member(edits, layout) for edits in (history.detour, *(each.edits for each in history.commits))]
        self._spans = {member: span for member, span in _spans(steps).items() if self._is_shipped(member, span)}
        blobs = [{member: edit.new for member, edit in step.items() if member in self._spans} for step in steps]
        changing = [(commit, step) for commit, step in zip(history.commits, blobs[1:], strict=True) if step]
        self._steps = [blobs[0], *(step for _, step in changing)]
        self.commits: list[Commit | None] = [None, *(commit for commit, _ in changing)]
        self.shas = [history.start, *(commit.sha for commit, _ in changing)]

    def __len__(self) -> int:
        return len(self.shas)

    def files(self, at: int) -> Files:
        """The same paths for every tree: all that differ within the range. None for one that is absent."""
        blobs = self._blobs(at)
        self._fetch(blobs.values())
        return {member: self._texts[blob] if blob else self._generated(member) for member, blob in blobs.items()}

    def file(self, at: int, member: str, untouched: Callable[[str], bytes | None]) -> bytes | None:
        """One file, with no other fetched. `untouched` gives those that no commit of the range changes."""
        if member not in self._spans:
            return untouched(member)
        steps = (self._steps[each] for each in range(at, -1, -1))
        blob = next((step[member] for step in steps if member in step), self._spans[member].old)
        self._fetch([blob])
        return self._texts[blob] if blob else self._generated(member)

    def fetch_versions(self, members: Collection[str]) -> list[int]:
        """Fetch every version of these at once. Returns the first tree, and those that change any of them."""
        blobs = [step.get(member) for step in self._steps for member in members]
        self._fetch([*blobs, *(self._spans[member].old for member in members if member in self._spans)])
        return [at for at, step in enumerate(self._steps) if at == 0 or any(member in step for member in members)]

    def differing(self, old: int, new: int) -> list[str]:
        before = self._blobs(old)
        return [member for member, blob in self._blobs(new).items() if blob != before[member]]

    def _fetch(self, blobs: Iterable[str | None]) -> None:
        self._texts |= self._read({blob for blob in blobs if blob and blob not in self._texts})

    def _blobs(self, at: int) -> dict[str, str | None]:
        blobs = {member: span.old for member, span in self._spans.items()}
        for step in self._steps[: at + 1]:
            blobs |= step
        return blobs

    def _is_shipped(self, member: str, span: Edit) -> bool:
        """Examples and scripts are in a commit but not in its wheel. A file that came and went may be needed."""
        return any(member in wheel.checksums for wheel in self._wheels) or not (span.old or span.new)

    def _generated(self, member: str) -> bytes | None:
        """What a wheel has although its commit does not was written by the build, and stays."""
        span = self._spans[member]
        made = (wheel.get(member) for wheel, blob in zip(self._wheels, (span.old, span.new), strict=True) if not blob)
        return next((content for content in made if content is not None), None)


class CommitTimeline(Timeline):
    def __init__(
        self,
        shas: list[str],
        host: Candidate,
        laid_over: Callable[[str, int], Candidate],
        is_lookalike: Callable[[Candidate], bool],
    ) -> None:
        super().__init__([replace(host, experiment=f"commit {sha[:12]}", placeholder=sha) for sha in shas])
        self.shas = shas
        self._laid_over = laid_over
        self._is_lookalike = is_lookalike

    def load(self, positions: Iterable[int]) -> bool:
        wanted = [at for at in dict.fromkeys(positions) if self[at].placeholder]
        for at in wanted:
            self.candidates[at] = self._laid_over(str(self[at].experiment), at)
        return bool(wanted)

    def loaded(self, at: int) -> Candidate:
        self.load([at])
        return self[at]

    def why_excluded(self, at: int) -> str | None:
        is_false = not self[at].placeholder and self._is_lookalike(self[at])
        return "its failure is not that of the real build" if is_false else None


def _by_member(edits: Mapping[str, Edit], layout: Layout) -> dict[str, Edit]:
    members: dict[str, Edit] = {}
    for path, edit in edits.items():
        if member := layout.member_of(path):
            # A file that moves within the repository, as into src/, is deleted at one path and added at another.
            other = members.get(member, edit)
            members[member] = Edit(old=edit.old or other.old, new=edit.new or other.new)
    return {member: edit for member, edit in members.items() if edit.old != edit.new}


def _spans(steps: list[dict[str, Edit]]) -> dict[str, Edit]:
    """Each file that is touched, as the commits of the two builds have it."""
    spans: dict[str, Edit] = {}
    for step in steps:
        for member, edit in step.items():
            spans[member] = Edit(old=spans.get(member, edit).old, new=edit.new)
    return spans
