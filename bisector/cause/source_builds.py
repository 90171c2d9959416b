"""Where the swap stops short of a culprit: build the range's commits, and search among those."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.cause.changes import Explanation, Side
from bisector.cause.diff import undo
from bisector.cause.experiments import Experiments
from bisector.cause.suspects import native_paths
from bisector.envs.lock import Lock
from bisector.git.history import History
from bisector.git.repository import Repository
from bisector.model.build import Candidate, Patch
from bisector.model.errors import CancelledError, MachineError
from bisector.model.events import Notes, Step
from bisector.model.units import format_duration
from bisector.oracle.timeline import Span
from bisector.report.text import counted, first_few
from bisector.runner.building import WheelBuilder
from bisector.timelines.source_builds import SourceLine, SourceTimeline

_FAILURES_BEFORE_DOUBT = 3  # with no success, before the newest commit is tried, which somebody has built


@dataclass(frozen=True)
class Building:
    """What a search from source needs beside the boundary."""

    builder: Callable[[str, Lock, str], WheelBuilder]  # for a repository, like this lock, and for this variant
    report_folder: Path


def may_gain_from_builds(found: Explanation, experiments: Experiments) -> bool:
    is_open = found.kind == "unknown" or (found.binaries_matter and found.kind != "dependency")
    return is_open and not found.culprit and bool(experiments.changes.native)


class SourceSearch:
    def __init__(
        self,
        experiments: Experiments,
        history: History,
        repository: Repository,
        like: Lock,
        building: Building,
        found: Explanation,
        notes: Notes,
        leases: ExitStack,
    ) -> None:
        """`like` is the lock of the failing side. Every build of ours gets its dependencies."""
        self._experiments = experiments
        self._history = history
        self._read = repository.files
        self._found = found
        self._notes = notes
        self._leases = leases
        self._logs = building.report_folder / "logs"
        self._host = experiments.sides[experiments.failing].pinning(like.packages)
        self._builder = building.builder(repository.source, like, self._host.build.variant)
        layout = experiments.changes.layout
        native = {commit.sha for commit in history.commits if native_paths(commit, layout)}
        self._line = SourceLine(history, native, experiments.sides, layout, repository.files, self._built)
        self._known: dict[str, Candidate | None] = {}
        self._made = 0
        self._is_timed = False
        self._likely = len(self._line.built).bit_length() + 1  # the halvings, and the culprit's parent

    def run(self) -> None:
        line, commits = self._line, counted(len(self._history.commits), "commit")
        self._notes.add(
            f"Building from source: native code changes in {len(line.built) - 1} of {commits}, so this takes about "
            f"{counted(self._likely, 'build')}, less those that are cached."
        )
        outdated = len(self._found.remarks)
        try:
            first = 0
            while (span := self._find_flip(first)) and (first := self._undone_at(span)):
                pass
            if span:
                self._conclude(*span)
            if self._found.culprit:  # the doubts of the swap are settled
                del self._found.remarks[:outdated]
        finally:
            cached = len(self._known) - self._made
            self._notes.add(f"Source builds: {self._made} made, {cached} from the cache.")

    def _find_flip(self, first: int) -> Span | None:
        """First among the commits that need a build, then among those between two of them, which need none."""
        line = self._line
        span = self._narrow([first, *sorted(at for at in line.built if at > first), line.last])
        if span is None or span[1] - span[0] == 1:
            return span
        start = span[0]
        span = self._narrow(range(start, span[1] + 1))
        if span is None or span[1] - span[0] > 1 or span[0] in line.built or span[1] not in {*line.built, line.last}:
            return span
        # A file that does not look native may yet go into the binaries, so the parent is built too.
        before, after = span
        base = line.base(before)
        line.built.add(before)
        if (parent := line.candidate(before)) and self._experiments.acts_as(parent) == Side.BEFORE:
            return self._narrow(span)
        line.built.update(range(base, before))
        return self._narrow(range(start, after + 1))

    def _narrow(self, positions: Sequence[int]) -> Span | None:
        """None unless the runs show a change, between two neighbours or round commits that give no verdict."""
        finding = self._experiments.search(SourceTimeline(self._line, positions, self._experiments.is_lookalike))
        span = finding.span and (positions[finding.span[0]], positions[finding.span[1]])
        left = self._between(*span) if span else []
        if finding.reason == "budget":
            self._leave_range(left, "the budget ran out")
            raise CancelledError
        if finding.reason == "gradual":
            self._leave_range(left, "no one of them makes half of the change")
        elif span is None:
            self._found.remarks.append("Runs on builds from source did not confirm the change.")
        return None if finding.reason == "gradual" else span

    def _undone_at(self, span: Span) -> int:
        """A later position that behaves as before again, or 0. Then a later flip is what the build shows."""
        if not 1 < span[1] < self._line.last:
            return 0
        revert = self._history.reverts.revert_of.get(self._line.shas[span[1]])
        at = self._line.shas.index(revert.sha, 1) if revert else self._rewritten_at(span[1])
        if not (at and (candidate := self._line.candidate(at)) and self._experiments.stays(candidate, Side.BEFORE)):
            return 0
        shas = self._line.shas
        self._found.remarks.append(f"An earlier flip, by {shas[span[1]][:12]}, was undone by {shas[at][:12]}.")
        return at

    def _rewritten_at(self, flipped: int) -> int:
        """The first later commit that changes this one's own lines, as a fix would; or 0."""
        commit, layout = self._line.commit(flipped), self._experiments.changes.layout
        paths = [*native_paths(commit, layout), *filter(layout.member_of, commit.edits)]
        for at in range(flipped + 1, self._line.last - 1):  # the last one is the published build's
            later = self._line.commit(at).edits
            for own, edit in ((commit.edits[path], later[path]) for path in paths if path in later):
                if own.is_submodule or edit.is_submodule:
                    continue
                texts = self._read({blob for blob in (edit.new, own.old, own.new) if blob})
                now, old, new = (texts.get(blob or "") for blob in (edit.new, own.old, own.new))
                if old is not None and undo(now, old, new) == now:
                    return at
        return 0

    def _conclude(self, before: int, after: int) -> None:
        line, found, (old, new) = self._line, self._found, map(self._experiments.name, Side)
        if after - before > 1:
            self._leave_range(self._between(before, after), "the others do not build, or give no verdict")
        elif before == 0 or after == line.last:
            which, at, like = ("first", after, new) if before == 0 else ("last", before, old)
            found.remarks.append(
                f"Built here, the range's {which} commit {line.shas[at][:12]} behaves as {like} does, so no commit is "
                "named: how the wheels were built (the compiler, its flags, a library) may be what matters."
            )
        else:
            commit, is_native = line.commit(after), after in line.built
            summary = f"Built from source, commit {commit.sha[:12]} behaves as {new} does, and its parent as {old}."
            paths = native_paths(commit, self._experiments.changes.layout) or list(commit.edits)
            found.conclude("unknown", f"{summary} It changes both Python and {first_few(paths, 5)}.")
            found.culprit, found.flipping, found.binaries_matter = commit.sha, [], False
            side = self._with_only_its_python(after) if is_native else Side.AFTER
            if side == Side.BEFORE:
                found.conclude("native", f"{summary} It changes {first_few(paths, 5)}.")
            elif side == Side.AFTER:
                found.conclude("python", summary, line.files([after]))

    def _with_only_its_python(self, at: int) -> Side | None:
        """How the parent behaves with this commit's Python."""
        files, parent = self._line.files([at]), self._line.candidate(at - 1)
        if not (files and parent):
            return Side.BEFORE
        patch = Patch({**parent.patch.files, **{member: new for member, (_, new) in files.items()}})
        label = f"the Python of commit {self._line.shas[at][:12]} over its parent"
        mixed = replace(parent, patch=patch, experiment=label)
        return next((side for side in Side if self._experiments.stays(mixed, side)), None)

    def _between(self, before: int, after: int) -> list[str]:
        return self._line.shas[max(before + 1, 2) : min(after + 1, self._line.last)]

    def _leave_range(self, shas: list[str], why: str) -> None:
        if len(shas) > 1:
            self._found.flipping = shas
        within = f"{counted(len(shas), 'commit')} ({first_few([sha[:12] for sha in shas], 5)})" if shas else "no commit"
        self._found.remarks.append(f"Builds from source leave {within} and prove none: {why}.")

    def _built(self, sha: str) -> Candidate | None:
        if sha not in self._known:
            self._known[sha] = self._build(sha)
            is_in_doubt = len(self._known) == _FAILURES_BEFORE_DOUBT and not self._builder.has_built
            if is_in_doubt and not self._built(self._history.ends[1]):
                raise MachineError(
                    "no commit builds here, not even the newer wheel's own. The logs say what is missing; `build` "
                    "can give the command, and `env` its variables."
                )
        return self._known[sha]

    def _build(self, sha: str) -> Candidate | None:
        label = f"commit {sha[:12]}"
        self._notes.listener(Step(label, "building"))
        try:
            built = self._builder.build(sha, self._leases)
        finally:
            self._notes.listener(Step(label, ""))
        self._made += built.seconds is not None
        if built.wheel is None:
            self._logs.mkdir(parents=True, exist_ok=True)
            (self._logs / f"build-{sha[:12]}.log").write_text(built.log, encoding="utf-8")
            self._notes.add(f"Commit {sha[:12]} does not build: see logs/build-{sha[:12]}.log beside the report.")
            return None
        if built.seconds is not None and not self._is_timed:
            self._is_timed, left = True, max(self._likely - len(self._known) - 1, 0)
            self._notes.add(
                f"One build took {format_duration(built.seconds)}, so the rest may take "
                f"{format_duration(built.seconds * left)}, or less where they are incremental."
            )
        build = replace(self._host.build, version=built.wheel.filename.split("-")[1], wheel=built.wheel)
        return replace(self._host, build=build, experiment=f"{label} built from source")
