"""The nightly check is green only if a current build ran, and it says so each time that none did."""

import uuid
import xml.etree.ElementTree as ET

import pytest

from tests.faults.test_false_green import CUDA_TORCH, install_nvidia_smi
from tests.support.index_server import serving
from tests.support.nights import TODAY, YESTERDAY, write_config
from tests.support.wheels import write_torch
from tests.support.world import BROKEN, BUG, nightly_version


def check(world, *arguments, **variables):
    return world.bisect("nightly", world.root / "nightly.yml", "--json", *arguments, **variables)


def said(outcome):
    return outcome.code, outcome.json["repros"][0]["message"]


@pytest.mark.parametrize(("page", "cause"), [(b"", "HTTP 403"), (b"<form>Sign in</form>", "login page")])
def test_an_index_that_stops_listing_is_trouble_until_it_lists_again(world, page, cause):
    write_config(world, world.repro(), junit="junit.xml", site="site")
    world.nightly(TODAY)
    with serving(world.nightly_dir) as index:
        world.variables["BISECT_NIGHTLY_INDEX"] = index.url
        assert check(world).code == 0
        index.page = lambda variant, project: page
        for home in (world.home, world.root / "new home", world.home):
            outcome = check(world, BISECT_HOME=home)
            code, message = said(outcome)
            assert code == 3 and cause in message and "--nightly-index" in message
            assert ET.parse(world.root / "junit.xml").find(".//testcase/error") is not None
            assert cause in (world.root / "site/index.html").read_text()
        assert "No new nightly" not in outcome.json["message"]
        del index.page
        again = check(world)
    assert (again.code, again.json["message"]) == (0, "No new nightly. 1 passing.")


def test_an_old_nightly_is_tested_but_is_never_green(world):
    write_config(world, world.repro())
    world.nightly(TODAY - 9)
    code, message = said(check(world))
    assert code == 3 and "more than 7 days old" in message
    world.nightly(TODAY - 8, BUG)
    assert [check(world).code for _ in range(2)] == [1, 3]
    world.nightly(TODAY - 6, BUG)
    assert check(world).code == 0


def test_a_replay_is_never_too_old(world):
    write_config(world, world.repro())
    write_torch(world.nightly_dir, f"{nightly_version(1)}.replay", "pass")
    assert check(world).code == 0


def test_more_than_a_week_of_untestable_nightlies_is_trouble(world):
    write_config(world, world.repro())
    world.nightly(TODAY - 9)
    check(world)
    world.nightly(TODAY, files=BROKEN)
    for _ in range(2):
        code, message = said(check(world))
        assert code == 3 and "No nightly could be tested" in message and "_not_built" in message


def test_a_repro_that_ran_on_gpus_moves_to_the_cpu_only_when_told_to(world):
    install_nvidia_smi(world, f"echo 'GPU-{uuid.uuid4()}, NVIDIA A100, 580.65, 8.0'")
    write_config(world, world.repro())
    for variant in ("cpu", "cu130"):
        world.nightly(TODAY, variant=variant, files={"torch/__init__.py": CUDA_TORCH})
    assert check(world).json["repros"][0]["version"].endswith("+cu130")
    for _ in range(2):
        code, message = said(check(world, CUDA_VISIBLE_DEVICES=""))
        assert code == 3 and "`device: cpu`" in message
    assert check(world).code == 0
    world.repro(device="cpu")
    accepted = check(world, CUDA_VISIBLE_DEVICES="")
    assert (accepted.code, accepted.json["repros"][0]["version"]) == (0, nightly_version(TODAY))


def test_a_pass_says_what_was_not_tested(world):
    write_config(world, world.repro())
    world.nightly(TODAY)
    assert said(check(world)) == (0, "No GPU is visible, so only the CPU was tested.")


def test_a_nightly_that_is_ahead_of_the_clock_is_checked(world):
    write_config(world, world.repro())
    world.nightly(YESTERDAY)
    world.nightly(TODAY + 5)
    outcome = check(world)
    (row,) = outcome.json["repros"]
    assert (outcome.code, row["state"], row["version"]) == (0, "passing", nightly_version(TODAY + 5))
    assert "clock" in row["message"]
