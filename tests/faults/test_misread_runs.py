"""Runs that are easily taken for something that they are not."""

from tests.support.world import BUG, nightly_version


def test_a_build_that_just_misses_the_timeout_is_slower_and_does_not_hang(world):
    world.nightly(1, "import time; time.sleep(2.2)")
    world.nightly(2, "import time; time.sleep(4.1)")
    result = world.run(world.repro(good=1, bad=2, timeout="4s"), "--confirm", 0).json
    assert result["failure"] is None or result["failure"]["kind"] != "hang"
    assert "slower" in " ".join([result["message"], *result["notes"]])


def test_an_end_that_mostly_passes_is_not_said_to_give_no_verdict(world):
    for number in (1, 2):
        count = f"with open('{world.root}/runs-{number}', 'a') as file: file.write('.'); runs = file.tell()"
        world.nightly(number, f"{count}\nif runs % 5 in (2, 4): {BUG}")
    outcome = world.run(world.repro(good=1, bad=2, flaky=True))
    assert (outcome.code, outcome.json["status"], outcome.boundary) == (1, "inconclusive", (None, None))
    assert {row["verdict"] for row in outcome.json["probes"] if row["version"] == nightly_version(1)} == {
        "pass",
        "fail",
    }
    assert "no verdict" not in outcome.json["message"]
    assert "was found to pass" not in outcome.json["message"]
