"""The real command on real Slurm. The tests share one cluster, and the last one takes a node from it."""

import signal

import pytest

from tests.support.nodes import FILES, ON_THE_LAST_RANK
from tests.support.ray_cluster import CUDA_TORCH
from tests.support.slurm_cluster import running_slurm
from tests.support.watching import processes_naming, wait_until
from tests.support.world import SCRIPT, finish, nightly_version

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

# Leaves a file, and waits for as long as `hold` exists.
WAITS = """
import os, pathlib, time
folder = pathlib.Path(os.environ["MEETING"])
(folder / f"{os.getpid()}.started").touch()
while (folder / "hold").exists():
    time.sleep(0.05)
"""
SAVES = "import os, torch\nopen('shard' + os.environ['RANK'], 'w').close()\n"
LOADS = "assert os.path.exists('shard0') and os.path.exists('shard3')\n"
WHOLE_NODE = "--slurm-option=--exclusive"
DAY_1, DAY_2 = "2025-01-01", "2025-01-02"


@pytest.fixture(scope="module")
def cluster():
    with running_slurm() as running:
        yield running


@pytest.fixture
def world(world, cluster):
    yield cluster.adopt(world)
    world.close()
    cluster.ask("scancel", "--me")
    wait_until(lambda: not cluster.queue())


def held_repro(world, **keys):
    (world.root / "hold").touch()
    return world.repro(WAITS + SCRIPT, env={"MEETING": str(world.root)}, **keys)


def eventually(look, command):
    wait_until(lambda: look() or command.poll() is not None, 300)
    assert command.poll() is None, command.communicate()


def started_runs(world):
    return len(list(world.root.glob("*.started")))


def test_a_bug_of_the_second_node_is_reported_with_its_rank_and_host(world):
    world.nightlies(2, first_bad=2, files=FILES)
    stages = [{"code": SAVES}, {"code": ON_THE_LAST_RANK + LOADS}]
    repro = world.repro(stages=stages, nproc=2, nnodes=2)

    outcome = world.bisect("try", repro, DAY_1, DAY_2, "--json", "--slurm")

    good, bad = outcome.json["probes"]
    assert (good["verdict"], good["host"], bad["verdict"]) == ("pass", "n1,n2", "fail"), outcome.err
    failure = bad["failure"]
    assert (failure["rank"], failure["host"], failure["frames"][-1]["function"]) == (3, "n2", "work")
    assert {"stage2-rank0-n1", "stage2-rank3-n2"} <= set(bad["logs"])


def test_inside_an_allocation_runs_are_its_steps(world, cluster):
    world.nightlies(2, first_bad=2)
    world.command = (*cluster.enter, "salloc", "--nodes=1", "--exclusive", "--nodelist=n2", *world.command)

    outcome = world.bisect("try", world.repro(), DAY_1, DAY_2, "--json", "--slurm", "--jobs", 2)

    assert [(row["verdict"], row["host"]) for row in outcome.json["probes"]] == [("pass", "n2"), ("fail", "n2")]
    assert "Runs are steps of the Slurm job" in outcome.err


def test_a_run_sees_the_gpu_that_slurm_gave_it_and_its_secret(world, cluster):
    world.nightly(1, variant="cu126", files=CUDA_TORCH)
    says = "import os\nprint(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['TOKEN'].upper())\n"
    repro, path = world.repro(says + SCRIPT, secrets=["TOKEN"]), f"{cluster.root / 'g1'}:{world.variables['PATH']}"

    outcome = world.bisect("try", repro, DAY_1, "--json", "--slurm-partition", "gpu", PATH=path, TOKEN="a word")

    (probe,) = outcome.json["probes"]
    assert (probe["version"], probe["verdict"], probe["host"]) == (nightly_version(1, variant="cu126"), "pass", "g1")
    assert (world.home / "tries" / probe["logs"]["output"]).read_text() == f"GPU-{cluster.root.name}-g1-0 A WORD\n"


def test_a_preempted_run_waits_in_the_queue_and_is_made_again(world, cluster):
    world.nightly(1)
    command = world.start("try", held_repro(world), DAY_1, "--json", "--slurm")
    eventually(lambda: started_runs(world), command)

    urgent = cluster.start("srun", "--partition=urgent", "--nodes=2", "--exclusive", "sleep", 600)
    eventually(lambda: cluster.queue("%P:%T") == ["main:PENDING", "urgent:RUNNING"], command)
    (world.root / "hold").unlink()
    urgent.terminate()
    urgent.wait()

    outcome = finish(command)
    assert ([row["verdict"] for row in outcome.json["probes"]], started_runs(world)) == (["pass"], 2), outcome.err
    assert "A probe counts for nothing" in outcome.err


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_command_leaves_only_the_jobs_of_others(world, cluster, how, code):
    world.nightlies(2, first_bad=2)
    cluster.ask("sbatch", "--job-name=other", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    command = world.start("run", held_repro(world, good=1, bad=2), WHOLE_NODE)
    eventually(lambda: started_runs(world) and cluster.queue() == ["PENDING", "RUNNING", "RUNNING"], command)

    command.send_signal(how)

    assert finish(command).code == code
    if how == signal.SIGINT:
        assert [job for job in cluster.queue("%j:%T") if not job.endswith("COMPLETING")] == ["other:RUNNING"]
    wait_until(lambda: cluster.queue("%j") == ["other"] and not processes_naming(str(world.home)))


def test_a_job_that_can_never_start_is_not_waited_for(world):
    world.nightly(1, files=FILES)
    outcome = world.bisect("try", world.repro(nproc=1), DAY_1, "--slurm-time", "2h")
    assert (outcome.code, "can never start the run (PartitionTimeLimit)" in outcome.err) == (3, True), outcome.err


def test_the_regression_is_found_with_a_node_killed_midway(world, cluster):
    world.nightlies(4, first_bad=3)
    repro = held_repro(world, good=1, bad=4)
    command = world.start("run", repro, "--json", "--depth", "nightly", "--confirm", 1, "--jobs", 2, WHOLE_NODE)
    eventually(lambda: started_runs(world) == 2, command)

    cluster.kill("n2")
    (world.root / "hold").unlink()

    outcome = finish(command)
    assert (outcome.code, outcome.boundary) == (0, (nightly_version(2), nightly_version(3))), outcome.err
    assert "A probe counts for nothing" in outcome.err
    assert {(probe["host"], probe["verdict"]) for probe in outcome.json["probes"]} == {("n1", "pass"), ("n1", "fail")}
    assert "slurm" not in outcome.json["command"]
