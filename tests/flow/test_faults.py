"""Seeded faults. Each ends in the same answer or a clear exit 3, with no observation lost or wrong."""

import random
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.support.index_server import serving
from tests.support.wheels import write_torch
from tests.support.world import BUG, Outcome, day, finish, nightly_version

ANSWER = (nightly_version(3), nightly_version(4))


@pytest.fixture
def repro(world):
    for number in range(1, 7):
        bulk = {"torch/lib/libtorch.so": random.Random(number).randbytes(1_500_000)}
        world.nightly(number, BUG if number >= 4 else "pass", files=bulk)
    return world.repro(good=1, bad=6)


def assert_sound(outcome):
    assert outcome.boundary == ANSWER, outcome.err
    for probe in outcome.json["probes"]:
        assert probe["verdict"] == ("fail" if probe["version"] >= ANSWER[1] else "pass")


def stored(world):
    with sqlite3.connect(world.home / "bisect.sqlite") as database:
        return database.execute("SELECT count(*) FROM observations WHERE reusable").fetchone()[0]


@pytest.mark.parametrize("seed", range(3))
def test_killed_at_random_points(world, repro, seed):
    chance, reported = random.Random(seed), 0
    for _ in range(4):
        process = world.start("run", repro, "--depth", "nightly")
        lines = [process.stderr.readline() for _ in range(chance.randint(1, 9))]
        time.sleep(chance.uniform(0, 0.25))
        process.kill()
        said = "".join(lines) + process.stderr.read()
        finish(process)
        reported += said.count(": pass in") + said.count(": fail in")
        assert stored(world) >= reported
    assert_sound(world.run(repro))
    assert list((world.home / "cache/work").iterdir()) == []


@pytest.mark.parametrize("seed", range(2))
def test_downloads_that_break_off_resume(world, repro, seed):
    chance = random.Random(seed)
    with serving(world.nightly_dir) as index:
        index.fault = lambda name, body: chance.choice(["cut", "cut", 503, None, None])
        assert_sound(world.run(repro, BISECT_NIGHTLY_INDEX=index.url))
    assert any(span for _, _, span in index.requests)


def test_a_second_host_that_refuses_is_passed_over(world, repro):
    with serving(world.nightly_dir) as index:
        index.second_host_refuses = True
        assert_sound(world.run(repro, BISECT_NIGHTLY_INDEX=index.url))


@pytest.mark.parametrize("hashes", [False, True])
def test_a_wrong_wheel_is_never_run(world, repro, hashes):
    impostor = write_torch(world.root / "elsewhere", nightly_version(1)).read_bytes()
    with serving(world.nightly_dir, hashes=hashes) as index:
        index.fault = lambda name, body: impostor if nightly_version(4) in name else None
        outcome = world.run(repro, BISECT_NIGHTLY_INDEX=index.url)
        assert (outcome.code, outcome.boundary) == (3, (None, None))
        assert "wrong file" in outcome.err
        index.fault = lambda name, body: None
        assert_sound(world.run(repro, BISECT_NIGHTLY_INDEX=index.url))


def test_a_wheel_damaged_on_the_way_is_fetched_again(world, repro):
    seen = set()

    def flip_a_bit_once(name, body):
        is_first = name not in seen
        seen.add(name)
        return body[:700_000] + bytes([body[700_000] ^ 1]) + body[700_001:] if is_first else None

    with serving(world.nightly_dir) as index:
        index.fault = flip_a_bit_once
        assert_sound(world.run(repro, BISECT_NIGHTLY_INDEX=index.url))


def test_a_wheel_that_is_broken_as_published_is_stepped_round(world, repro):
    world.nightly(2).write_bytes(b"not a zip file")
    world.nightly(5, files={"../../../../escaped.py": ""})
    probes = world.bisect("try", repro, day(2), day(5), "--json").json["probes"]
    assert [probe["verdict"] for probe in probes] == ["unusable", "unusable"]
    assert list(world.root.rglob("escaped.py")) == []
    assert world.run(repro).boundary == ANSWER


@pytest.mark.parametrize("served", [False, True])
def test_a_replaced_wheel_does_not_inherit_observations(world, repro, served):
    with serving(world.nightly_dir) as index:
        world.variables |= {"BISECT_NIGHTLY_INDEX": index.url} if served else {}
        world.run(repro)
        world.nightly(3, BUG)
        assert world.run(repro).boundary == (nightly_version(2), nightly_version(3))


@pytest.mark.parametrize(("fault", "said"), [(403, "is gone"), (b"<html>Log in</html>", "a web page")])
def test_an_end_that_is_listed_but_not_served_ends_in_exit_3(world, repro, fault, said):
    with serving(world.nightly_dir) as index:
        index.fault = lambda name, body: fault
        outcome = world.run(repro, BISECT_NIGHTLY_INDEX=index.url)
    assert (outcome.code, said in outcome.err) == (3, True)


