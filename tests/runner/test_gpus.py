"""GPUs, as far as a stand-in nvidia-smi and a stand-in torch.cuda can show them."""

import uuid

import pytest

from bisector.machine import Accelerators, Gpu
from bisector.projects.torch.variants import why_unsuitable
from tests.support.index_server import serving
from tests.support.world import BUG, day, nightly_version

CUDA = """
import os
from types import SimpleNamespace
from torch.version import __version__
from torch.core import work

def _init():
    if {broken}:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

class ones:
    def __init__(self, *_, **__): pass
    def __add__(self, _): return self
    def sum(self): return self
    def item(self): return 4

cuda = SimpleNamespace(init=_init, device_count=lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
"""


def install_gpus(world, *names, driver="535.1", capability="8.0"):
    ids = [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}" for index in range(len(names))]
    rows = "".join(f"{gpu}, {name}, {driver}, {capability}\n" for gpu, name in zip(ids, names, strict=True))
    program = world.root / "bin/nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    program.chmod(0o755)
    world.variables |= {"PATH": f"{program.parent}:{world.variables['PATH']}", "CUDA_VISIBLE_DEVICES": None}
    return ids


def cuda_nightly(world, number, work="pass", variant="cu126", broken=False):
    world.nightly(number, work, variant=variant, files={"torch/__init__.py": CUDA.format(broken=broken)})


@pytest.mark.parametrize(
    ("variant", "driver", "capability", "suits"),
    [
        ("cu126", "535.1", (8, 0), True),
        ("cu130", "535.1", (8, 0), False),
        ("cu118", "470.1", (6, 0), True),
        ("cu117", "580.1", (9, 0), False),
        ("cu126", "580.1", (12, 0), False),
        ("cu130", "580.1", (7, 0), False),
        ("rocm6.4", "580.1", (8, 0), False),
        ("cpu", "580.1", (8, 0), False),
    ],
)
def test_which_variants_suit_a_driver_and_a_gpu(variant, driver, capability, suits):
    gpus = Accelerators("nvidia", (Gpu("0", "some GPU", capability),), driver)
    assert (why_unsuitable(variant, gpus) is None) is suits


def test_the_newest_variant_that_covers_the_window_and_suits_the_driver(world):
    install_gpus(world, "A100")
    for variant, days in {"cpu": (1, 2), "cu118": (1, 2), "cu126": (1, 2), "cu128": (2,), "cu130": (1, 2)}.items():
        for number in days:
            cuda_nightly(world, number, variant=variant)
    with serving(world.nightly_dir) as index:
        machine = world.run(world.repro(good=1, bad=2), "--dry-run", BISECT_NIGHTLY_INDEX=index.url).json["machine"]
    assert (machine["device"], machine["variant"]) == ("cuda", "cu126")


def test_jobs_get_gpus_of_their_own_and_of_one_model(world):
    ids = install_gpus(world, "A100", "T4", "A100")
    claim = f"import os, time\nmine = '{world.root}/' + os.environ['CUDA_VISIBLE_DEVICES']\nopen(mine, 'x')\n"
    release = (
        "open(mine + '.used', 'w'); time.sleep(0.3); os.remove(mine); assert os.environ['REPRO_BACKEND'] == 'nccl'\n"
    )
    for number in range(1, 6):
        cuda_nightly(world, number, claim + release + (BUG if number > 2 else ""))
    outcome = world.run(world.repro(good=1, bad=5), "--jobs", 3)
    assert outcome.boundary == (nightly_version(2, variant="cu126"), nightly_version(3, variant="cu126"))
    assert {probe["verdict"] for probe in outcome.json["probes"]} == {"pass", "fail"}
    assert {path.stem for path in world.root.glob("*.used")} <= {ids[0], ids[2]}


def test_observations_from_another_gpu_are_not_reused(world):
    cuda_nightly(world, 1)
    repro, cached = world.repro(), []
    for model in ("A100", "A100", "H100"):
        install_gpus(world, model)
        cached.append(world.bisect("try", repro, day(1), "--json").json["probes"][0]["cached"])
    assert cached == [False, True, False]


def test_gpus_that_run_no_kernel_blame_no_build(world):
    install_gpus(world, "A100")
    cuda_nightly(world, 1, broken=True)
    cuda_nightly(world, 2, BUG, broken=True)
    outcome = world.run(world.repro(good=1, bad=2))
    assert (outcome.code, outcome.boundary) == (3, (None, None))


def test_rule_7_auto_falls_back_to_the_cpu_and_says_so_first(world):
    install_gpus(world, "A100")
    world.nightlies(2, first_bad=3)
    outcome = world.run(world.repro(good=1, bad=2))
    assert outcome.json["message"].startswith("No build in this window suits the GPUs")
    assert world.run(world.repro(good=1, bad=2, device="cuda")).code == 3
