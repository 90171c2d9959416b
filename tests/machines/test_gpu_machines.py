"""The first day on a machine with GPUs, which are stand-ins here."""

import hashlib

import pytest

from bisector import machine
from bisector.machine import Accelerators, Gpu, detect_accelerators
from bisector.runner.runtimes import Confinement
from bisector.runner.runtimes.docker_options import container_options
from tests.support.folder_server import serving_folder
from tests.support.gpus import cuda_nightly, install_gpus
from tests.support.index_server import serving
from tests.support.wheels import write_wheel
from tests.support.world import BUG, day, nightly_version

NEEDS_A_DRIVER = "cu130 needs driver 580 or newer, and this one is 570.1"


def test_an_old_driver_is_named_where_only_newer_cuda_has_the_night(world):
    install_gpus(world, "A100", driver="570.1")
    for number, variant in [(1, "cu126"), *((number, each) for number in (40, 41) for each in ("cpu", "cu130"))]:
        cuda_nightly(world, number, BUG if number == 41 else "pass", variant)
    with serving(world.nightly_dir) as index:
        fallen = world.run(world.repro(good=40, bad=41), BISECT_NIGHTLY_INDEX=index.url)
        refused = world.run(world.repro(good=40, bad=41), "--device", "cuda", BISECT_NIGHTLY_INDEX=index.url)
    assert fallen.boundary[1] == nightly_version(41) and NEEDS_A_DRIVER in " ".join(fallen.json["notes"])
    assert refused.code == 3 and f"{NEEDS_A_DRIVER}. Update the driver" in refused.json["message"]
    assert "Python" not in refused.json["message"]


def publish_the_default(world, requirement):
    folder = world.package_dir / "torch"
    wheel = write_wheel(folder, "torch", "2.6.0", {}, tags="cp311-cp311-manylinux_2_28_x86_64")
    metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: 2.6.0\nRequires-Dist: {requirement}\n"
    wheel.with_name(f"{wheel.name}.metadata").write_text(metadata)
    link = f'<a href="{wheel.name}" data-core-metadata="sha256={hashlib.sha256(metadata.encode()).hexdigest()}">x</a>'
    (folder / "index.html").write_text(link)


@pytest.mark.parametrize(
    ("default", "installed", "chosen"),
    [
        ("cuda-toolkit[cublas,cudart]==13.0.2; platform_system == 'Linux'", None, "cu130"),
        ("nvidia-cuda-runtime-cu12==12.8.90", None, "cu126"),
        ("nvidia-cuda-runtime-cu11==11.8.89", None, "cu126"),
        ("cuda-toolkit==13.0.2", "12.6", "cu126"),
        ("cuda-toolkit==13.0.2", "13.9", "cu139"),  # which no table of ours knows
        ("cuda-toolkit==13.0.2", "11.8", "cu130"),
    ],
)
def test_the_installed_variant_comes_first_and_then_pytorchs_default(world, default, installed, chosen):
    install_gpus(world, "A100", driver="580.1")
    publish_the_default(world, default)
    for variant in ("cpu", "cu126", "cu130", "cu134", "cu139"):
        cuda_nightly(world, 1, variant=variant), cuda_nightly(world, 2, variant=variant)
    version = world.root / "mine/lib/python3.12/site-packages/torch/version.py"
    version.parent.mkdir(parents=True)
    version.write_text(f"cuda: Optional[str] = {installed!r}\nhip: Optional[str] = None\n")
    with serving(world.nightly_dir) as index, serving_folder(world.package_dir) as packages:
        where = {"BISECT_NIGHTLY_INDEX": index.url, "PIP_INDEX_URL": packages, "VIRTUAL_ENV": world.root / "mine"}
        assert world.run(world.repro(good=1, bad=2), "--dry-run", **where).json["machine"]["variant"] == chosen


def test_gpus_that_run_no_collective_blame_no_build_and_the_repros_settings_reach_the_check(world):
    install_gpus(world, "A100", "A100")
    cuda_nightly(world, 1, nccl_needs="NCCL_P2P_DISABLE")
    cuda_nightly(world, 2, BUG, nccl_needs="NCCL_P2P_DISABLE")
    stopped = world.run(world.repro(good=1, bad=2, nproc=2))
    assert (stopped.code, stopped.boundary) == (3, (None, None))
    assert "unhandled system error" in stopped.json["message"] and "under `env`" in stopped.json["message"]
    found = world.run(world.repro(good=1, bad=2, nproc=2, env={"NCCL_P2P_DISABLE": "1"}))
    assert found.boundary[1] == nightly_version(2, variant="cu126")


def test_a_container_with_gpus_may_make_the_numa_calls_of_nccl():
    def options(gpus):
        return container_options(Confinement(gpus=gpus), str, network="bridge", rootless=False, memlock=True)

    assert options(Accelerators("nvidia", (Gpu("0", "A100"),)))["cap_add"] == ["SYS_NICE"]
    assert "cap_add" not in options(Accelerators())


@pytest.mark.parametrize("nccl_needs", [None, "NCCL_P2P_DISABLE"])
def test_the_doctor_ends_with_a_real_run_when_asked(world, nccl_needs):
    install_gpus(world, "A100", "A100")
    cuda_nightly(world, 1, nccl_needs=nccl_needs)
    outcome = world.bisect("doctor", "--json", "--run", day(1))
    last = outcome.json["checks"][-1]
    assert (last["name"], last["state"], outcome.code) == ("real run", *(("failed", 3) if nccl_needs else ("ok", 0)))
    assert ("unhandled system error" if nccl_needs else "an all-reduce over 2 GPUs") in last["detail"]


def test_hips_variable_chooses_among_amd_gpus(tmp_path, monkeypatch):
    for number, target in enumerate((0, 90402, 90402, 90402)):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/properties").write_text(f"gfx_target_version {target}\nunique_id {number}\n")
    monkeypatch.setattr(machine, "AMD_NODES", tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,0")
    assert detect_accelerators().variables["HIP_VISIBLE_DEVICES"] == "2,0"
