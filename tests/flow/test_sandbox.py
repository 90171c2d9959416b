"""What a repro can see and leave behind, in both runtimes."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.watching import processes_naming, wait_until
from tests.support.world import BUG, day, finish, nightly_version

SLEEPERS = """
import os, subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "{mark}"], start_new_session=True)
time.sleep(600)
"""


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def either(request, world):
    """The world, in each runtime. No container may be left."""
    engine = request.getfixturevalue("engine") if request.param == "docker" else None
    world.variables |= engine.variables if engine else {}
    yield world
    assert engine is None or engine.containers() == []


def output_of(world, source, variables=(), **keys):
    world.nightly(1)
    outcome = world.bisect("try", world.repro(source, **keys), day(1), "--json", **dict(variables))
    return (world.root / outcome.json["folder"] / outcome.json["probes"][0]["logs"]["output"]).read_text()


def test_a_search_under_torchrun(either):
    either.nightlies(4, first_bad=3)
    outcome = either.run(either.repro(good=1, bad=4, nproc=2))
    assert outcome.boundary == (nightly_version(2), nightly_version(3))
    assert outcome.json["machine"]["runtime"] == either.variables["BISECT_RUNTIME"]


def test_tokens_stay_out_and_secrets_are_masked_everywhere(either):
    host = {"GITHUB_TOKEN": "ghp_hosts", "HF_TOKEN": "hf_sesame", "PYTHONDONTWRITEBYTECODE": "1", "UNRELATED": "1"}
    source = "import json, os\nprint(json.dumps({**os.environ, 'n': len(os.environ['HF_TOKEN']), 'ls': os.listdir()}))"
    seen = json.loads(output_of(either, source, host, secrets=["HF_TOKEN"], env={"LEVEL": 3}))
    assert not {"GITHUB_TOKEN", "PYTHONDONTWRITEBYTECODE", "UNRELATED", "PIP_INDEX_URL"} & set(seen)
    assert (seen["HF_TOKEN"], seen["n"], seen["LEVEL"], seen["ls"]) == ("*" * 9, 9, "3", [])
    assert (seen["REPRO_DEVICE"], seen["REPRO_BACKEND"]) == ("cpu", "gloo")
    assert not any(b"sesame" in file.read_bytes() for file in either.home.rglob("*") if file.is_file())


def test_endless_output_fills_neither_log_nor_database(either):
    log = output_of(either, "print('first words')\nwhile True: print('x' * 100_000)", timeout=2)
    assert log.startswith("first words")
    assert len(log) < 300_000
    assert sum(file.lstat().st_size for file in either.home.rglob("*")) < 5_000_000


def test_nothing_outlives_a_timeout(either):
    mark = f"{either.root}-sleeper"
    output_of(either, SLEEPERS.format(mark=mark), timeout=2)
    assert processes_naming(mark) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_outlives_a_signal_and_nothing_is_recorded(either, number):
    mark = f"{either.root}-sleeper"
    either.nightly(1)
    either.nightly(2, SLEEPERS.format(mark=mark))
    process = either.start("run", either.repro(good=1, bad=2, nproc=2))
    wait_until(lambda: len(processes_naming(mark)) == 2)
    process.send_signal(number)
    assert finish(process).code == (-number if number == signal.SIGKILL else 130)
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_naming(mark))
    assert processes_naming(mark) == []
    either.nightly(2, BUG)
    assert not any(probe["cached"] for probe in either.run(either.root / "repro.yaml").json["probes"])
    assert list((either.home / "cache/work").iterdir()) == []


def test_a_shell_opens_in_the_sandbox(either):
    either.nightly(1)
    argv = [sys.executable, "-m", "bisector", "try", either.repro(), str(day(1)), "--shell"]
    typed = "python -c 'import torch; print(\"is\", torch.__version__)'; ls $REPRO_DIR\n"
    shell = subprocess.run(argv, env=either.variables, input=typed, capture_output=True, text=True, check=True)
    assert f"is {nightly_version(1)}" in shell.stdout
    assert "repro.py" in shell.stdout


LOOK_AROUND = """
import json, os, shutil, socket, torch
print(json.dumps({
    "writable": [os.access(path, os.W_OK) for path in (torch.__path__[0], os.environ["REPRO_DIR"], "/data", ".")],
    "data": open("/data/sample").read(), "interfaces": [name for _, name in socket.if_nameindex()],
    "shm": shutil.disk_usage("/dev/shm").total, "uid": os.getuid(), "init": open("/proc/1/comm").read().strip(),
    "sees_host": os.path.exists(os.environ["HOST_FILE"]),
}))
"""


@pytest.mark.docker
def test_a_container_is_confined(world, engine):
    (world.root / "data").mkdir()
    (world.root / "data/sample").write_text("rows")
    keys = {"mounts": ["data:/data"], "env": {"HOST_FILE": str(world.root / "repro.yaml")}}
    seen = json.loads(output_of(world, LOOK_AROUND, engine.variables, **keys))
    assert (seen["writable"], seen["data"], seen["sees_host"]) == ([False, False, False, True], "rows", False)
    assert (seen["shm"], seen["uid"], seen["init"]) == (8 * 2**30, os.getuid(), "docker-init")
    assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en"))]


@pytest.mark.docker
def test_with_docker_no_package_code_runs_on_the_host(world, engine):
    trace = world.root / "ran-on-host"
    touch = f"import os; os.path.isdir({str(world.nightly_dir)!r}) and open({str(trace)!r}, 'w')\n"
    world.nightly(1, files={"startup.pth": touch})
    assert world.bisect("try", world.repro(), day(1), **engine.variables).code == 0
    assert not trace.exists()
    assert world.bisect("try", world.repro(), day(1)).code == 0
    assert trace.exists()


@pytest.mark.docker
def test_a_memory_limit_that_every_build_exceeds_blames_none(world, engine):
    world.nightlies(2, first_bad=2)
    outcome = world.run(world.repro("hog = b'x' * 2**30", good=1, bad=2, memory="64m"), **engine.variables)
    assert (outcome.code, outcome.boundary) == (3, (None, None))
    assert "memory" in outcome.err


@pytest.mark.docker
def test_an_engine_that_restarts_costs_no_verdict(world, engine):
    world.nightly(1)
    world.nightly(2, f"import time; time.sleep(3); {BUG}")
    repro = world.repro(good=1, bad=2, args=[f"{world.root}-mark"])
    process = world.start("run", repro, "--json", "--depth", "nightly", "--confirm", 0, **engine.variables)
    wait_until(lambda: processes_naming(f"{world.root}-mark"))
    engine.stop()
    engine.start()
    assert finish(process).code in (0, 3)
    outcome = world.run(repro, "--confirm", 0, **engine.variables)
    assert [probe["verdict"] for probe in outcome.json["probes"]] == ["fail", "pass"]
    assert engine.containers() == []


@pytest.mark.docker
def test_only_our_own_containers_are_removed(world, engine):
    other = engine.client.containers.create(engine.variables["BISECT_IMAGE"], ["true"], network_mode="none")
    (world.home / "cache/work/deadbeef").mkdir(parents=True)
    engine.client.containers.create(
        other.image, ["true"], network_mode="none", labels={"torch-bisector.owner": "deadbeef"}
    )
    assert world.bisect("doctor", **engine.variables).code == 0
    assert [each["Id"] for each in engine.containers()] == [other.id]
    other.remove()


def test_without_an_engine_auto_says_local_and_docker_says_why_not(world):
    world.nightly(1)
    nowhere = {"DOCKER_HOST": f"unix://{world.root}/no.sock"}
    assert "local runtime" in world.bisect("try", world.repro(), day(1), "--runtime", "auto", **nowhere).err
    refused = world.bisect("try", world.repro(), day(1), "--runtime", "docker", **nowhere)
    assert (refused.code, "--runtime local" in refused.err) == (3, True)


def test_a_strangers_code_needs_a_container_or_an_explicit_choice(world):
    world.nightly(1)
    repro, nowhere = world.repro(untrusted=True), {"DOCKER_HOST": f"unix://{world.root}/no.sock"}
    assert world.bisect("try", repro, day(1), "--runtime", "auto", **nowhere).code == 3
    assert world.bisect("try", repro, day(1), "--runtime", "local").code == 0


def test_nothing_outlives_a_supervisor_that_is_killed(world):
    mark = f"{world.root}-sleeper"
    world.nightly(1)
    once = f"import os\nif not os.path.exists('{world.root}/again'):\n    open('{world.root}/again', 'w')\n"
    kill = "time.sleep(0.5); os.kill(os.getppid(), 9); time.sleep(600)"
    source = once + textwrap.indent(SLEEPERS.format(mark=mark).replace("\ntime.sleep(600)", f"\n{kill}"), "    ")
    assert world.bisect("try", world.repro(source), day(1)).code == 0
    assert processes_naming(mark) == []


def test_a_runtime_that_cannot_be_opened_still_gives_a_result(world):
    outcome = world.run(
        world.repro(), "--runtime", "docker", "--out", "out", DOCKER_HOST=f"unix://{world.root}/no.sock"
    )
    assert (outcome.code, outcome.json["status"]) == (3, "environment")
    assert json.loads((world.root / "out/result.json").read_text()) == outcome.json
