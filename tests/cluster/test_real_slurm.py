"""Real torch on two Slurm nodes that have no network. It takes minutes, so it runs only when asked:

SLOW_TESTS=1 pytest tests/cluster/test_real_slurm.py
"""

import os
import shutil

import pytest

from tests.support.real_torch import REPROS
from tests.support.slurm_cluster import running_slurm

pytestmark = [
    pytest.mark.real_torch,
    pytest.mark.slurm,
    pytest.mark.timeout(2400),
    pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="set SLOW_TESTS=1"),
]

FAILS_ON_THE_SECOND_NODE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
torch.zeros(2).view(2 + dist.get_rank())
dist.barrier()
"""


def test_finds_the_planted_day_on_two_nodes(real_replay, tmp_path, request):
    world, planted = real_replay.world(tmp_path), real_replay.planted
    request.addfinalizer(lambda: shutil.rmtree(world.home, ignore_errors=True))
    where = ("--nnodes", 2, "--nproc", 1, "--slurm", "--jobs", 1)
    with running_slurm() as cluster:
        cluster.adopt(world)
        dated = world.run(REPROS / "local_state_dict.yaml", *where)
        repro = world.repro(FAILS_ON_THE_SECOND_NODE, nproc=1)
        tried = world.bisect("try", repro, planted["version"], "--json", *where)
    print(dated.err, tried.err)

    assert (dated.code, dated.boundary[1]) == (0, planted["version"])
    assert "Trying to resize storage that is not resizable" in dated.json["failure"]["message"]
    assert {probe["host"] for probe in dated.json["probes"]} == {"n1,n2"}
    failure = tried.json["probes"][0]["failure"]
    assert (failure["rank"], failure["host"], "is invalid for input" in failure["traceback"]) == (1, "n2", True)
