"""Time one bisection of 60 stand-in nightlies with one job, with four, and on four Ray nodes.

python -m benchmarks.parallel        (as root, for the cluster's network namespace)
"""

import argparse
import os
import tempfile
import time

from tests.support.ray_cluster import ClusterWorld, NodeSpec, running_cluster
from tests.support.world import SCRIPT, World, nightly_version

BUILDS = 60
FIRST_BAD = 23
WORKERS = 4


def measure(world: World, sleep: float, *arguments: object) -> tuple[float, int, float]:
    """From a cold cache, with the default confirmation: the seconds, the runs, and the machine's load at the end."""
    world.nightlies(BUILDS, FIRST_BAD)
    repro = world.repro(f"import time\ntime.sleep({sleep})\n{SCRIPT}", good=1, bad=BUILDS)
    started = time.monotonic()
    outcome = world.bisect("run", repro, "--json", "--depth", "nightly", *arguments)
    seconds = time.monotonic() - started
    if outcome.code or outcome.boundary != (nightly_version(FIRST_BAD - 1), nightly_version(FIRST_BAD)):
        raise SystemExit(f"The answer is wrong:\n{outcome.err}")
    return seconds, len(outcome.json["probes"]), os.getloadavg()[0]


def here(sleep: float, jobs: int) -> tuple[float, int, float]:
    with tempfile.TemporaryDirectory() as root:
        return measure(World(root), sleep, "--jobs", jobs)


def on_ray(sleep: float) -> tuple[float, int, float]:
    nodes = [NodeSpec(f"node{number}") for number in range(WORKERS)]
    with tempfile.TemporaryDirectory() as root, running_cluster(*nodes) as cluster:
        return measure(ClusterWorld(root, cluster), sleep, "--ray", cluster.address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleep", type=float, default=10, help="seconds that the repro takes")
    sleep = parser.parse_args().sleep
    rows = {
        "--jobs 1": here(sleep, 1),
        f"--jobs {WORKERS}": here(sleep, WORKERS),
        f"{WORKERS} Ray nodes": on_ray(sleep),
    }
    print(f"{'':12} {'seconds':>8} {'ratio':>6} {'runs':>5} {'load':>5}   ({os.cpu_count()} cores)")
    for name, (seconds, runs, load) in rows.items():
        print(f"{name:12} {seconds:8.1f} {seconds / rows['--jobs 1'][0]:6.2f} {runs:5} {load:5.1f}")


if __name__ == "__main__":
    main()
