"""What a search downloads and how long it takes, beside the uv loop and beside plain halving. Every cache starts empty.

Each row is measured `--repeat` times, its contenders in turn, and the medians are printed.
"""

import argparse
import dataclasses
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import quote

import psutil

from benchmarks.loops import Timing, bisect_run, scratch, uv_loop
from benchmarks.replays import BusyReplay, NativeReplay
from bisector.envs.pruning import disk_usage
from bisector.model.events import ignore
from bisector.replay.download import download_wheel
from bisector.replay.folder import Replay
from bisector.replay.plan import ReplayPlan, version_of
from bisector.replay.wheel import SourceWheel
from bisector.repro import load_repro
from bisector.store import Database, Facts
from tests.support.replay_server import ReplayServer
from tests.support.world import World, nightly_version

MB = 2**20
HALVING = ["--no-cause-first"]
RELEASES = Path(__file__).parent / "corpus/save-keeps-storage-alive"


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float
    runs: int
    wheels: float  # bytes sent, in wheels; of real releases, how many were downloaded
    megabytes: float


Contenders = dict[str, Callable[[], Cost]]  # the first is the baseline


class Replays:
    """Each is written once, and served anew for each contender."""

    def __init__(self, wheel: Path | None, folder: Path) -> None:
        self._wheel = wheel
        self._folder = folder
        self._made: dict[tuple[type[Replay], int], Replay] = {}

    def loop(self, mbit: int | None = None) -> Cost:
        def run(server: ReplayServer) -> Timing:
            listing = server.replay.listing
            builds = {version_of(day): f"{server.files_url}/cpu/{quote(name)}" for name, day in listing.items()}
            return uv_loop(builds, load_repro("local_state_dict"))

        return self._measure(run, Replay, 60, mbit)

    def tool(
        self, arguments: Sequence[str] = (), mbit: int | None = None, nights: int = 60, kind: type[Replay] = Replay
    ) -> Cost:
        def run(server: ReplayServer) -> Timing:
            window = ["--nightly-index", server.url, "--bad=latest", "--depth=nightly"]
            with scratch() as home:
                return bisect_run(home, load_repro("local_state_dict"), [*window, *arguments])

        return self._measure(run, kind, nights, mbit)

    def _measure(
        self, run: Callable[[ReplayServer], Timing], kind: type[Replay], nights: int, mbit: int | None
    ) -> Cost:
        if (kind, nights) not in self._made:
            self._wheel = self._wheel or download_wheel("pypi", self._folder, ignore)
            # The plain loop cannot step round a broken night.
            plan = dataclasses.replace(ReplayPlan.of(nights), missing=None, broken=None)
            self._made[kind, nights] = kind(SourceWheel.read(self._wheel), plan, self._folder / str(len(self._made)))
        replay = self._made[kind, nights]
        with ReplayServer(replay, listed=nights, mbit_per_second=mbit) as server:
            timing = run(server)
        if timing.first_bad != version_of(replay.plan.first_bad):
            sys.exit(f"{timing.first_bad} was named, and the bug came on {replay.plan.first_bad}.")
        sent = sum(request.sent for request in server.requests)
        return Cost(timing.seconds, timing.runs, sent / replay.wheel(replay.plan.first_bad).size, sent / MB)


def on_releases(arguments: Sequence[str]) -> Cost:
    """To the function. The bytes are all that this machine received meanwhile, CUDA's libraries included."""
    expected = json.loads((RELEASES / "expected.json").read_text())
    where = ["--release-index=pypi", "--nightly-index=none", "--repository=none", "--cache-size=60g"]
    before = _received()
    with scratch() as home:
        timing = bisect_run(home, load_repro(str(RELEASES / "repro.yaml")), [*where, *arguments])
        with Database(home / "bisect.sqlite") as database:
            wheels = len(Facts(database, "wheel").all())
    if (timing.first_bad, timing.functions) != (expected["after"], expected["functions"]):
        sys.exit(f"{timing.first_bad} and {timing.functions} were named.")
    return Cost(timing.seconds, timing.runs, wheels, (_received() - before) / MB)


def _received() -> int:
    return sum(each.bytes_recv for name, each in psutil.net_io_counters(pernic=True).items() if name != "lo")


@contextmanager
def _stand_ins(count: int) -> Iterator[World]:
    with scratch() as folder, closing(World(folder)) as world:
        for number in range(1, count + 1):
            binary = random.Random(number).randbytes(MB // 2)
            world.nightly(number, f"return {number}", files={"torch/lib/libtorch.so": binary})
        yield world


def cache_row(searches: int = 30, limit: int = 5) -> str:
    """Stand-in builds that take 1 MB each, and a new boundary for every search."""
    sizes = []
    with _stand_ins(searches + 1) as world:
        for first_bad in range(2, searches + 2):
            script = f"import torch\nassert torch.work() < {first_bad}\n"
            repro = world.repro(script, stem=f"repro{first_bad}", good=1, bad=searches + 1)
            if world.run(repro, f"--cache-size={limit}m").boundary[1] != nightly_version(first_bad):
                sys.exit(f"The search for night {first_bad} went wrong.")
            sizes.append(disk_usage(world.home / "cache") / MB)
    within = sum(size <= limit for size in sizes)
    return f"| cache | within {limit} MB after {within} of {searches} searches; at most {max(sizes):.1f} MB |"


def rows(replays: Replays) -> dict[str, Contenders]:
    tool = replays.tool
    return {
        "replay": {"the uv loop": replays.loop, "bisect run": tool, "600 nights": lambda: tool(nights=600)},
        "slow-link": {
            "the uv loop": lambda: replays.loop(200),
            "bisect run": lambda: tool(mbit=200),
            "many changed functions": lambda: tool(mbit=200, kind=BusyReplay),
        },
        "releases": {"halving": lambda: on_releases(HALVING), "bisect run": lambda: on_releases([])},
        "native": {
            "halving": lambda: tool(HALVING, 200, kind=NativeReplay),
            "bisect run": lambda: tool(mbit=200, kind=NativeReplay),
        },
    }


def compare(row: str, contenders: Contenders, repeat: int) -> None:
    rounds = [[measure() for measure in contenders.values()] for _ in range(repeat)]
    for name, costs in zip(contenders, zip(*rounds, strict=True), strict=True):
        seconds, runs, wheels, megabytes = map(median, zip(*map(dataclasses.astuple, costs), strict=True))
        ratio = median(cost.seconds / each[0].seconds for cost, each in zip(costs, rounds, strict=True))
        print(
            f"| {row} | {name} | {runs:g} | {wheels:.2f} | {megabytes:.0f} | {seconds:.0f} | {ratio:.2f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="replay, slow-link, releases, native, cache; by default all")
    parser.add_argument("--wheel", type=Path, help="the real wheel to make the replays from")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--no-baseline", action="store_true", help="leave out the first contender of each row")
    options = parser.parse_args()
    with scratch() as folder:
        known = rows(Replays(options.wheel, folder))
        if unknown := set(options.rows) - {*known, "cache"}:
            parser.error(f"there is no row {min(unknown)}")
        print("| row | contender | runs | wheels | MB | seconds | ratio |\n|---|---|---|---|---|---|---|", flush=True)
        for row in options.rows or [*known, "cache"]:
            if row == "cache":
                print(cache_row(), flush=True)
            else:
                compare(row, dict(list(known[row].items())[options.no_baseline :]), options.repeat)


if __name__ == "__main__":
    main()
