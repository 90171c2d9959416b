"""A job's confinement, in Docker's terms."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Mount, Ulimit

from bisector.machine import Accelerators
from bisector.model.errors import MachineError
from bisector.runner.runtimes import Confinement

Options = dict[str, Any]
_ROCM_DEVICES = ("/dev/kfd", "/dev/dri")


def container_options(
    confinement: Confinement,
    on_host: Callable[[Path], str],
    *,
    network: str,
    rootless: bool,
    memlock: bool,
    is_snap: bool = False,
) -> Options:
    options: Options = {
        "mounts": [
            Mount(target, on_host(path), type="bind", read_only=read_only)
            for path, target, read_only in confinement.binds
        ],
        "environment": dict(confinement.secrets),
        "network_mode": network if confinement.network else "none",
        # A rootless engine already maps the container's root to the calling user.
        "user": "0:0" if rootless else f"{os.getuid()}:{os.getgid()}",
        "init": True,
        "shm_size": confinement.shm_size,
        "ulimits": [Ulimit(name="memlock", soft=-1, hard=-1)] if memlock else [],
        "security_opt": ["no-new-privileges", "label=disable"],  # SELinux would hide the mounts
    }
    if is_snap:  # it starts nothing under no-new-privileges; without capabilities, setuid gains little
        options |= {"security_opt": ["label=disable"], "cap_drop": ["ALL"]}
    if options["network_mode"] == "none":
        options["hostname"] = "localhost"  # torchrun and gloo look the host's name up, and only this one resolves
    if confinement.gpus.gpus:
        options["cap_add"] = ["SYS_NICE"]  # lets the NUMA calls through, without which NCCL 2.24 to 2.26.4 fails
    if confinement.memory:
        options |= {"mem_limit": confinement.memory, "memswap_limit": confinement.memory}
    return options


def gpu_options(gpus: Accelerators, *, prefers_cdi: bool) -> list[Options]:
    """The ways to ask for these GPUs, to be tried in turn."""
    ids = [gpu.id for gpu in gpus.gpus]
    if not ids:
        return [{}]
    if gpus.vendor == "amd":
        nodes = [Path("/dev/kfd"), *Path("/dev/dri").glob("renderD*")]
        return [
            {
                "devices": list(_ROCM_DEVICES),
                "group_add": sorted({str(node.stat().st_gid) for node in nodes if node.exists()}),
                "environment": {"HIP_VISIBLE_DEVICES": ",".join(ids)},
            }
        ]
    hook = DeviceRequest(device_ids=ids, capabilities=[["gpu"]])
    cdi = DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={each}" for each in ids])
    return [{"device_requests": [request]} for request in ((cdi, hook) if prefers_cdi else (hook, cdi))]


def host_path(path: Path, own_mounts: Sequence[dict[str, Any]] | None) -> str:
    """Where the engine finds a path of ours. `own_mounts` are given when we run in one of its containers."""
    if own_mounts is None:
        return str(path)
    holding = [mount for mount in own_mounts if mount.get("Source") and path.is_relative_to(mount["Destination"])]
    if not holding:
        raise MachineError(
            f"{path} exists only inside this container, so the repros' containers cannot mount it. Put it on a "
            "volume or a bind mount (for the cache, set BISECT_HOME to one)."
        )
    mount = max(holding, key=lambda each: len(each["Destination"]))
    return str(Path(mount["Source"], path.relative_to(mount["Destination"])))
