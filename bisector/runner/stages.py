"""The job that runs one stage of a repro."""

import socket
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.venv import Venv
from bisector.machine import Accelerators
from bisector.projects.torch.launch import torchrun_arguments
from bisector.repro import Stage
from bisector.runner.launch import NOT_THE_REPRO, Job
from bisector.runner.request import RunRequest, write_files
from bisector.runner.runtimes import Confinement
from bisector.runner.setup import layer_of, network_access

_RANKS_OF_A_COMMAND = 16  # it may start torchrun itself


@dataclass(frozen=True)
class RunFolders:
    """Those of one run, which its stages share."""

    fixed: Path  # read-only, and holds the next two
    repro: Path
    patched: Path
    scratch: Path

    @staticmethod
    def make(root: Path, request: RunRequest) -> "RunFolders":
        fixed = root / "fixed"
        repro = write_files(request.repro, request.repro.files, fixed / "repro")
        scratch = write_files(request.repro, request.repro.extra_files, root / "scratch")
        return RunFolders(fixed, repro, fixed / "site-packages", scratch)


def stage_job(request: RunRequest, stage: Stage, base: Venv, folders: RunFolders, gpus: Accelerators) -> Job:
    repro = request.repro
    layer = layer_of(request, base)
    venv = layer.venv if layer else base
    routes, secret_routes = network_access(folders.fixed) if repro.network else ({}, {})
    loopback = "lo0" if base.interpreter.platform.system == "darwin" else "lo"
    variables = {
        "REPRO_DEVICE": request.device,
        "REPRO_BACKEND": "nccl" if request.device == "cuda" else "gloo",
        "REPRO_DIR": str(folders.repro),
        "BISECT_MODULES": " ".join(["torch", *request.lock.modules]),
        **({"BISECT_PATCHES": str(folders.patched)} if request.patch and stage.torch is None else {}),
        **({"BISECT_TRACE": "1"} if request.terms.traced and stage.torch is None else {}),
        "VIRTUAL_ENV": str(venv.root),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        **(NOT_THE_REPRO if stage.launcher == "torchrun" and stage.command is None else {}),
        **({"REPRO_SETUP_DIR": str(layer.folder)} if layer else {}),
    }
    confinement = Confinement(
        readable=(base.root, folders.fixed, *([layer.root] if layer else [])),
        writable=(folders.scratch,),
        mounts=tuple((mount.source, mount.target) for mount in repro.mounts),
        secrets={**secret_routes, **request.secrets},
        network=repro.network,
        shm_size=repro.shm_size,
        memory=repro.memory,
        gpus=gpus,
    )
    aliases = {
        str(base.root): "/venv",
        str(venv.root): "/venv",
        str(folders.patched): f"/venv/{base.site.relative_to(base.root)}",
        str(folders.repro): "/repro",
        str(folders.scratch): "/scratch",
        **({str(layer.folder): "/setup"} if layer else {}),
    }
    return Job(
        base.interpreter,
        _argv(stage, base, venv.python, folders.repro),
        folders.scratch,
        request.terms.time_limit or repro.timeout,
        confinement,
        path=list(dict.fromkeys([venv.bin, base.bin])),
        variables={**routes, **variables, **repro.env, **stage.env},
        ranks=max(stage.nproc, _RANKS_OF_A_COMMAND) if stage.command else stage.nproc,
        aliases=aliases,
    )


def _argv(stage: Stage, base: Venv, python: Path, repro_folder: Path) -> list[str]:
    if stage.command is not None:
        return ["/bin/sh", "-c", stage.command]
    script = [str(repro_folder / str(stage.script)), *stage.args]
    if stage.launcher == "python":
        return [str(python), *script]
    return [str(python), *torchrun_arguments(base.site, stage.nproc, _free_port()), *script]


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
