"""Cause first, date second: find the deciding function between two ends, then the build in which it changed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial

from bisector.cause.changes import Changes, Explanation, Side
from bisector.cause.experiments import Experiments
from bisector.cause.functions import FunctionSearch
from bisector.cause.grafts.definitions import Address, differ
from bisector.cause.grafts.sources import Sources
from bisector.cause.mixtures import Mixtures
from bisector.envs.environments import Environments
from bisector.index.ranges import WheelExcerpts
from bisector.model.build import Build
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnusableBuildError
from bisector.model.events import Listener, Note
from bisector.model.result import Direction
from bisector.oracle import Oracle, Timeline
from bisector.oracle.bisect import halve
from bisector.oracle.timeline import Span
from bisector.projects import Project
from bisector.report.text import first_few
from bisector.timelines.builds import BuildTimeline

SMALLEST_WHEEL = 2 * 2**20  # below this, the whole wheel comes as fast as a few parts of it
_RUNS_ON_REQUEST = 24
_MOST_RUNS = 40


class CauseFirst:
    """The oracle's guide among builds."""

    def __init__(
        self,
        project: Project,
        environments: Environments,
        size_of: Callable[[Build], int | None],
        open_excerpts: Callable[[Build, ExitStack], WheelExcerpts],
        repro_text: str,
        listener: Listener,
        cancel: Cancel,
        *,
        insists: bool,
    ) -> None:
        """With `insists`, a guess is tried whatever it costs."""
        self.likely: Sequence[Address] = ()  # what flipped the verdict last; later searches try it first
        self._project = project
        self._environments = environments
        self._size_of = cache(size_of)
        self._open_excerpts = open_excerpts
        self._repro_text = repro_text
        self._listener = listener
        self._cancel = cancel
        self._insists = insists

    def covers(self, timeline: Timeline) -> bool:
        if not isinstance(timeline, BuildTimeline) or len(timeline) <= 4:
            return False
        return self._insists or (self._size_of(timeline[-1].build) or 0) >= SMALLEST_WHEEL

    def guess(self, oracle: Oracle, timeline: Timeline, span: Span, direction: Direction, runs: int) -> Span | None:
        runs = min(max(runs, _RUNS_ON_REQUEST * self._insists), _MOST_RUNS)
        if not runs or span[1] - span[0] <= 3:
            return None
        try:
            with ExitStack() as stack:
                return self._guess(oracle, timeline, span, direction, runs, stack)
        except (MachineError, UnusableBuildError) as error:  # if it lasts, the search itself will meet it
            self._listener(Note(f"The window is halved, because the cause cannot be sought first: {error}"))
            return None

    def _guess(
        self, oracle: Oracle, timeline: Timeline, span: Span, direction: Direction, runs: int, stack: ExitStack
    ) -> Span | None:
        @cache
        def excerpts(at: int) -> WheelExcerpts:
            return self._open_excerpts(timeline[at].build, stack)

        # Before any run is spent, one build shows whether the index serves parts of wheels.
        listed = [
            at for at in range(span[0] + 1, span[1]) if timeline[at].build.wheel and not timeline.why_excluded(at)
        ]
        if listed:
            excerpts(listed[len(listed) // 2])
        ends = timeline[span[0]], timeline[span[1]]
        old, new = (self._environments.open_wheel(end.build, self._cancel, stack) for end in ends)
        changes = Changes((old, new), ({}, {}), self._project.layout((old, new)))
        experiments = Experiments(oracle, ends, direction, changes)
        functions = FunctionSearch(experiments, Explanation(), self._repro_text, self.likely)
        if not (found := functions.unconfirmed(runs)):
            self._listener(Note("No Python function was quickly found to decide the outcome, so the window is halved."))
            return None
        mixtures, chosen = found
        self.likely = chosen
        versions = _Versions(experiments, mixtures, chosen)

        def is_like_newer(at: int) -> bool | None:
            if timeline[at].build.wheel is None:
                return None
            read = partial(_read, changes, mixtures.host, excerpts(at))
            side = versions.side_of(functions.as_donor(mixtures.host, read), timeline[at].label)
            return None if side is None else side == Side.AFTER

        before, after = halve(timeline, *span, is_like_newer)
        if (after - before).bit_length() + 1 >= (span[1] - span[0]).bit_length() and after - before > 1:
            return None  # too few of its versions could run to beat halving
        names = first_few(list(dict.fromkeys(f"`{each.name or each.path}`" for each in chosen)), 3)
        self._listener(
            Note(
                f"The outcome seems to depend on {names}, and on the change made between {timeline[before].label} "
                f"and {timeline[after].label}. Those two are tried first."
            )
        )
        return before, after


class _Versions:
    """As which end each version of some definitions acts. One that neither end has is grafted and run."""

    def __init__(self, experiments: Experiments, mixtures: Mixtures, chosen: Sequence[Address]) -> None:
        self._experiments = experiments
        self._mixtures = mixtures
        self._chosen = chosen
        grafter, host = mixtures.grafter, mixtures.host
        self._known: list[tuple[Sources, Side | None]] = [(grafter.host, host), (grafter.donor, host.other)]

    def side_of(self, donor: Sources, label: str) -> Side | None:
        for sources, side in self._known:
            if all(_is_same(each, sources, donor) for each in self._chosen):
                return side
        files = self._mixtures.grafter.with_donor(donor).files(self._chosen)
        name = self._chosen[0].name or self._chosen[0].path
        side = self._experiments.acts_as(self._experiments.with_files(self._mixtures.host, f"{name} of {label}", files))
        self._known.append((donor, side))
        return side


def _is_same(address: Address, one: Sources, other: Sources) -> bool:
    if one.read(address.path) == other.read(address.path):
        return True
    return bool(address.name) and not differ(one.get(address), other.get(address))


def _read(changes: Changes, host: Side, remote: WheelExcerpts, path: str) -> bytes | None:
    """What an end has too is not fetched."""
    if not changes.layout.is_swappable(path):
        return changes.swappable(host, path)
    alike = (wheel for wheel in changes.wheels if wheel.checksums.get(path) == remote.checksums.get(path))
    return next(alike, remote).get(path)
