import os
import shutil
import signal
from contextlib import closing

import pytest

from tests.support.engine import can_start_engine, running_engine
from tests.support.real_torch import make_replay
from tests.support.services import MissingProgramError
from tests.support.world import World

# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_AVAILABLE = {
    "docker": can_start_engine,
    "apptainer": lambda: shutil.which("mmdebstrap") and (shutil.which("apptainer") or shutil.which("micromamba")),
    "podman": lambda: os.geteuid() == 0 and shutil.which("podman") and shutil.which("mmdebstrap"),
    "gitea": lambda: shutil.which("gitea") or shutil.which("micromamba"),
    "namespaces": lambda: os.geteuid() == 0 and shutil.which("unshare"),
    "browser": lambda: shutil.which("chromium"),
    "slurm": lambda: os.geteuid() == 0 and shutil.which("slurmd") and shutil.which("ip"),
    "ray": lambda: os.geteuid() == 0 and shutil.which("unshare") and shutil.which("ip"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # One worker takes all that needs the engine or real torch, so each is set up once and runs one at a time.
        if item.get_closest_marker("docker") or item.get_closest_marker("real_torch"):
            item.add_marker(pytest.mark.xdist_group("heavy"))


def pytest_runtest_logreport(report):
    """Name a failure as it happens, so that a run that is stopped still tells of it."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}", flush=True)


def pytest_runtest_setup(item):
    """On a contributor's machine a missing program skips its tests. In CI they run, and fail."""
    for marker, is_available in _AVAILABLE.items():
        if not os.environ.get("CI") and item.get_closest_marker(marker) and not is_available():
            pytest.skip(f"{marker} is not set up here: run .ci/install-services as root")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingProgramError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path)) as made:
        yield made


@pytest.fixture(scope="session")
def engine():
    with running_engine() as running:
        yield running


@pytest.fixture(scope="session")
def real_replay(tmp_path_factory):
    root = tmp_path_factory.mktemp("real-replay")
    yield make_replay(root)
    shutil.rmtree(root)
