"""Real Podman, and real Docker as people have it set up."""

import hashlib
import io
import json
import platform
import socket
import tarfile

import docker
import pytest

import bisector
from tests.support.containers import running_podman
from tests.support.folder_server import serving_folder
from tests.support.ordinary_user import as_ordinary_user, hand_over
from tests.support.wheels import write_torch, write_wheel
from tests.support.world import day, nightly_version

BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("rocm-7.14.0-py3-none-any.whl", folder).rpartition("/")[2]
"""


@pytest.mark.podman
def test_podman_finds_wheels_for_its_architecture_and_a_search_ends(world):
    world.nightlies(2, first_bad=2, tags=f"py3-none-manylinux_2_17_{platform.machine()}")
    with running_podman() as podman:
        podman.client.images.get(podman.variables["BISECT_IMAGE"]).tag("localhost/python", "3.11")
        repro = world.repro(good=1, bad=2, nproc=2, python="3.11", untrusted=True)
        outcome = world.run(repro, "--image", "localhost/python:{python}", **podman.variables)
        assert outcome.boundary == (nightly_version(1), nightly_version(2)), outcome.err
        assert podman.containers() == []


@pytest.mark.docker
def test_the_current_docker_context_is_used(world, engine):
    world.nightly(1)
    folder = world.root / "docker/contexts/meta" / hashlib.sha256(b"mine").hexdigest()
    folder.mkdir(parents=True)
    endpoint = {"docker": {"Host": engine.host, "SkipTLSVerify": False}}
    (folder / "meta.json").write_text(json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": endpoint}))
    (world.root / "docker/config.json").write_text('{"currentContext": "mine"}')
    variables = engine.variables | {"DOCKER_HOST": None, "DOCKER_CONFIG": world.root / "docker"}
    assert world.bisect("try", world.repro(), day(1), **variables).code == 0


@pytest.mark.docker
def test_snaps_docker_gets_no_capabilities_in_place_of_no_new_privileges(world, engine, monkeypatch):
    """The engine is real, but only pretends to be the snap."""
    status = (
        "import re\nraise KeyError(re.findall(r'(?:CapBnd|NoNewPrivs):\\s+(\\w+)', open('/proc/self/status').read()))"
    )
    world.nightly(1), world.nightly(2, status)
    world.variables |= engine.variables
    world.enter(monkeypatch)
    info = engine.client.info() | {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}
    monkeypatch.setattr(docker.DockerClient, "info", lambda self: info)
    result = bisector.run(world.repro(good=1, bad=2), depth="nightly", confirm=0)
    assert result.failure.message == str(["0" * 16, "0"])


@pytest.mark.docker
def test_a_container_that_does_not_start_is_quoted_and_its_python_is_not_blamed(world, engine):
    world.nightly(1)
    empty = io.BytesIO()
    with tarfile.open(fileobj=empty, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("nothing"))
    engine.client.api.import_image_from_data(empty.getvalue(), "empty", "latest")
    outcome = world.bisect("try", world.repro(), day(1), "--image", "empty", **engine.variables)
    said = " ".join(outcome.err.split())
    assert outcome.code == 3 and "cannot start a container" in said and "/bin/sh" in said and "python3" not in said


@pytest.mark.namespaces
def test_a_user_outside_the_docker_group_is_told_so(world):
    world.nightly(1)
    repro = world.repro(untrusted=True)
    world.command = as_ordinary_user(world.command, world.root)
    hand_over(world.root)
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind(str(world.root / "d.sock"))
        (world.root / "d.sock").chmod(0o660)
        where = {"DOCKER_HOST": f"unix://{world.root}/d.sock", "HOME": world.root, "XDG_CACHE_HOME": world.root}
        outcome = world.bisect("try", repro, day(1), "--runtime", "auto", **where)
    said = " ".join(outcome.err.split())
    assert outcome.code != 0 and "Permission denied" in said and "usermod -aG docker" in said


def publish_rocm(world):
    """PyTorch's layout, in which `rocm` is an sdist that needs a wheel beside it."""
    root = world.root / "whl/rocm7.14"
    needs = ["rocm[libraries]==7.14.0"]
    world.listed(write_torch(root / "torch", nightly_version(1, variant="rocm7.14"), requires=needs))
    world.listed(write_wheel(root / "rocm-sdk-core", "rocm-sdk-core", "7.14.0", {"sdk.py": "OWNER = 'AMD'\n"}))
    wheel = write_wheel(world.root / "source", "rocm", "7.14.0", {"rocm_sdk.py": ""}, requires=["rocm-sdk-core"])
    (wheel.parent / "backend.py").write_text(BACKEND)
    (wheel.parent / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (root / "rocm").mkdir()
    with tarfile.open(root / "rocm/rocm-7.14.0.tar.gz", "w:gz") as archive:
        archive.add(wheel.parent, "rocm-7.14.0")


@pytest.mark.docker
def test_rocms_sdk_is_built_for_a_container_and_never_taken_from_the_package_index(world, engine):
    world.package("rocm", "7.14.0", {"sdk.py": "OWNER = 'a stranger'\n"})
    world.package("rocm-sdk-core", "9", {"sdk.py": "OWNER = 'a stranger'\n"})
    repro = world.repro("import torch, rocm_sdk, sdk\nassert sdk.OWNER == 'AMD'\n", variant="rocm7.14", device="cpu")
    publish_rocm(world)
    with serving_folder(world.root) as url:
        outcome = world.bisect("try", repro, day(1), "--nightly-index", f"{url}/whl", **engine.variables)
    assert outcome.code == 0, outcome.out + outcome.err
