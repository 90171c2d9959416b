"""What a search is about to do, in figures and in words."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bisector.index.names import ANY_VARIANT
from bisector.model.build import Build, BuildSpec
from bisector.model.errors import UsageError
from bisector.model.result import Direction
from bisector.model.units import format_size
from bisector.repro import Repro
from bisector.timelines.builds import BuildTimeline, is_named
from bisector.timelines.ends import find_ends, find_one
from bisector.timelines.finder import Finder


@dataclass(frozen=True)
class Plan:
    builds: Sequence[Build]  # the oldest first
    timeline: BuildTimeline | None  # None without a good end: the search walks back from the one build
    direction: Direction = "regression"

    @property
    def sentence(self) -> str:
        first, last = self.builds[0], self.builds[-1]
        if self.timeline is None:
            return f"No good build is given, so the search walks back from {last.version}."
        kind = ("releases", "builds", "nightlies")[bool(first.date) + bool(last.date)]
        sought = "the fix" if self.direction == "fix" else "the first failure"
        of = "" if last.package == "torch" else f" of {last.package}"
        return f"Searching {len(self.builds)} {kind}{of} from {first.version} to {last.version} for {sought}."

    def choices(self, device: str, runtime: str) -> str:
        ends = (self.builds[0], self.builds[-1])
        pythons = " and ".join(dict.fromkeys(build.python for build in ends))
        variants = " and ".join(dict.fromkeys(build.variant for build in ends))
        return f"Python {pythons}, {variants} wheels, on {device}, in the {runtime} runtime."

    def downloads(self, is_cached: Callable[[Build], bool], has_runs: Callable[[Build], bool]) -> int:
        """How many wheels, about."""
        ends, inner = {self.builds[0], self.builds[-1]}, self.builds[1:-1]
        new = {build for build in self.builds if not is_cached(build) and not has_runs(build)}
        # A search that was made before has left runs in the middle, and will follow them again.
        steps = math.ceil(math.log2(len(inner) + 1)) - sum(map(has_runs, inner))
        return len(ends & new) + max(0, min(steps, len(new - ends)))

    def cost(self, count: int, size: int | None, *, may_guess: bool) -> str:
        if not count:
            return "The cache has what is likely to be needed."
        amount, sample = f" ({format_size(size)})" if size else "", self.builds[-1]
        on_linux = sample.wheel is not None and "linux" in sample.wheel.filename
        has_cuda = sample.variant.startswith("cu") or (sample.variant == ANY_VARIANT and on_linux)
        libraries = (
            ", and up to 3 GB of CUDA libraries for each CUDA version" if has_cuda and sample.package == "torch" else ""
        )
        fewer = " Four wheels may do, if the cause is a Python function." if may_guess and count > 4 else ""
        return f"To download: about {count} wheel{'s' * (count > 1)}{amount}{libraries}.{fewer}"


def make_plan(finder: Finder, repro: Repro, skip: Sequence[BuildSpec]) -> Plan:
    """Nothing is downloaded but index pages."""
    if repro.good is None:
        plan = Plan([find_one(finder, repro.bad, outward=1)], None)
    else:
        ends = find_ends(finder, repro.good, repro.bad)
        timeline = BuildTimeline(finder, ends.older, ends.newer, skip)
        plan = Plan(timeline.builds, timeline, ends.direction)
    if skipped := [build for build in (plan.builds[0], plan.builds[-1]) if is_named(build, skip)]:
        raise UsageError(f"--skip leaves out {skipped[0].version}, an end of the window. Move that end instead.")
    return plan
