import random
from pathlib import Path

import pytest

from bisector.machine import Accelerators, Gpu
from bisector.model.errors import MachineError, UnusableBuildError
from bisector.runner.agent.capture import HEAD, TAIL, Capture
from bisector.runner.overlay import lay_out
from bisector.runner.runtimes import Confinement
from bisector.runner.runtimes.docker_options import container_options, gpu_options, host_path


@pytest.mark.parametrize("seed", range(30))
def test_no_part_of_a_secret_survives_wherever_a_log_is_cut(seed):
    chance, capture = random.Random(seed), Capture([b"QWERTYUIOP"])
    text = b"." * chance.randrange(13) + b"QWERTYUIOP..." * chance.choice([10, (HEAD + TAIL) // 13, 200_000])
    size = chance.choice([4093, 65536])
    for start in range(0, len(text), size):
        capture.add(text[start : start + size], 0.0)
    log = capture.finish(0.0)
    assert not set("QWERTYUIOP") & set(log)
    assert len(log) < HEAD + TAIL + 100


def test_metrics_are_read_across_chunks_and_from_the_part_that_is_cut():
    capture = Capture([])
    for chunk in (
        b"x\n" * HEAD,
        b"[rank0]: REPRO_MET",
        b"RIC step_ms=1.25e1 n = 3\n",
        b"x\n" * TAIL * 4,
        b"REPRO_METRIC a=-1",
    ):
        capture.add(chunk, 0.0)
    assert "step_ms" not in capture.finish(0.0)
    assert capture.metrics == [("step_ms", 12.5), ("n", 3.0), ("a", -1.0)]


def test_an_overlay_adds_changes_and_deletes_without_touching_the_environment(tmp_path):
    site, target = tmp_path / "site", tmp_path / "overlay"
    installed = [
        "torch/a.py",
        "torch/b.py",
        "torch/gone/c.py",
        "torch/lib/x.so",
        "torch/__pycache__/a.pyc",
        "numpy/n.py",
    ]
    for name in installed:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text("old")
    lay_out(site, {"torch/a.py": b"new", "torch/gone/c.py": None, "torch/new/d.py": b"added"}, target)
    assert sorted(path.name for path in (target / "torch").iterdir()) == ["a.py", "b.py", "lib", "new"]
    assert [(target / name).read_text() for name in ("torch/a.py", "torch/b.py")] == ["new", "old"]
    assert {(site / name).read_text() for name in installed} == {"old"}
    with pytest.raises(UnusableBuildError):
        lay_out(site, {"torch/../../escaped.py": b""}, tmp_path / "other")


def test_nvidia_gpus_are_asked_for_by_device_request_and_then_by_cdi():
    gpus = Accelerators("nvidia", (Gpu("GPU-a", "H100"), Gpu("GPU-b", "H100")), "580.1")
    hook, cdi = (way["device_requests"][0] for way in gpu_options(gpus, prefers_cdi=False))
    assert (hook["DeviceIDs"], hook["Capabilities"], hook["Count"]) == (["GPU-a", "GPU-b"], [["gpu"]], 0)
    assert (cdi["Driver"], cdi["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=GPU-a", "nvidia.com/gpu=GPU-b"])
    assert gpu_options(gpus, prefers_cdi=True)[0]["device_requests"] == [cdi]


def test_amd_gpus_are_passed_as_devices():
    (way,) = gpu_options(Accelerators("amd", (Gpu("1", "AMD"),)), prefers_cdi=False)
    assert (way["devices"], way["environment"]) == (["/dev/kfd", "/dev/dri"], {"HIP_VISIBLE_DEVICES": "1"})


def test_memlock_is_unlimited_and_the_network_is_off_unless_asked():
    closed, opened = (
        container_options(Confinement(network=network), str, network="bridge", rootless=False, memlock=True)
        for network in (False, True)
    )
    assert (closed["network_mode"], opened["network_mode"]) == ("none", "bridge")
    assert closed["ulimits"] == [{"Name": "memlock", "Soft": -1, "Hard": -1}]


def test_a_sibling_containers_mounts_resolve_on_the_host():
    own = [{"Source": "/srv/bisect", "Destination": "/data"}, {"Source": "/fast", "Destination": "/data/cache"}]
    assert host_path(Path("/data/cache/builds"), own) == "/fast/builds"
    with pytest.raises(MachineError, match="only inside this container"):
        host_path(Path("/root/.cache"), own)
