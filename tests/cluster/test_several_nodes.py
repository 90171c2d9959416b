"""`nnodes` on one machine: the real command, with an agent for each node."""

from dataclasses import replace

import pytest

from bisector.failure import diagnose_run
from bisector.model.errors import UsageError
from bisector.model.observation import RunOutput
from bisector.model.output import Output
from bisector.repro import load_repro
from bisector.runner.launch import Finished
from bisector.runner.nodes import merge
from bisector.runner.outputs import joined
from tests.support.nodes import FILES, ON_THE_LAST_RANK
from tests.support.world import nightly_version

HANGS = """
import os, time, torch
def wait_for_the_others():
    time.sleep(600)
if os.environ["RANK"] == "0":
    time.sleep(600)
wait_for_the_others()
"""
TRACEBACK = 'Traceback (most recent call last):\n  File "/repro/a.py", line 1, in <module>\n    f()\n{}\n'
LOST_PEER = "RuntimeError: Connection closed by peer"


def part(error=None, ended=1.0, hung=False, was_stopped=False):
    """One node with two ranks, of which the second has the error."""
    summary = "  rank      : 9 (local_rank: 1)\n  exitcode  : 1 (pid: 7)\n" if error else ""
    logs = {0: "", 1: TRACEBACK.format(error)} if error else {}
    code = 1 if error else -9 * (hung or was_stopped)
    output = RunOutput(code, summary, logs, dict.fromkeys([1] * bool(error), ended), 5.0 if hung else None)
    return Finished(output, ended, {"seconds": ended}, (), (), (), (), was_stopped=was_stopped)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([part(LOST_PEER), part("KeyError: 1", ended=2)], [("KeyError", 3, "b")]),
        ([part("KeyError: 1", ended=2), part("OSError: 2")], [("OSError", 3, "b"), ("KeyError", 1, "a")]),
        ([part(), part("KeyError: 1")], [("KeyError", 3, "b")]),
        ([part(was_stopped=True), part("KeyError: 1")], [("KeyError", 3, "b")]),
        ([part(LOST_PEER), part(hung=True)], [("timeout", None, None)]),
        ([part(), part()], []),
    ],
)
def test_the_cause_is_named_by_global_rank_and_host(parts, expected):
    failures = diagnose_run(merge("ab", parts, nproc=2).output).failures
    assert [(each.type, each.rank, each.host) for each in failures] == expected


def test_ranks_are_numbered_as_their_rendezvous_did():
    parts = [replace(part("KeyError: 1"), group_rank=1), replace(part(), group_rank=0)]
    (failure,) = diagnose_run(merge("ab", parts, nproc=2).output).failures
    assert (failure.rank, failure.host) == (3, "a")


def test_what_every_node_prints_and_writes_is_compared():
    parts = [replace(part(), stdout={"main": "m", "0": host, "1": "", "2": ""}) for host in "ab"]
    assert merge("ab", parts, nproc=2).stdout == {"main": "m", "0": "a", "1": "", "node 1": "m", "2": "b", "3": ""}
    same, old, new = Output(name="same", text="1"), Output(name="own", text="1"), Output(name="own", text="2")
    assert [each.name for each in joined([(same, old), "none", (same, new)])] == ["same", "own", "own on node 2"]
    assert joined(["none here", "none there"]) == "none here"


def test_a_bug_of_the_second_node_is_reported_with_its_rank(world):
    world.nightlies(2, first_bad=2, files=FILES)
    out = world.root / "out"

    outcome = world.run(world.repro(ON_THE_LAST_RANK, good=1, bad=2, nproc=2), "--nnodes", 2, "--out", out)

    assert (outcome.code, outcome.boundary) == (0, (nightly_version(1), nightly_version(2))), outcome.err
    failure, logs = outcome.json["failure"], outcome.json["probes"][-1]["logs"]
    assert (failure["rank"], failure["host"], failure["frames"][-1]["function"]) == (3, "node1", "work")
    assert {"rank0-node0", "rank3-node1", "launcher-node0", "launcher-node1"} <= set(logs)
    assert (out / logs["rank3-node1"]).read_text().startswith("rank 3 of 4")
    assert "rank 3 on node1" in (out / "report.md").read_text()


def test_a_hang_has_the_stack_of_every_node(world):
    world.nightly(1, files=FILES)

    outcome = world.bisect("try", world.repro(HANGS, nproc=1, nnodes=2, timeout="8s"), "2025-01-01", "--json")

    first, second = outcome.json["probes"][0]["failure"]["traceback"].split("--- rank 1 on node1 ---")
    assert first.startswith("--- rank 0 on node0 ---")
    assert ("wait_for_the_others" in first, "wait_for_the_others" in second) == (False, True)


def test_a_command_runs_on_each_node_and_its_torchrun_finds_the_others(world):
    world.nightly(1, "raise KeyError(1)", files=FILES)
    command = "python -m torch.distributed.run --nproc_per_node=2 repro.py"
    repro = world.repro(ON_THE_LAST_RANK, command=command, files=["repro.py"], nnodes=2)

    failure = world.bisect("try", repro, "2025-01-01", "--json").json["probes"][0]["failure"]

    assert (failure["type"], failure["rank"], failure["host"]) == ("KeyError", 3, "node1")


def test_stages_inherit_the_nodes_unless_they_are_plain_python(world):
    stages = [{"script": "repro.py"}, {"script": "repro.py", "launcher": "python"}, {"command": "true", "nnodes": 3}]
    repro = load_repro(world.repro(stages=stages, nproc=1, nnodes=2))
    assert ([stage.nnodes for stage in repro.stages], repro.nnodes, repro.gpus) == ([2, 1, 3], 3, 1)
    with pytest.raises(UsageError, match=r"2 nodes need torchrun.*set nnodes to 1"):
        load_repro(world.repro(nnodes=2))


def test_nodes_that_each_make_a_world_of_their_own_do_not_pass(world):
    world.nightly(1, files=FILES)
    command = "python -m torch.distributed.run --nproc_per_node=1 --nnodes=1 --node_rank=0 --master_port=0 repro.py"
    repro = world.repro(ON_THE_LAST_RANK, command=command, files=["repro.py"], nnodes=2)

    (probe,) = world.bisect("try", repro, "2025-01-01", "--json").json["probes"]

    assert (probe["verdict"], "--standalone" in (probe["detail"] or "")) == ("unusable", True)
