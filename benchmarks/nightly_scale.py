"""A year of nights for many repros: how long does `bisect nightly` take when there is no new nightly?

    python -m benchmarks.nightly_scale [--repros 200] [--nights 365]

The real command is timed from start to exit, on a made-up history, beside the same command on one repro and one night.
"""

import argparse
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bisector.model.settings import load_settings
from bisector.report import write_reports
from bisector.repro import load_config
from bisector.service.store import ServiceStore
from bisector.service.watched import load_watched
from bisector.store import Database
from tests.service.incidents import incident, write_history
from tests.support.nights import TODAY
from tests.support.results import ERROR, found, write_logs
from tests.support.world import World

QUIET_LIMIT, DASHBOARD_LIMIT = 5.0, 10.0
REPEATS = 3


def populate(world: World, repros: int, nights: int) -> Path:
    """Each repro has broken once, with a report of its own; every tenth has a metric."""
    numbers = range(TODAY - nights + 1, TODAY + 1)
    for number in numbers:
        world.nightly(number)
    for number in range(repros):
        world.repro(stem=f"repro{number}", **({"metric": {"name": "step_ms"}} if number % 10 == 0 else {}))
    path = world.root / "nightly.yml"
    path.write_text("{repros: '*.yaml', site: site, junit: junit.xml}")
    config, chance = load_config(path), random.Random(0)
    write_logs(found(), world.home / "logs")
    write_reports(found(), world.home / "logs")
    with Database(load_settings(home=world.home).database) as database:
        database.query("PRAGMA synchronous = OFF")
        store = ServiceStore(database, config, load_watched(config))
        for watched in load_watched(config):
            broke, run = chance.choice(numbers), f"run-{watched.name}-"
            store.runs.save(found(id=run), world.home / "logs")
            outcomes = {night: "broken" if 0 <= night - broke < 5 else "passing" for night in numbers}
            values = {night: chance.gauss(10, 0.3) for night in outcomes} if watched.repro.metric else None
            incidents = [incident(broke, fix=broke + 5 if broke + 5 <= TODAY else None, run=run)]
            write_history(store, watched, outcomes, incidents, values, detail=ERROR)
    return path


def timed(world: World, config: Path, *, rebuild: bool) -> float:
    if rebuild:
        shutil.rmtree(world.root / "site", ignore_errors=True)
    started = time.perf_counter()
    outcome = world.bisect("nightly", config, "--json")
    seconds = time.perf_counter() - started
    assert outcome.code == 0 and not any(repro["ran"] for repro in outcome.json["repros"]), outcome.err
    return seconds


def measure(repros: int, nights: int) -> tuple[float, float]:
    """Median seconds with the site up to date, and with the whole site to build."""
    with tempfile.TemporaryDirectory() as folder:
        world = World(folder)
        config = populate(world, repros, nights)
        pairs = [[timed(world, config, rebuild=rebuild) for rebuild in (True, False)] for _ in range(REPEATS)]
    building, quiet = map(statistics.median, zip(*pairs, strict=True))
    return quiet, building


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repros", type=int, default=200)
    parser.add_argument("--nights", type=int, default=365)
    arguments = parser.parse_args()
    small, large = measure(1, 1), measure(arguments.repros, arguments.nights)
    limits = (QUIET_LIMIT, DASHBOARD_LIMIT)
    for work, base, seconds, limit in zip(("nothing new", "with the dashboard"), small, large, limits, strict=True):
        print(f"{work:20}{seconds:5.1f} s  (limit {limit:.0f} s; {seconds / base:.1f}x one repro and night)")
    return int(any(seconds >= limit for seconds, limit in zip(large, limits, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
