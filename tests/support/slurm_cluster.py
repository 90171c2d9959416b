"""A real Slurm with two nodes on this machine, in namespaces of its own that reach nothing. Needs root."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.ray_cluster import kill_all_in_namespace_of, processes_in_namespace_of, write_nvidia_smi
from tests.support.services import program
from tests.support.watching import wait_until

NODES = ("n1", "n2")
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.sock
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/%n
SlurmdPidFile={root}/%n.pid
SlurmctldPidFile={root}/controller.pid
SlurmdLogFile={root}/%n.log
SlurmctldLogFile={root}/controller.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2
NodeName=g1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17003 CPUs=2 Gres=gpu:2
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=60
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
PartitionName=gpu Nodes=g1
"""
GRES = "NodeName=g1 Name=gpu File=/dev/null\nNodeName=g1 Name=gpu File=/dev/zero\n"
# Slurm resolves no address until an interface other than loopback has one. Both its ends stay in the namespace.
NETWORK = """
hostname localhost; ip link set lo up
ip link add v0 type veth peer name v1; ip address add 192.0.2.1/24 dev v0; ip link set v0 up; ip link set v1 up
echo ready; read -r line
"""


class SlurmCluster:
    def __init__(self, root, pid):
        self.root = root
        self.enter = ["nsenter", "--target", str(pid), "--net", "--uts"]
        self.variables = {"SLURM_CONF": str(root / "slurm.conf")}
        self.daemons = {}

    def adopt(self, world):
        """Its machine becomes the login node: it keeps its network, and only Slurm's commands enter the namespace."""
        folder = self.root / "bin"
        folder.mkdir(exist_ok=True)
        for name in ("srun", "sinfo", "squeue", "scancel"):
            (folder / name).write_text(f'#!/bin/sh\nexec {" ".join(self.enter)} {shutil.which(name)} "$@"\n')
            (folder / name).chmod(0o755)
        world.variables |= self.variables | {"PATH": f"{folder}:{world.variables['PATH']}"}
        return world

    def start(self, *argv):
        variables = os.environ | self.variables
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen([*self.enter, *map(str, argv)], env=variables, cwd=self.root, **quiet)

    def ask(self, *argv):
        variables = os.environ | self.variables
        return subprocess.run([*self.enter, *argv], env=variables, capture_output=True, text=True).stdout.split()

    def queue(self, field="%T"):
        return sorted(self.ask("squeue", "-h", "-o", field))

    def kill(self, node):
        """Without warning, with all that runs on it. Slurm would take minutes to notice, so it is told."""
        ours = processes_in_namespace_of(self.daemons[node].pid)
        doomed = [psutil.Process(self.daemons[node].pid)]
        for process in ours:
            with suppress(psutil.Error):
                if process.environ().get("SLURMD_NODENAME") == node:
                    doomed += [process.parent(), process, *process.children(recursive=True)]
        for process in (each for each in doomed if each in ours):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.daemons[node].wait()
        self.ask("scontrol", "update", f"nodename={node}", "state=down", "reason=killed")


@contextmanager
def running_slurm():
    """A third node, in the partition `gpu`, has two pretended GPUs for whoever has `root / "g1"` on PATH."""
    for name in ("munged", "slurmctld", "slurmd", "srun"):
        program(name, "to run a Slurm cluster")
    root = Path(tempfile.mkdtemp(prefix="slurm-"))  # a short path, for its sockets
    for name in ("state", *NODES):
        (root / name).mkdir()
    write_nvidia_smi(root / "g1", 2, "Pretended A")
    (root / "slurm.conf").write_text(CONFIG.format(root=root))
    (root / "gres.conf").write_text(GRES)
    (root / "munge.key").touch(0o600)
    (root / "munge.key").write_bytes(os.urandom(1024))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "--uts", "sh", "-ec", NETWORK], **pipes) as holder:
        cluster = SlurmCluster(root, holder.pid)
        try:
            assert holder.stdout.readline(), "the namespace could not be set up"
            files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
            flags = [f"--{flag}={root}/munge.{ending}" for flag, ending in files.items()]
            cluster.daemons["munge"] = cluster.start("munged", "--foreground", "--force", *flags)
            wait_until((root / "munge.sock").exists)
            cluster.daemons["controller"] = cluster.start("slurmctld", "-D")
            cluster.daemons |= {node: cluster.start("slurmd", "-D", "-N", node) for node in (*NODES, "g1")}
            wait_until(lambda: cluster.ask("sinfo", "-h", "-o", "%T", "-p", "main,gpu") == ["idle"])
            yield cluster
        finally:
            kill_all_in_namespace_of(holder.pid)
            for daemon in cluster.daemons.values():
                daemon.wait()
            shutil.rmtree(root, ignore_errors=True)