def test_a_stalled_index_ends_in_exit_3(world, repro):
    with serving(world.nightly_dir) as index:
        index.stalls_listing = True
        outcome = world.run(repro, BISECT_NIGHTLY_INDEX=index.url)
    assert (outcome.code, "no answer within" in outcome.err) == (3, True)


def test_a_package_index_out_of_reach_blames_no_build(world, repro):
    outcome = world.run(repro, PIP_INDEX_URL="http://127.0.0.1:9/simple", UV_HTTP_RETRIES=0)
    assert (outcome.code, outcome.json["probes"]) == (3, [])
    assert_sound(world.run(repro))


@pytest.mark.namespaces
@pytest.mark.parametrize("kilobytes", [40, 300, 1000, 2500, 5000])
def test_a_full_disk(world, repro, kilobytes):
    world.home.mkdir()
    run = f"{sys.executable} -m bisector run {repro} --json --depth nightly --confirm 1"
    script = f"""
        mount -t tmpfs -o size={kilobytes}k tmpfs {world.home} || exit
        {run} >/dev/null; echo $? >code
        mount -o remount,size=200m {world.home}
        {run} 2>/dev/null
    """
    ran = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], env=world.variables, cwd=world.root, capture_output=True, text=True
    )
    code = int((world.root / "code").read_text())
    assert code == 0 or (code == 3 and "disk" in ran.stderr.lower()), ran.stderr
    assert "Traceback" not in ran.stderr
    assert_sound(Outcome(ran.returncode, ran.stdout, ran.stderr))


@pytest.mark.parametrize("damage", ["edit", "delete", "bytecode", "wheel", "dependency"])
def test_a_damaged_cache_is_made_again(world, repro, damage):
    repro = world.repro("import numpy, torch\ntorch.work()\n", good=1, bad=6)
    world.run(repro)
    pattern = {"bytecode": "torch/__pycache__/core.*", "dependency": "numpy/__init__.py"}.get(damage, "torch/core.py")
    for file in list(world.home.glob(f"cache/builds/*/envs/*/lib/*/site-packages/{pattern}")):
        if damage == "delete":
            file.unlink()
        elif damage == "wheel":
            wheel = next(file.parents[6].glob("*.whl"))
            wheel.write_bytes(bytes(wheel.stat().st_size))
            shutil.rmtree(file.parents[5])
            shutil.rmtree(wheel.parent / "uv", ignore_errors=True)
        else:
            with file.open("r+b") as opened:
                opened.seek(16 if damage == "bytecode" else 0)
                opened.write(b"\xff)(")
    assert_sound(world.run(repro, "--fresh"))


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_database(world, repro, seed):
    world.run(repro)
    database, chance = world.home / "bisect.sqlite", random.Random(seed)
    data = bytearray(database.read_bytes())
    for _ in range(10**seed):
        at = chance.randrange(len(data) if seed else 16)
        data[at : at + 40] = chance.randbytes(40)
    database.write_bytes(data)
    outcome = world.run(repro)
    if outcome.code == 3:
        assert "is damaged" in outcome.err
        database.rename(database.with_suffix(".old"))
        outcome = world.run(repro)
    assert_sound(outcome)


def test_two_bisections_on_one_small_cache_while_it_is_pruned(world, repro):
    other = world.repro("import torch; torch.work()", stem="other", good=1, bad=6)
    arguments = ("--json", "--depth", "nightly", "--cache-size", "4m")
    processes = [world.start("run", each, *arguments) for each in (repro, other)]
    for _ in range(3):
        assert world.bisect("cache", "prune", "--all").code == 0
    for process in processes:
        assert_sound(finish(process))


def test_the_cache_keeps_to_its_limit_and_counts_uvs_files(world, repro):
    assert_sound(world.run(repro, "--cache-size", "8m"))
    shown = world.bisect("cache", "--json").json
    blocks = {
        file.stat().st_ino: file.stat().st_size
        for file in (world.home / "cache").rglob("*")
        if file.is_file() and not file.is_symlink()
    }
    assert sum(blocks.values()) <= shown["bytes"] <= 8 * 2**20
    assert sorted(each["wheel"].split("-")[1] for each in shown["builds"][-2:]) == list(ANSWER)
    listed = world.bisect("builds", f"{day(1)}..{day(6)}", "--json").json["builds"]
    assert {each["version"] for each in listed if each["cached"]} == {
        each["wheel"].split("-")[1] for each in shown["builds"]
    }
    assert world.bisect("cache", "prune", "--all", "--json").json["bytes"] < 300_000
