"""A Docker engine for the tests. As root they start their own, which leaves the machine's network as it is."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import docker
import filelock
import platformdirs
import requests

IMAGE = "bisect-test-base:latest"
_PACKAGES = "python3,python3-venv,libgomp1,libstdc++6,git,ca-certificates"


def can_start_engine():
    return os.geteuid() == 0 and all(map(shutil.which, ("dockerd", "mmdebstrap")))


class Engine:
    def __init__(self, root):
        self.root = Path(root)
        self.host = f"unix://{self.root}/docker.sock"
        self.variables = {"DOCKER_HOST": self.host, "BISECT_RUNTIME": "docker", "BISECT_IMAGE": IMAGE}
        self._process = None

    def _launch(self, log):
        (self.root / "daemon.json").write_text("{}")
        argv = [
            *("dockerd", "--host", self.host, "--config-file", self.root / "daemon.json"),
            *("--data-root", self.root / "data", "--exec-root", self.root / "exec", "--pidfile", self.root / "pid"),
            *("--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"),
        ]
        return subprocess.Popen(argv, stdout=log, stderr=log)

    def start(self):
        with (self.root / "log").open("a") as log:
            self._process = self._launch(log)
        for _ in range(600):
            assert self._process.poll() is None, (self.root / "log").read_text()[-3000:]
            try:
                self.client = docker.DockerClient(self.host)
                return
            except (docker.errors.DockerException, requests.RequestException):
                time.sleep(0.1)
        raise AssertionError("the engine did not come up")

    def stop(self):
        self.client.close()
        self._process.terminate()
        self._process.wait(60)

    def image_with_compiler(self):
        tar = base_tar("bookworm-gcc", f"{_PACKAGES},gcc,libc6-dev,libpython3-dev")
        self.client.api.import_image_from_file(str(tar), "bisect-test-gcc", "latest")
        return "bisect-test-gcc:latest"

    def containers(self):
        return self.client.api.containers(all=True)


@contextmanager
def running_engine():
    """An engine that holds IMAGE: Debian bookworm with Python 3.11."""
    assert can_start_engine(), "these tests need root, dockerd and mmdebstrap: run .ci/install-services"
    engine = Engine(tempfile.mkdtemp(prefix="engine-"))  # a short path, for its sockets
    engine.start()
    try:
        engine.client.api.timeout = 300
        engine.client.api.import_image_from_file(str(base_tar()), *IMAGE.split(":"))
        yield engine
    finally:
        engine.stop()
        subprocess.run(["umount", engine.root / "exec/netns/default"], capture_output=True, check=False)
        shutil.rmtree(engine.root, ignore_errors=True)


def base_tar(name="bookworm-python", packages=_PACKAGES):
    tar = platformdirs.user_cache_path("torch-bisector-tests", ensure_exists=True) / f"{name}.tar"
    with filelock.FileLock(tar.with_suffix(".lock")):
        if not tar.exists():
            own = Path("/etc/apt/sources.list.d/debian.sources")
            sources = [own] if own.exists() and "bookworm" in own.read_text() else []
            draft = tar.with_name(f"{name}-draft.tar")
            argv = ["mmdebstrap", "--quiet", "--variant=essential", f"--include={packages}", "bookworm", draft]
            subprocess.run([*argv, *sources], check=True, stdin=subprocess.DEVNULL)
            draft.rename(tar)
    return tar
