"""What a search is about to do, in figures and in words."""

import math
from dataclasses import dataclass

from bisector.index.names import ANY_VARIANT
from bisector.model.build import Build, Subject
from bisector.model.errors import UsageError
from bisector.model.result import Direction
from bisector.model.units import format_size
from bisector.window.ends import find_ends, find_one
from bisector.window.investigation import Investigation
from bisector.window.timeline import Timeline, is_named


@dataclass(frozen=True)
class Plan:
    newest: Build
    timeline: Timeline | None  # None without a good end: the search walks back from `newest`
    direction: Direction
    downloads: int  # how many wheels, about
    download_size: int | None
    sentences: tuple[str, ...]


def make_plan(investigation: Investigation) -> Plan:
    """Find the ends and set up the judge. Nothing is downloaded but index pages."""
    repro = investigation.repro
    timeline = None
    direction: Direction = "regression"
    if (good := repro.good) is None:
        builds = [investigation.find(lambda finder: find_one(finder, repro.bad, outward=1))]
        window = f"No good build is given, so the search walks back from {builds[0].version}."
    else:
        ends = investigation.find(lambda finder: find_ends(finder, good, repro.bad))
        timeline, direction = investigation.timeline(ends.older, ends.newer), ends.direction
        builds = [subject.build for subject in timeline.subjects]
        kind = ("releases", "builds", "nightlies")[bool(ends.older.date) + bool(ends.newer.date)]
        sought = "the fix" if direction == "fix" else "the first failure"
        window = f"Searching {len(builds)} {kind} from {builds[0].version} to {builds[-1].version} for {sought}."
    if skipped := [build for build in (builds[0], builds[-1]) if is_named(build, investigation.options.skip)]:
        raise UsageError(f"--skip leaves out {skipped[0].version}, an end of the window. Move that end instead.")
    investigation.begin(builds[0])
    count, size = _downloads(investigation, builds)
    sentences = (window, _choices(investigation, builds), _cost(builds[-1], count, size))
    return Plan(builds[-1], timeline, direction, count, size, sentences)


def _choices(investigation: Investigation, builds: list[Build]) -> str:
    ends = (builds[0], builds[-1])
    pythons = " and ".join(dict.fromkeys(build.python for build in ends))
    variants = " and ".join(dict.fromkeys(build.variant for build in ends))
    site = investigation.bench.site
    device = site.accelerators.identity if investigation.finder.targets.device == "cuda" else "the CPU"
    return f"Python {pythons}, {variants} wheels, on {device}, in the {site.runtime_name} runtime."


def _downloads(investigation: Investigation, builds: list[Build]) -> tuple[int, int | None]:
    sources, judge = investigation.bench.depot.sources, investigation.judge

    def is_new(build: Build) -> bool:
        return not sources.is_cached(build) and not judge.history(Subject(build))

    inner = builds[1:-1]
    # A search that was made before has left runs in the middle, and will follow them again.
    steps = math.ceil(math.log2(len(inner) + 1)) - sum(1 for build in inner if judge.history(Subject(build)))
    count = sum(map(is_new, {builds[0], builds[-1]})) + max(0, min(steps, sum(map(is_new, inner))))
    size = sources.size(builds[-1]) if count else None
    return count, size * count if size else None


def _cost(sample: Build, count: int, size: int | None) -> str:
    if not count:
        return "The cache has what is likely to be needed."
    amount = f" ({format_size(size)})" if size else ""
    on_linux = sample.wheel is not None and "linux" in sample.wheel.filename
    has_cuda = sample.variant.startswith("cu") or (sample.variant == ANY_VARIANT and on_linux)
    libraries = ", and up to 3 GB of CUDA libraries for each CUDA version" if has_cuda else ""
    return f"To download: about {count} wheel{'s' * (count > 1)}{amount}{libraries}."
