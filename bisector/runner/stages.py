"""The job that runs one stage of a repro."""

import socket
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.venv import Venv
from bisector.machine import Accelerators
from bisector.model.errors import UnusableBuildError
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
    overlay: Path
    scratch: Path

    @staticmethod
    def make(root: Path, order: RunRequest) -> "RunFolders":
        fixed = root / "fixed"
        repro = write_files(order.repro, order.repro.files, fixed / "repro")
        scratch = write_files(order.repro, order.repro.extra_files, root / "scratch")
        return RunFolders(fixed, repro, fixed / "site-packages", scratch)


def stage_job(order: RunRequest, stage: Stage, base: Venv, folders: RunFolders, gpus: Accelerators) -> Job:
    repro = order.repro
    layer = layer_of(order, base)
    venv = layer.venv if layer else base
    routes, secret_routes = network_access(folders.fixed) if repro.network else ({}, {})
    loopback = "lo0" if base.interpreter.platform.system == "darwin" else "lo"
    variables = {
        "REPRO_DEVICE": order.device,
        "REPRO_BACKEND": "nccl" if order.device == "cuda" else "gloo",
        "REPRO_DIR": str(folders.repro),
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
        secrets={**secret_routes, **order.secrets},
        network=repro.network,
        shm_size=repro.shm_size,
        memory=repro.memory,
        gpus=gpus,
    )
    aliases = {
        str(base.root): "/venv",
        str(venv.root): "/venv",
        str(folders.overlay): f"/venv/{base.site.relative_to(base.root)}",
        str(folders.repro): "/repro",
        str(folders.scratch): "/scratch",
        **({str(layer.folder): "/setup"} if layer else {}),
    }
    return Job(
        base.interpreter,
        _argv(stage, base, venv.python, folders.repro),
        folders.scratch,
        repro.timeout,
        confinement,
        path=list(dict.fromkeys([venv.bin, base.bin])),
        python_path=[folders.overlay] if order.overlay and stage.torch is None else [],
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
    return [str(python), "-m", "torch.distributed.run", *_torchrun_flags(stage, base), *script]


def _torchrun_flags(stage: Stage, base: Venv) -> list[str]:
    source = base.site / "torch/distributed/run.py"
    if not source.exists():
        raise UnusableBuildError("it has no torchrun, which came with torch 1.9; set `launcher: python`")
    # Underscores work in every version. A fixed address, because --standalone hangs without name lookup.
    flags = [f"--nproc_per_node={stage.nproc}", "--master_addr=127.0.0.1", f"--master_port={_free_port()}"]
    text = source.read_text(errors="replace")
    # Old launchers restart failed workers, look at them only every 5 s, and pass the rank as an argument.
    wanted = {
        "max_restarts": "--max_restarts=0",
        "monitor_interval": "--monitor_interval=0.1",
        '"--use_env"': "--use_env",
    }
    return flags + [flag for mention, flag in wanted.items() if mention in text]


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
