"""From end to end on real torch: the planted day and commit, with the real error under two ranks."""

import datetime as dt
import os
import shutil

import pytest

from tests.support.containers import running_podman, use_apptainer
from tests.support.real_torch import REPROS

pytestmark = pytest.mark.real_torch


ON_REQUEST = pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="set SLOW_TESTS=1")


@pytest.fixture
def podman():
    with running_podman() as running:
        yield running


@pytest.mark.parametrize(
    "runtime",
    [
        "local",
        pytest.param("docker", marks=pytest.mark.docker),
        pytest.param("podman", marks=[pytest.mark.podman, ON_REQUEST]),
        pytest.param("apptainer", marks=[pytest.mark.apptainer, ON_REQUEST]),
    ],
)
def test_finds_the_planted_day_and_commit(runtime, real_replay, tmp_path, request):
    world, planted = real_replay.world(tmp_path), real_replay.planted
    request.addfinalizer(lambda: shutil.rmtree(world.home, ignore_errors=True))
    if runtime in ("docker", "podman"):
        world.variables |= request.getfixturevalue("engine" if runtime == "docker" else runtime).variables
    if runtime == "apptainer":
        use_apptainer(world, real_replay.folder)
    command = ("run", REPROS / "local_state_dict.yaml", "--json")
    if runtime != "local":  # the whole window and the whole confirmation are the same in every runtime
        day = dt.date.fromisoformat(planted["day"])
        command += ("--good", day - dt.timedelta(1), "--bad", day + dt.timedelta(1), "--confirm", 1)

    dated = world.bisect(*command, "--depth", "nightly")
    assert dated.code == 0, dated.err
    assert (dated.json["after"]["version"], dated.json["machine"]["runtime"]) == (
        planted["version"],
        runtime.replace("podman", "docker"),
    )
    assert "Trying to resize storage that is not resizable" in dated.json["failure"]["message"]
    assert dated.json["failure"]["rank"] in (0, 1)

    wheels = set(world.home.glob("cache/**/torch-*.whl"))
    result = world.bisect(*command).json
    assert (result["culprit"]["commit"], result["culprit"]["pr"]) == (planted["commit"], planted["pr"])
    assert (result["level"], result["cause"]["kind"], result["cause"]["files"]) == (
        "commit",
        "python",
        planted["files"],
    )
    assert sum(not row["cached"] for row in result["probes"] + result["experiments"]) <= 15
    assert wheels and set(world.home.glob("cache/**/torch-*.whl")) == wheels

    again = world.bisect(*command).json
    assert again["culprit"] == result["culprit"]
    assert all(row["cached"] for row in again["probes"] + again["experiments"])
