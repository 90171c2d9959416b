"""Real Apptainer, as an ordinary user, and real Podman behind its Docker socket. Both run the tests' base image."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import filelock

from tests.support.engine import IMAGE, Engine, base_tar
from tests.support.ordinary_user import as_ordinary_user, hand_over
from tests.support.services import CACHE, conda_program, program


def base_folder():
    """The base image, unpacked."""
    folder = CACHE / "bookworm-python"
    with filelock.FileLock(CACHE / "bookworm-python-folder.lock"):
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=CACHE))
            subprocess.run(["tar", "-xf", base_tar(), "-C", draft, "--exclude=./dev/?*"], check=True)
            subprocess.run(["chmod", "-R", "a+rX", draft], check=True)
            draft.rename(folder)
    return folder


def use_apptainer(world, *folders):
    """From now on the world's commands run as an ordinary user, who also sees `folders`."""
    apptainer, image = conda_program("apptainer"), base_folder()
    user_home = world.root / "user"
    user_home.mkdir()
    if os.geteuid() == 0:
        world.command = as_ordinary_user(world.command, apptainer.parents[1], image, world.root, *folders)
        hand_over(world.root)
        hand_over(user_home)
    world.variables |= {
        "BISECT_RUNTIME": "apptainer",
        "BISECT_IMAGE": str(image),
        "HOME": str(user_home),
        "XDG_CACHE_HOME": str(user_home / "cache"),
        "PATH": f"{world.variables['PATH']}:{apptainer.parent}",
    }


class Podman(Engine):
    def _launch(self, log):
        settings = self.root / "containers.conf"
        # Its own defaults ask for more than this machine may allow.
        settings.write_text('[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n')
        argv = [
            *(program("podman", "to run containers"), "--root", self.root / "data", "--runroot", self.root / "run"),
            *("--tmpdir", self.root / "tmp", "--network-config-dir", self.root / "networks", "--events-backend=file"),
            *("--runtime", "runc", "--cgroup-manager=cgroupfs", "system", "service", "--time=0", self.host),
        ]
        return subprocess.Popen(argv, env={**os.environ, "CONTAINERS_CONF": str(settings)}, stdout=log, stderr=log)


@contextmanager
def running_podman():
    podman = Podman(tempfile.mkdtemp(prefix="podman-"))  # a short path, for its sockets
    podman.start()
    try:
        podman.client.api.timeout = 300
        podman.client.api.import_image_from_file(str(base_tar()))
        (image,) = podman.client.images.list()
        image.tag(*IMAGE.split(":"))
        yield podman
    finally:
        podman.stop()
        subprocess.run(["umount", podman.root / "data/overlay"], capture_output=True, check=False)
        shutil.rmtree(podman.root, ignore_errors=True)
