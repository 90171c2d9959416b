"""How the nodes of one run find each other."""

import os
import pickle
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bisector.model.cancel import Cancel

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
MARKS = "marks"  # the only part of a run's meeting folder that a repro can see
# They say which of a machine's networks joins it to the others.
_NETWORK_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA")


@dataclass(frozen=True)
class Rendezvous:
    """One node's place in one stage."""

    port: int
    address: str = LOOPBACK  # of the first node
    node: int = 0
    nnodes: int = 1
    marks: Path | None = None  # where the nodes' supervisors signal to each other
    spans_machines: bool = False

    def interfaces(self, loopback: str) -> dict[str, str]:
        if self.spans_machines:
            return {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}
        return {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}

    def for_command(self) -> dict[str, str]:
        """torchrun takes its defaults from those that start with PET_."""
        told = {"NNODES": self.nnodes, "NODE_RANK": self.node, "MASTER_ADDR": self.address, "MASTER_PORT": self.port}
        names = {prefix + name: str(value) for name, value in told.items() for prefix in ("", "PET_")}
        return names if self.nnodes > 1 else {}

    def for_supervisor(self, gpus: int) -> dict[str, Any] | None:
        """`gpus` is the number for each node. A node that has a machine to itself needs no share."""
        share = 0 if self.spans_machines else gpus
        group = {"folder": str(self.marks), "node": self.node, "nnodes": self.nnodes, "gpus": share}
        return group if self.marks else None


@dataclass(frozen=True)
class Peers:
    """One machine's view of those that share a run. All see the same files in `folder`."""

    folder: Path
    node: int
    count: int
    host: str
    address: str  # at which the others reach it
    shares_files: bool = False  # whether they also see each other's workspaces

    def gather(self, topic: str, value: T, cancel: Cancel) -> list[T]:
        """Each node's value, once all have given one."""
        post(self.folder, f"{topic}.{self.node}", value)
        while len(values := posted(self.folder, topic)) < self.count:
            cancel.sleep(0.1)
        return values


def post(folder: Path, name: str, value: object) -> None:
    (folder / f".{name}").write_bytes(pickle.dumps(value))
    (folder / f".{name}").rename(folder / name)


def posted(folder: Path, topic: str) -> list[Any]:
    """By node. NFS remembers that a name was missing, but checks again when the folder is listed."""
    files = sorted(folder.glob(f"{topic}.*"), key=lambda file: int(file.suffix[1:]))
    return [pickle.loads(file.read_bytes()) for file in files]


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])
