"""The real command on real Ray. The tests share one cluster, and the last ones take it apart."""

import hashlib
import os
import signal

import psutil
import pytest

from bisector.runner.cluster.node import CHUNK
from tests.support.nodes import FILES, ON_THE_LAST_RANK
from tests.support.ray_cluster import CUDA_TORCH, ClusterWorld, NodeSpec, running_cluster
from tests.support.watching import wait_until
from tests.support.world import BUG, SCRIPT, finish, nightly_version

pytestmark = [pytest.mark.ray, pytest.mark.xdist_group("ray")]

SAYS_WHERE = "import os\nprint('ran on', os.environ['CUDA_VISIBLE_DEVICES'], flush=True)\n"
# Leaves its pid and its GPUs in a file, and waits for as long as `hold` exists.
WAITS = """
import os, pathlib, time
folder = pathlib.Path(os.environ["MEETING"])
(folder / f"{os.getpid()}_{os.environ['CUDA_VISIBLE_DEVICES']}.started").touch()
while (folder / "hold").exists():
    time.sleep(0.05)
"""
# The node that gets the bad end fails every run, with the bug's own error. The good end holds the other meanwhile.
ONE_NODE_FAILS = f"""
import os, pathlib, time, torch
faulty, node = pathlib.Path(os.environ["MEETING"], "faulty"), os.environ["CUDA_VISIBLE_DEVICES"].split("-")[-2]
if torch.__version__ == os.environ["BAD_END"] and not faulty.is_symlink():
    faulty.symlink_to(node)
while not faulty.is_symlink():
    time.sleep(0.05)
if os.readlink(faulty) == node:
    {BUG}
"""


@pytest.fixture(scope="module")
def cluster():
    # With one CPU each, two runs at once must be on two nodes.
    nodes = [NodeSpec("ann", gpus=2), NodeSpec("bo", gpus=1), NodeSpec("odd", gpus=1, model="Pretended B")]
    with running_cluster(*nodes) as running:
        yield running


@pytest.fixture
def world(tmp_path, cluster):
    world = ClusterWorld(tmp_path, cluster)
    # Nothing may depend on the driver's own runtime.
    world.variables |= {"BISECT_RUNTIME": "auto", "DOCKER_HOST": "tcp://127.0.0.1:9"}
    yield world
    world.close()


def start(world, repro, *arguments):
    return world.start(
        "run", repro, "--json", "--depth", "nightly", "--confirm", 1, "--ray", world.cluster.address, *arguments
    )


def gpu_nightlies(world, count, first_bad):
    world.nightlies(count, first_bad, variant="cu126", files=CUDA_TORCH)
    return tuple(nightly_version(number, variant="cu126") for number in (first_bad - 1, first_bad))


def held_repro(world, bad):
    (world.root / "hold").touch()
    return world.repro(WAITS + SCRIPT, good=1, bad=bad, device="cuda", env={"MEETING": str(world.root)})


def eventually(look, driver):
    wait_until(lambda: look() or driver.poll() is not None, 120)
    assert look(), driver.communicate()


def started_runs(world):
    """The GPUs of each, by pid."""
    return {int(pid): gpus for pid, gpus in (path.stem.split("_", 1) for path in world.root.glob("*.started"))}


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_alike_nodes_share_the_search_and_all_their_logs_reach_the_report(world, cluster):
    boundary = gpu_nightlies(world, 9, first_bad=6)
    large = world.nightly(9, BUG, variant="cu126", files=CUDA_TORCH | {"torch/data": os.urandom(CHUNK + 1)})
    out = world.root / "out"

    outcome = finish(start(world, world.repro(SAYS_WHERE + SCRIPT, good=1, bad=9, device="cuda"), "--out", out))

    assert (outcome.code, outcome.boundary) == (0, boundary), outcome.err
    assert "Left out odd: It has Pretended B" in outcome.err
    assert {probe["host"] for probe in outcome.json["probes"]} == {"ann", "bo"}
    confirming = [probe for probe in outcome.json["probes"] if probe["version"] in boundary]
    last_of_each = {probe["version"]: probe["host"] for probe in confirming}
    assert len(confirming) >= 4
    assert last_of_each[boundary[0]] == last_of_each[boundary[1]]
    page = (out / "report.html").read_text()
    for probe in outcome.json["probes"]:
        line = (out / probe["logs"]["output"]).read_text().splitlines()[0]
        assert line[:-1] == f"ran on GPU-{cluster.root.name}-{probe['host']}-"
        assert line in page
    copy = next(cluster.root.glob(f"*/home/cache/builds/*/{large.name}"))
    assert hashlib.sha256(copy.read_bytes()).digest() == hashlib.sha256(large.read_bytes()).digest()
    assert not list(cluster.home("odd").glob("cache/builds/*"))
    assert not list(world.home.glob("cache/builds/*/envs"))


