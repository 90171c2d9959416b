"""A check is green only if a current build ran, on the device that was meant."""

import uuid

import pytest

from tests.support.index_server import serving
from tests.support.nights import TODAY, YESTERDAY, write_config
from tests.support.world import day

CUDA_TORCH = """
from types import SimpleNamespace
from torch.version import __version__
from torch.core import work

class ones:
    def __init__(self, *_, **__): pass
    def __add__(self, _): return self
    def sum(self): return self
    def item(self): return 4

cuda = SimpleNamespace(init=lambda: None, device_count=lambda: 1)
"""
MISMATCH = "Driver/library version mismatch"


def install_nvidia_smi(world, script):
    program = world.root / "bin/nvidia-smi"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    world.variables |= {"PATH": f"{program.parent}:{world.variables['PATH']}", "CUDA_VISIBLE_DEVICES": None}


def call(world, command):
    """The exit code and all that was said."""
    repro = world.repro()
    arguments = {
        "nightly": [write_config(world, repro)],
        "try": [repro, "latest"],
        "run": [repro, "--good", day(YESTERDAY), "--bad", day(TODAY)],
    }
    outcome = world.bisect(command, *arguments[command], "--json")
    return outcome.code, (outcome.out + outcome.err).replace(str(world.root), "")


@pytest.fixture(
    params=[("NVIDIA A100, 570.86, 8.0", "driver 580"), ("Tesla V100, 580.65, 7.0", "V100")],
    ids=["old driver", "old GPU"],
)
def obstacle(request, world):
    """The last nightly that suits this machine is 100 days old. Gives the words that say why no newer one does."""
    gpu, words = request.param
    install_nvidia_smi(world, f"echo 'GPU-{uuid.uuid4()}, {gpu}'")
    for number, variants in {TODAY - 100: ("cpu", "cu126", "cu130"), TODAY: ("cpu", "cu130")}.items():
        for variant in variants:
            world.nightly(number, variant=variant, files={"torch/__init__.py": CUDA_TORCH})
    with serving(world.nightly_dir) as index:
        world.variables["BISECT_NIGHTLY_INDEX"] = index.url
        yield words


@pytest.mark.parametrize("command", ["nightly", "try"])
def test_rule_7_the_last_build_of_a_retired_variant_is_not_the_latest(world, obstacle, command):
    code, said = call(world, command)
    assert code == 3
    assert obstacle in said


def test_doctor_says_that_no_current_nightly_suits_the_machine(world, obstacle):
    checks = world.bisect("doctor", "--json").json["checks"]
    assert any(check["state"] != "ok" and obstacle in check["detail"] for check in checks), checks


@pytest.mark.parametrize("command", ["nightly", "try", "run"])
def test_a_broken_driver_stops_the_work_in_its_own_words(world, command):
    install_nvidia_smi(world, f"echo 'Failed to initialize NVML: {MISMATCH}'; exit 18")
    world.nightly(YESTERDAY)
    world.nightly(TODAY)
    code, said = call(world, command)
    assert code == 3
    assert MISMATCH in said
