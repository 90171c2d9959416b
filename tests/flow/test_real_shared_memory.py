"""A machine fault on real torch, in a real container."""

import shutil

import pytest

from tests.support.real_torch import REPROS


@pytest.mark.docker
@pytest.mark.real_torch
def test_a_small_dev_shm_is_the_machines_fault(real_replay, engine, tmp_path):
    world = real_replay.world(tmp_path)
    world.variables |= engine.variables
    repro = REPROS / "fsdp_dataloader_shm.yaml"
    assert world.bisect("try", repro, "2023-01-11").code == 0
    shutil.copy(repro.with_suffix(".py"), tmp_path)
    (tmp_path / "small.yaml").write_text(repro.read_text() + "\nshm_size: 64m\n")
    outcome = world.run("small.yaml", "--good", "2023-01-11", "--bad", "2023-01-12")
    assert (outcome.code, outcome.json["status"], outcome.boundary) == (3, "environment", (None, None))
    assert "shm_size" in outcome.err
    shutil.rmtree(world.home)
