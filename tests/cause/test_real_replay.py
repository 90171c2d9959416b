"""From end to end on real torch: the planted day and commit, with the real error under two ranks."""

import shutil

import pytest

from tests.support.real_torch import REPROS

pytestmark = pytest.mark.real_torch


@pytest.mark.parametrize("runtime", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_finds_the_planted_day_and_commit(runtime, real_replay, tmp_path, request):
    world, planted = real_replay.world(tmp_path), real_replay.planted
    request.addfinalizer(lambda: shutil.rmtree(world.home, ignore_errors=True))
    if runtime == "docker":
        world.variables |= request.getfixturevalue("engine").variables
    command = ("run", REPROS / "local_state_dict.yaml", "--json")

    dated = world.bisect(*command, "--depth", "nightly")
    assert dated.code == 0, dated.err
    assert (dated.json["after"]["version"], dated.json["machine"]["runtime"]) == (planted["version"], runtime)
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