def test_a_bug_of_the_second_node_is_reported_with_its_rank_and_host(world):
    world.nightlies(2, first_bad=2, files=FILES)
    repro = world.repro(ON_THE_LAST_RANK, nproc=2, nnodes=2, device="cpu")

    outcome = world.bisect("try", repro, "2025-01-01..2025-01-02", "--json", "--ray", world.cluster.address)

    good, bad = outcome.json["probes"]
    assert (good["verdict"], good["host"], bad["verdict"]) == ("pass", "ann,bo", "fail"), outcome.err
    assert (bad["failure"]["rank"], bad["failure"]["host"]) == (3, "bo")
    assert {"rank0-ann", "rank3-bo"} <= set(bad["logs"])


def test_a_node_that_fails_every_run_is_left_out_and_no_innocent_build_is_blamed(world):
    boundary = gpu_nightlies(world, 6, first_bad=6)
    variables = {"MEETING": str(world.root), "BAD_END": boundary[1]}

    outcome = finish(start(world, world.repro(ONE_NODE_FAILS + SCRIPT, good=1, bad=6, device="cuda", env=variables)))

    assert (outcome.code, outcome.boundary) == (0, boundary), outcome.err
    faulty = str((world.root / "faulty").readlink())
    assert any(f"fail on {faulty}, so it is left out" in note for note in outcome.json["notes"])
    assert {probe["host"] for probe in outcome.json["probes"]} == {"ann", "bo"} - {faulty}


def test_a_node_that_another_job_holds_is_not_waited_for(world, cluster):
    boundary = gpu_nightlies(world, 2, first_bad=2)
    other_job = start(world, held_repro(world, bad=2), "--jobs", 1)
    eventually(lambda: started_runs(world), other_job)
    (held,) = (gpus.split("-")[-2] for gpus in started_runs(world).values())

    outcome = finish(start(world, world.repro(stem="second", good=1, bad=2, device="cuda")))

    assert (outcome.code, outcome.boundary) == (0, boundary), outcome.err
    assert {probe["host"] for probe in outcome.json["probes"]} == {"ann", "bo"} - {held}


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_driver_leaves_no_process_on_any_node(world, cluster, how, code):
    gpu_nightlies(world, 2, first_bad=2)
    driver = start(world, held_repro(world, bad=2))
    eventually(lambda: len(started_runs(world)) == 2, driver)
    ours = [*started_runs(world), *(child.pid for child in psutil.Process(driver.pid).children())]

    driver.send_signal(how)

    assert finish(driver).code == code
    wait_until(lambda: not any(map(is_running, ours)) and not list(cluster.root.glob("*/home/cache/work/*")))


def test_the_answer_is_right_with_a_node_killed_midway(world, cluster):
    boundary = gpu_nightlies(world, 4, first_bad=3)
    repro = held_repro(world, bad=4)
    driver = start(world, repro)
    eventually(lambda: len(started_runs(world)) == 2, driver)

    cluster.kill("bo")
    eventually(lambda: not all(map(is_running, started_runs(world))), driver)
    (world.root / "hold").unlink()

    outcome = finish(driver)
    assert (outcome.code, outcome.boundary) == (0, boundary), outcome.err
    assert "A probe was lost on bo" in outcome.err
    assert {(probe["host"], probe["verdict"]) for probe in outcome.json["probes"]} == {("ann", "pass"), ("ann", "fail")}


def test_a_node_whose_gpus_changed_is_not_used_and_none_left_is_exit_3(world, cluster):
    gpu_nightlies(world, 4, first_bad=3)
    driver = start(world, held_repro(world, bad=4), "--jobs", 1)
    eventually(lambda: started_runs(world), driver)

    for name, count in [("ann", 2), ("bo", 1)]:
        cluster.set_gpus(name, count, "Pretended C")
    (world.root / "hold").unlink()

    outcome = finish(driver)
    assert (outcome.code, outcome.json["status"], len(outcome.json["probes"])) == (3, "environment", 1), outcome.err
    assert "No node of the Ray cluster can do this" in outcome.err
    assert "Pretended C" in outcome.err


def test_losing_the_head_is_exit_3(world, cluster):
    gpu_nightlies(world, 2, first_bad=2)
    driver = start(world, held_repro(world, bad=2))
    eventually(lambda: started_runs(world), driver)

    cluster.kill("head")

    outcome = finish(driver)
    assert (outcome.code, outcome.json["probes"]) == (3, []), outcome.err
    assert "was lost" in outcome.err
