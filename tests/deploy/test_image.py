"""Build the image, and run the service from inside it, with its repros in sibling containers."""

import datetime as dt
import json
import os
import shutil
import ssl
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from docker.types import Mount

from bisector.index import pip_config
from tests.support.engine import IMAGE

pytestmark = pytest.mark.docker

ROOT = Path(__file__).parents[2]
HOME = "/var/lib/torch-bisector"
CA_BUNDLE = pip_config.ca_bundle() or ssl.get_default_verify_paths().cafile
CA_MARK = f"handed-in-{uuid.uuid4()}"
OFFLINE = {"BISECT_NIGHTLY_INDEX": "none", "BISECT_RELEASE_INDEX": "none", "BISECT_PYTORCH_REPO": "none"}


@pytest.fixture(scope="module")
def image(engine, tmp_path_factory):
    context = tmp_path_factory.mktemp("image") / "context"
    shutil.copytree(ROOT, context, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
    (context / "build-ca.crt").write_text(f"# {CA_MARK}\n{Path(CA_BUNDLE).read_text()}")
    arguments = {"BASE_IMAGE": IMAGE, "PIP_INDEX_URL": pip_config.index_url()}
    events = list(
        engine.client.api.build(
            str(context), "torch-bisector", network_mode="host", buildargs=arguments, forcerm=True, decode=True
        )
    )
    assert not any("error" in event for event in events), "".join(each.get("stream", str(each)) for each in events)
    return "torch-bisector"


@contextmanager
def running(engine, image, command=None, *, mounts=(), environment=None, **options):
    socket = bind(engine.host.removeprefix("unix://"), "/var/run/docker.sock")
    variables = {**OFFLINE, "BISECT_IMAGE": IMAGE, **(environment or {})}
    container = engine.client.containers.run(
        image, command, detach=True, init=True, mounts=[socket, *mounts], environment=variables, **options
    )
    try:
        yield container
    finally:
        container.remove(force=True, v=True)


def bind(source, target, **options):
    return Mount(target, str(source), type="bind", **options)


def test_by_default_it_serves_until_it_is_stopped_and_holds_no_trace_of_the_ca_bundle(engine, image):
    health_check = engine.client.images.get(image).attrs["Config"]["Healthcheck"]["Test"][1:]
    with running(engine, image, network_mode="none") as service:
        for _ in range(120):
            if (health := service.exec_run(health_check)).exit_code == 0:
                break
            time.sleep(0.5)
        assert health.exit_code == 0, service.logs().decode()
        assert service.exec_run(["grep", "-rl", CA_MARK, "/etc", "/opt", "/root", "/tmp"]).output == b""
        assert service.exec_run(["test", "-e", "/source"]).exit_code == 1
        service.stop(timeout=60)
        assert service.wait()["StatusCode"] == 0, service.logs().decode()


@pytest.mark.real_torch
def test_nightly_checks_from_inside_it_find_the_planted_night(engine, image, real_replay, tmp_path):
    index, home = tmp_path / "index", tmp_path / "home"
    index.mkdir()
    home.mkdir()
    config = tmp_path / "nightly.yaml"
    config.write_text("repros: [../repros/library/fsdp_local_state_dict.yaml]\ndepth: nightly\n")
    planted = dt.date.fromisoformat(real_replay.planted["day"])
    # The engine has nothing at these paths, so the siblings start only if each is translated.
    mounts = [
        bind(home, HOME),
        bind(index, "/nightlies", read_only=True),
        bind(config, "/opt/torch-bisector/configs/nightly.yaml", read_only=True),
        bind(CA_BUNDLE, "/ca.crt", read_only=True),
    ]
    variables = {
        "BISECT_NIGHTLY_INDEX": "/nightlies",
        "SSL_CERT_FILE": "/ca.crt",
        "PIP_INDEX_URL": pip_config.index_url(),
    }

    def publish_and_check(*nights):
        for night in nights:
            (wheel,) = (real_replay.folder / "index").glob(f"*.dev{planted + dt.timedelta(night):%Y%m%d}*")
            os.link(wheel, index / wheel.name)
        command = ["nightly", "configs/nightly.yaml"]
        with running(engine, image, command, mounts=mounts, environment=variables, network_mode="host") as check:
            return check.wait(timeout=800)["StatusCode"], check.logs().decode()

    try:
        code, log = publish_and_check(-2)
        assert code == 0, log
        code, log = publish_and_check(-1, 0)
        assert code == 1, log
        (result,) = (json.loads(path.read_text()) for path in home.glob("runs/*/result.json"))
    finally:
        shutil.rmtree(home / "cache", ignore_errors=True)
    assert (result["status"], result["after"]["version"]) == ("found", real_replay.planted["version"])
    assert result["before"]["date"] == str(planted - dt.timedelta(1))
    assert result["machine"]["runtime"] == "docker"
    assert engine.containers() == []
