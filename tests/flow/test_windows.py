"""Which builds are searched: releases, nightlies, both, and windows with one end."""

import pytest

from tests.support.index_server import serving
from tests.support.pythons import other_python
from tests.support.wheels import write_torch
from tests.support.world import BROKEN, BUG, OTHER_BUG, day, nightly_version

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


def releases(world, first_bad, versions=("2.5.0", "2.5.1", "2.6.0", "2.7.0", "2.9.0", "2.10.0")):
    for version in versions:
        world.release(version, BUG if versions.index(version) >= versions.index(first_bad) else "pass")


def test_rule_6_releases_go_by_version_and_latest_is_a_release(world):
    releases(world, first_bad="2.10.0")
    world.nightly(1)
    outcome = world.run(world.repro(good="2.5"))
    assert (outcome.code, outcome.boundary, outcome.json["level"]) == (0, ("2.9.0", "2.10.0"), "release")
    assert any("gave no closer answer" in note for note in outcome.json["notes"])


def test_a_release_boundary_goes_on_into_the_nightlies(world):
    releases(world, first_bad="2.7.0")
    for number in range(1, 9):
        world.nightly(number, BUG if number >= 5 else "pass", base="2.6.0" if number < 3 else "2.7.0")
    repro = world.repro(good="2.5.0", bad="2.9.0")
    outcome = world.run(repro)
    assert (outcome.boundary, outcome.json["level"]) == ((nightly_version(4), nightly_version(5)), "nightly")
    assert [side["version"] for side in outcome.json["coarser"].values()] == ["2.6.0", "2.7.0"]
    assert "2.7.0 is the first failing release" in outcome.err
    assert world.run(repro, "--depth", "release").boundary == ("2.6.0", "2.7.0")


def test_a_release_at_one_end_and_a_nightly_at_the_other(world):
    world.release("2.6.0")
    world.nightlies(5, first_bad=3)
    assert world.run(world.repro(good="2.6.0", bad=5)).boundary == (nightly_version(2), nightly_version(3))


def test_rule_6_a_release_and_a_nightly_are_never_called_neighbours(world):
    world.release("2.6.0")
    world.nightlies(5, first_bad=1)
    outcome = world.run(world.repro(good="2.6.0", bad=5))
    assert (outcome.json["status"], outcome.boundary) == ("range", ("2.6.0", nightly_version(1)))


def test_without_good_it_walks_back_in_growing_steps(world):
    world.nightlies(40, first_bad=12)
    outcome = world.run(world.repro())
    assert outcome.boundary == (nightly_version(11), nightly_version(12))
    assert len({probe["version"] for probe in outcome.json["probes"]}) <= 11


def test_the_walk_goes_on_into_releases(world):
    releases(world, first_bad="2.5.1", versions=("2.3.0", "2.4.0", "2.5.0", "2.5.1", "2.6.0"))
    world.release("2.3.0", OTHER_BUG)
    world.nightlies(3, first_bad=1)
    assert world.run(world.repro()).boundary == ("2.5.0", "2.5.1")


def test_a_walk_that_finds_nothing_good_says_so(world):
    world.nightlies(3, first_bad=1)
    outcome = world.run(world.repro())
    assert (outcome.code, outcome.json["reason"]) == (1, "both_fail")


def test_unlisted_nightlies_are_found_with_few_requests(world):
    for number in set(range(1, 61)) - {20}:
        base = "2.6.0" if number < 4 else "2.7.0"
        world.nightly(number, BUG if number >= 20 else "pass", base=base, tags=LINUX)
    with serving(world.nightly_dir, listed=10) as index:
        outcome = world.run(world.repro(good=2, python="3.11"), BISECT_NIGHTLY_INDEX=index.url)
    assert outcome.boundary == (nightly_version(19), nightly_version(21))
    assert outcome.json["unavailable"] == [str(day(20))]
    assert sum(method == "HEAD" for method, _, _ in index.requests) < 45


