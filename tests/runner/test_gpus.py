"""GPUs, as far as a stand-in nvidia-smi and a stand-in torch.cuda can show them."""

import pytest

from bisector.machine import Accelerators, Gpu
from bisector.projects.torch.variants import why_unsuitable
from tests.support.gpus import cuda_nightly, install_gpus
from tests.support.index_server import serving
from tests.support.world import BUG, day, nightly_version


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
