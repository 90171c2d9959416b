"""Real Apptainer, as an ordinary user."""

import json
import os
import signal
import subprocess

import pytest

from bisector.machine import Accelerators, Gpu
from bisector.runner.runtimes import Confinement
from bisector.runner.runtimes.apptainer_options import gpu_options
from tests.flow.test_sandbox import LOOK_AROUND, SLEEPERS, output_of
from tests.support.containers import use_apptainer
from tests.support.engine import base_tar
from tests.support.registry import serving_image
from tests.support.watching import processes_naming, wait_until
from tests.support.world import day, finish, nightly_version

pytestmark = pytest.mark.apptainer


@pytest.fixture
def user(world):
    use_apptainer(world)
    return world


def test_auto_chooses_it_and_a_search_under_torchrun_ends(user):
    user.nightlies(3, first_bad=3)
    image = user.root / "image"
    image.symlink_to(user.variables["BISECT_IMAGE"])
    nowhere = {"DOCKER_HOST": f"unix://{user.root}/no.sock"}
    repro = user.repro(good=1, bad=3, nproc=2, untrusted=True)
    outcome = user.run(repro, "--runtime", "auto", "--image", "image", **nowhere)
    assert outcome.boundary == (nightly_version(2), nightly_version(3))
    assert (outcome.json["machine"]["runtime"], outcome.json["notes"]) == ("apptainer", [])
    assert (user.home / "bisect.sqlite").stat().st_uid != 0


def test_a_container_is_confined_whatever_the_site_binds(user):
    data = user.root / 'a,b "c"'
    data.mkdir()
    data.chmod(0o777)
    (data / "sample").write_text("rows")
    secret = "$(id) `id` 'a' \"b\""
    host = {"APPTAINER_BIND": user.root, "APPTAINERENV_SITE": "1", "GITHUB_TOKEN": "ghp_hosts", "KEY": secret}
    keys = {"mounts": [f"{data.name}:/data"], "env": {"HOST_FILE": str(user.root / "repro.yaml")}, "secrets": ["KEY"]}
    more = "print(json.dumps([list(os.environ), os.environ['KEY'].encode().hex(), shutil.disk_usage('/tmp').total]))"
    seen, (names, key, room) = map(json.loads, output_of(user, LOOK_AROUND + more, host, **keys).splitlines())
    assert (seen["writable"], seen["data"], seen["sees_host"]) == ([False, False, False, True], "rows", False)
    assert (seen["init"], seen["uid"] != 0) == ("appinit", True)
    assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en"))]
    assert (bytes.fromhex(key).decode(), {"SITE", "GITHUB_TOKEN"} & set(names)) == (secret, set())
    assert room > 2**27


def test_a_limit_is_enforced_or_said_not_to_be(user):
    user.nightly(1)
    repro = user.repro("hog = b'x' * 2**28", memory="64m", shm_size="1g")
    outcome = user.bisect("try", repro, day(1))
    said = " ".join(outcome.err.split())
    assert (outcome.code == 0) == ("cannot enforce `memory` here. It says" in said)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_outlives_a_signal(user, number):
    mark = f"{user.root}-sleeper"
    user.nightly(1, SLEEPERS.format(mark=mark))
    process = user.start("try", user.repro(), day(1))
    wait_until(lambda: processes_naming(mark))
    process.send_signal(number)
    assert finish(process).code == (-number if number == signal.SIGKILL else 130)
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_naming(mark))
        assert user.bisect("doctor").code == 0
    assert processes_naming(mark) == []
    assert list((user.home / "cache/work").iterdir()) == []


def test_a_shell_opens_in_the_container(user):
    user.nightly(1)
    argv = [*user.command, "try", user.repro(), str(day(1)), "--shell"]
    typed = "python -c 'import torch; print(\"is\", torch.__version__)'; cat /proc/1/comm\n"
    variables = {name: str(value) for name, value in user.variables.items()}
    shell = subprocess.run(argv, env=variables, cwd=user.root, input=typed, capture_output=True, text=True, check=True)
    assert f"is {nightly_version(1)}\nappinit" in shell.stdout


def test_an_image_is_pulled_once_and_then_runs_as_a_sif(user):
    user.nightly(1)
    arguments = ("try", user.repro(), day(1), "--json", "--image")
    with serving_image(base_tar()) as registry:
        image = f"{registry.host}/python:{{python}}"
        pulled = user.bisect(*arguments, image, "--python", "3.11", APPTAINER_NOHTTPS=1)
    assert (pulled.code, "/v2/python/manifests/3.11" in registry.requests) == (0, True), pulled.err
    assert user.bisect(*arguments, image, "--python", "3.11").json["probes"][0]["cached"]
    (sif,) = user.home.glob("cache/images/*/image.sif")
    assert user.bisect(*arguments, os.path.relpath(sif, user.root), "--fresh", "--runtime", "auto").code == 0


def test_an_image_that_cannot_be_had_or_started_is_told_in_apptainers_words(user):
    user.nightly(1)
    (user.root / "text.sif").write_text("not an image")
    wanted = {
        "127.0.0.1:9/python:3.11": ("connection refused", "apptainer pull"),
        "text.sif": ("cannot start a container", "image format not recognized"),
        "./missing": ("does not exist", "--image"),
    }
    for image, words in wanted.items():
        outcome = user.bisect("try", user.repro(), day(1), "--image", image)
        assert outcome.code == 3 and all(each in " ".join(outcome.err.split()) for each in words), outcome.err


@pytest.mark.parametrize(
    ("vendor", "flag", "variable"),
    [("nvidia", "--nv", "CUDA_VISIBLE_DEVICES"), ("amd", "--rocm", "HIP_VISIBLE_DEVICES")],
)
def test_each_vendors_gpus_are_asked_for_in_its_way(vendor, flag, variable):
    gpus = Accelerators(vendor, (Gpu("1", "some GPU"), Gpu("3", "some GPU")))
    assert (gpu_options(Confinement(gpus=gpus)), gpus.variables[variable]) == ([flag], "1,3")
    assert gpu_options(Confinement(gpus=Accelerators(vendor))) == []