def test_nightlies_that_are_gone_end_in_exit_3_with_advice(world):
    world.nightly(200, tags=LINUX)
    with serving(world.nightly_dir) as index:
        outcome = world.run(world.repro(good=1, bad=200), BISECT_NIGHTLY_INDEX=index.url)
    assert (outcome.code, outcome.json["status"]) == (3, "environment")
    assert f"The nightly of {day(1)} is gone" in outcome.err
    assert "bisect replay" in outcome.err
    assert len(index.requests) < 60
    assert index.downloads == []


@pytest.mark.parametrize("index", ["none", "http://127.0.0.1:9/whl/nightly"])
def test_with_no_index_in_reach_it_prints_commands_that_work(world, index):
    outcome = world.bisect("run", "repros/local_state_dict.yaml", BISECT_NIGHTLY_INDEX=index)
    assert outcome.code == 3
    assert "bisect run repros/parameter_state.yaml" in outcome.err
    assert "bisect replay" in outcome.err
    assert "--good 1.13.0 --bad 2.0.0" in outcome.err


def test_the_higher_of_two_bases_on_one_day_counts(world):
    world.nightlies(3, first_bad=2)
    world.nightly(2, base="2.6.0")
    assert world.run(world.repro(good=1, bad=3)).boundary == (nightly_version(1), nightly_version(2))


def test_a_python_is_chosen_that_covers_both_ends(world):
    write_torch(world.release_dir, "2.5.0", tags="cp39-none-any")
    for tag in ("cp39", "cp311"):
        write_torch(world.release_dir, "2.5.1", tags=f"{tag}-none-any")
    pythons = with_python(world, "3.9")
    plan = world.run(world.repro(good="2.5.0", bad="2.5.1"), "--dry-run", **pythons).json
    assert (plan["machine"]["python"], plan["downloads"]) == ("3.9", 2)
    assert not (world.home / "cache/builds").exists()


def test_rule_3_a_boundary_with_no_python_in_common_is_a_range(world):
    write_torch(world.release_dir, "2.5.0", tags="cp39-none-any")
    write_torch(world.release_dir, "2.5.1", BUG, tags="cp311-none-any")
    outcome = world.run(world.repro(good="2.5.0", bad="2.5.1"), **with_python(world, "3.9"))
    assert (outcome.json["status"], outcome.boundary) == ("range", ("2.5.0", "2.5.1"))
    assert any("different Pythons" in note for note in outcome.json["notes"])


def with_python(world, version):
    """Variables under which a real interpreter of this version is found."""
    return {"PATH": f"{other_python(version).parent}:{world.variables['PATH']}"}


@pytest.mark.parametrize(
    ("keys", "code", "said"),
    [
        ({"good": "2.5.0", "bad": "2.5.7"}, 2, "There is no release 2.5.7"),
        ({"good": "2.10.0"}, 2, "The window is empty"),
        ({"good": "2999-01-01"}, 2, "in the future"),
        ({"good": "2.5.0", "device": "cuda"}, 3, "needs CUDA with 1 GPU"),
        ({"good": "2.5.0", "secrets": ["NOT_SET_ANYWHERE"]}, 2, "NOT_SET_ANYWHERE, which is not set"),
        ({"good": "2.5.0", "nprocs": 2}, 2, "nproc"),
    ],
)
def test_a_wrong_window_or_machine_gives_one_message(world, keys, code, said):
    releases(world, first_bad="2.6.0")
    outcome = world.bisect("run", world.repro(**keys))
    assert outcome.code == code
    assert said in outcome.err
    assert outcome.err.count("Error:") == 1
    assert "Traceback" not in outcome.err
    assert not (world.home / "cache/builds").exists()


def test_a_step_back_into_builds_too_old_for_the_repro_is_halved(world):
    world.nightlies(5, first_bad=4)
    world.nightly(1, OTHER_BUG)
    assert world.run(world.repro()).boundary == (nightly_version(3), nightly_version(4))


def test_going_on_into_nightlies_steps_past_a_broken_outermost_one(world):
    releases(world, first_bad="2.7.0")
    world.nightlies(6, first_bad=4)
    for number in (1, 6):
        world.nightly(number, files=BROKEN)
    assert world.run(world.repro(good="2.6.0", bad="2.7.0")).boundary == (nightly_version(3), nightly_version(4))
