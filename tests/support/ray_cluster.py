"""A Ray cluster of several nodes with pretended GPUs and a home each, in a network namespace that has only loopback.

By default Ray contacts outside addresses, so all that touches it runs in there: the nodes, and `bisect` too.
"""

import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from tests.support.world import World

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
# Stands in for the part of torch that the check of the GPUs uses.
CUDA_TORCH = {
    "torch/__init__.py": """
import os
from types import SimpleNamespace
from torch.version import __version__
from torch.core import work

class ones(int):
    __new__ = lambda cls, size, device=None: int.__new__(cls, size)
    __add__ = lambda self, other: ones(self * (1 + other))
    sum = item = lambda self: self

cuda = SimpleNamespace(init=lambda: None, device_count=lambda: os.environ["CUDA_VISIBLE_DEVICES"].count("GPU-"))
"""
}


@dataclass
class NodeSpec:
    name: str
    cpus: int = 1
    gpus: int = 0
    model: str = "Pretended A"
    variables: dict = field(default_factory=dict)


class RayCluster:
    def __init__(self, root, process):
        self.root = root
        self._process = process
        self.address = self._answer()
        self.enter = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]

    def home(self, name):
        return self.root / name / "home"

    def set_gpus(self, name, count, model):
        write_nvidia_smi(self.root / name, count, model)

    def kill(self, name):
        """Without warning. `head` is the head node."""
        print(name, file=self._process.stdin, flush=True)
        self._answer()

    def _answer(self):
        for line in self._process.stdout:
            if line.startswith("answer "):
                return line.split()[1]
        raise AssertionError((self.root / "log").read_text()[-3000:])


class ClusterWorld(World):
    """Its commands run inside the cluster's namespace."""

    def __init__(self, root, cluster):
        super().__init__(root)
        self.cluster = cluster
        self.command = (*cluster.enter, *World.command)
        self.variables |= QUIET | {"RAY_TMPDIR": str(cluster.root)}


@contextmanager
def running_cluster(*nodes):
    """The head takes no tasks. The nodes have a stand-in package index, and no index of torch."""
    root = Path(tempfile.mkdtemp(prefix="ray-"))  # a short path, for its sockets
    common = World(root).variables | QUIET | {"RAY_TMPDIR": str(root)}
    del common["CUDA_VISIBLE_DEVICES"]
    for node in nodes:
        write_nvidia_smi(root / node.name, node.gpus, node.model)
        own = {"BISECT_HOME": str(root / node.name / "home"), "PATH": f"{root / node.name}:{common['PATH']}"}
        node.variables = own | node.variables
    argv = ["unshare", "-n", sys.executable, "-m", __name__, json.dumps([asdict(node) for node in nodes])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (root / "log").open("w") as log,
        subprocess.Popen(argv, env=common, cwd=Path(__file__).parents[2], stderr=log, **pipes) as process,
    ):
        try:
            yield RayCluster(root, process)
        finally:
            kill_all_in_namespace_of(process.pid)
            shutil.rmtree(root, ignore_errors=True)


def processes_in_namespace_of(pid):
    def namespace(of):
        with suppress(OSError):
            return Path(f"/proc/{of}/ns/net").readlink()

    theirs = namespace(pid)
    is_apart = theirs not in (None, namespace("self"))
    return [process for process in psutil.process_iter() if is_apart and namespace(process.pid) == theirs]


def kill_all_in_namespace_of(pid):
    for process in processes_in_namespace_of(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def write_nvidia_smi(folder, count, model):
    folder.mkdir(exist_ok=True)
    rows = (f"echo 'GPU-{folder.parent.name}-{folder.name}-{n}, {model}, 580.1, 9.0'\n" for n in range(count))
    (folder / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(rows))
    (folder / "nvidia-smi").chmod(0o755)


def _serve(specs):
    assert not any(each.isup for each in psutil.net_if_stats().values()), "this is not a fresh network namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    from ray.cluster_utils import Cluster

    # Newer versions would write a token into the user's home.
    cluster = Cluster(**{name: False for name in inspect.signature(Cluster).parameters if name == "enable_token_auth"})
    prompt_deaths = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 500,
        "gcs_rpc_server_reconnect_timeout_s": 3,
    }
    nodes = {"head": cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=prompt_deaths)}
    for spec in (NodeSpec(**each) for each in specs):
        resources = {"num_cpus": spec.cpus, "num_gpus": spec.gpus}
        nodes[spec.name] = cluster.add_node(wait=False, node_name=spec.name, env_vars=spec.variables, **resources)
    cluster.wait_for_nodes(120)
    print("answer", cluster.address, flush=True)
    for name in sys.stdin:
        nodes[name.strip()].kill_all_processes(check_alive=False, allow_graceful=False)
        print("answer done", flush=True)


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
