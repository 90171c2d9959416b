"""A wheel that the user built, in place of a published build."""

from tests.support.wheels import write_torch
from tests.support.world import BUG, day

VERSION = "2.7.0a0+git1234abc"


def test_it_can_be_tried_and_a_rebuilt_one_is_run_anew(world):
    wheel = write_torch(world.root / "dist", VERSION, BUG)
    outcome = world.bisect("try", world.repro(), f"../{world.root.name}/dist/{wheel.name}", "--json")
    assert (outcome.code, outcome.json["probes"][0]["version"]) == (1, VERSION), outcome.err
    write_torch(world.root / "dist", VERSION)
    assert world.bisect("try", world.repro(), wheel).code == 0


def test_as_the_bad_end_it_is_narrowed_to_the_function(world):
    for version in ("2.5.0", "2.5.1", "2.6.0"):
        world.release(version)
    world.release("2.7.0", BUG)
    wheel = write_torch(world.root / "dist", VERSION, BUG)
    result = world.run(world.repro(good="2.5.0", bad=f"dist/{wheel.name}"), "--depth", "commit").json
    assert result["message"].startswith(f"{VERSION} is the first failing build; 2.6.0 passes")
    assert result["cause"]["functions"] == [{"file": "torch/core.py", "name": "work"}]
    assert str(wheel) in result["after"]["install"]
    assert any("your own wheel" in note for note in result["notes"])


def test_a_break_that_nightlies_have_too_is_found_among_them(world):
    world.nightlies(4, first_bad=3)
    wheel = write_torch(world.root / "dist", VERSION, BUG)
    outcome = world.run(world.repro(good=1), "--bad", wheel)
    assert outcome.json["after"]["date"] == str(day(3)), outcome.err


def test_two_wheels_of_one_version_go_from_good_to_bad(world):
    good, bad = write_torch(world.root / "a", "2.7.0a0+gitffff"), write_torch(world.root / "b", VERSION, BUG)
    outcome = world.run(world.repro(), "--good", good, "--bad", bad)
    assert (outcome.json["direction"], outcome.boundary) == ("regression", ("2.7.0a0+gitffff", VERSION))


def test_a_wheel_that_cannot_be_used_gets_one_message(world):
    def error(wheel, **keys):
        outcome = world.run(world.repro(bad=str(wheel), **keys))
        assert outcome.code == 2
        return outcome.json["error"]

    assert "does not exist" in error("dist/torch-2.7.0-py3-none-any.whl")
    assert "--package numpy" in error(next((world.package_dir / "numpy").glob("*.whl")))
    wheel = write_torch(world.root / "dist", VERSION, tags="cp311-cp311-win_amd64")
    assert "win_amd64" in error(wheel)
    assert "untrusted" in error(wheel, untrusted=True)
