"""The cache keeps its limit, and what runs leave behind is bounded."""

import os
import random
from contextlib import ExitStack

import pytest

import bisector
from bisector.envs.pruning import disk_usage
from bisector.index import wheel_cache
from bisector.index.indexes import Index
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.events import ignore
from bisector.model.observation import Observation
from bisector.model.settings import Settings
from bisector.runner.home import Home
from bisector.store import Database, Facts, Observations
from bisector.store.retention import MOST_RUNS_WITH_LOGS, forget_observations
from tests.support.world import BUG, nightly_version

MB = 2**20


def publish(world, count, work):
    for number in range(1, count + 1):
        world.nightly(number, work(number), files={"torch/lib/libtorch.so": random.Random(number).randbytes(MB // 2)})


def test_searches_stay_within_a_limit_of_a_few_builds_and_only_the_latest_boundary_is_kept(world, monkeypatch):
    publish(world, 13, lambda number: f"return {number}")
    world.enter(monkeypatch)
    for first_bad in range(2, 14, 2):
        script = f"import torch\nassert torch.work() < {first_bad}\n"
        repro = world.repro(script, stem=f"repro{first_bad}", good=first_bad - 1, bad=first_bad)
        result = bisector.run(repro, depth="nightly", confirm=0, cache_size="5m")
        assert result.after.version == nightly_version(first_bad)
        assert 2 * MB < disk_usage(world.home / "cache") <= 5 * MB
    left = world.bisect("cache", "prune", "--json").json["builds"]
    assert [each["kept_for"] for each in left] == ["the boundary of repro12"] * 2
    assert world.bisect("cache", "prune", "--cache-size", "100k", "--json").json["builds"] == []


def test_wheels_outlast_their_unpacked_copies_and_an_earlier_releases_boundary_goes(world):
    publish(world, 4, lambda number: BUG if number > 2 else "pass")
    repro = world.repro(good=1, bad=4)
    answer = world.run(repro).boundary
    builds = world.home / "cache/builds"
    with Database(world.home / "bisect.sqlite") as database:
        wheels = [each["facts"]["sha256"] for each in Facts(database, "wheel").all().values()]
        Facts(database, "kept").put(f"the boundary {repro} None None", {"why": "the boundary", "wheels": wheels})
    before = world.bisect("cache", "--json").json

    after = world.bisect("cache", "prune", "--to", f"{(before['bytes'] - MB) // 1024}k", "--json").json
    assert after["builds"] == before["builds"]
    assert len(list(builds.glob("*/envs"))) == 2
    assert world.run(repro, "--fresh").boundary == answer
    assert len(world.bisect("cache", "prune", "--json").json["builds"]) == 2


@pytest.mark.parametrize("folder", ["downloads", "pytorch", "images"])
def test_what_grew_unannounced_counts_when_a_command_ends(tmp_path, folder):
    with Home(Settings(tmp_path / "cache", tmp_path, cache_size=5 * MB), ignore) as home:
        home.pruner.make_room(2 * MB)
        for file, size in (("builds/old/torch.whl", 2 * MB), (f"{folder}/large/file", 4 * MB)):
            (home.layout.root / file).parent.mkdir(parents=True)
            (home.layout.root / file).write_bytes(random.randbytes(size))
    assert 4 * MB <= disk_usage(tmp_path / "cache") <= 5 * MB


def test_a_wheel_of_unlisted_size_is_counted_in_full(world, tmp_path, monkeypatch):
    monkeypatch.setattr(wheel_cache, "_USUAL_SIZE", 10)
    path, announced = world.nightly(1), []
    with Home(Settings(tmp_path / "cache", tmp_path), ignore) as home, ExitStack() as leases:
        wheels = wheel_cache.WheelCache(home.layout, home.database, home.http, ignore, announced.append)
        wheels.fetch(Wheel(path.name, path.as_uri()), Index(), Cancel(), leases)
    assert sum(announced) == path.stat().st_size


def test_old_logs_go_and_their_reports_stay(world):
    world.nightlies(2, first_bad=2)
    old = world.run(world.repro(good=1, bad=2)).json
    folder = world.home / "runs" / old["id"]
    os.utime(folder / "logs", (0, 0))
    for number in range(MOST_RUNS_WITH_LOGS):
        (world.home / f"runs/later-{number}/logs").mkdir(parents=True)
    world.bisect("cache")
    assert (len(list(world.home.glob("runs/*/logs"))), (folder / "logs").exists()) == (MOST_RUNS_WITH_LOGS, False)
    assert world.bisect("report", old["id"], "--json").json == old
    assert world.bisect("report", old["id"], "--format", "html").code == 0
    assert "Traceback (most recent call last)" in (folder / "report.html").read_text()


def test_old_observations_go_a_whole_key_at_a_time(tmp_path):
    seen = Observation(version="1", outcome="passed")
    with Database(tmp_path / "bisect.sqlite") as database:
        observations = Observations(database)
        for key in "abcbca":
            observations.add(key, seen, reusable=True)
        forget_observations(database, 5 * len(database.pack(seen.model_dump_json())))
        assert [len(observations.reusable(key)) for key in "abc"] == [2, 0, 2]
