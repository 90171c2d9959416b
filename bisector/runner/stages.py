"""The job that runs one stage of a repro."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.envs.venv import Venv
from bisector.machine import Accelerators
from bisector.model.output import STDOUT
from bisector.projects.torch.launch import torchrun_arguments
from bisector.repro import Stage
from bisector.runner.downloads import downloads_for
from bisector.runner.launch import NOT_THE_REPRO, Job
from bisector.runner.network import network_access
from bisector.runner.rendezvous import Rendezvous
from bisector.runner.request import RunRequest, write_files
from bisector.runner.runtimes import Confinement
from bisector.runner.setup import layer_of

_RANKS_OF_A_COMMAND = 16  # it may start torchrun itself
_LONGEST_COMPARED = 2**21  # bytes of stdout
# People type these to read the output. They exit 0 whatever came before, which would make every run a pass.
_INTO_A_FILTER = re.compile(r"(?<!\|)\|&?\s*(?:tee|tail|head|cat|less|more)(?![\w.-])[^|]*$")


@dataclass(frozen=True)
class RunFolders:
    """Those of one run, which its stages share."""

    fixed: Path  # read-only, and holds the next two
    repro: Path
    patched: Path
    scratch: Path
    downloads: Path  # shared by all runs

    @staticmethod
    def make(root: Path, request: RunRequest, base: Venv, downloads: Path) -> "RunFolders":
        fixed, scratch, layer = root / "fixed", root / "scratch", layer_of(request, base)
        fixed.mkdir()
        if request.repro.project is None:
            repro = write_files(request.repro, request.repro.files, fixed / "repro")
            write_files(request.repro, request.repro.extra_files, scratch)
        elif layer and layer.result():  # installing a project leaves its extensions and version files in its folder
            repro = shutil.copytree(layer.folder, scratch, symlinks=True)
        else:
            repro = write_files(request.repro, request.repro.files, scratch)
        return RunFolders(fixed, repro, fixed / "site-packages", scratch, downloads)

    def working_in(self, scratch: Path) -> "RunFolders":
        """In another node's scratch folder, which also holds the project if there is one."""
        return replace(self, scratch=scratch, repro=scratch if self.repro == self.scratch else self.repro)


def stage_job(
    request: RunRequest, stage: Stage, base: Venv, folders: RunFolders, gpus: Accelerators, place: Rendezvous
) -> Job:
    repro = request.repro
    layer = layer_of(request, base)
    venv = layer.venv if layer else base
    # Outside a container the network is there anyway, and to withhold the way to it only makes downloads hang.
    online = repro.network or not (base.interpreter.image or request.is_kept_offline)
    routes, secret_routes = network_access(folders.fixed, with_pip=repro.network) if online else ({}, {})
    downloads = downloads_for(repro, folders.downloads, online=online)
    loopback = "lo0" if base.interpreter.platform.system == "darwin" else "lo"
    variables = {
        "REPRO_DEVICE": request.device,
        "REPRO_BACKEND": "nccl" if request.device == "cuda" else "gloo",
        "REPRO_DIR": str(folders.repro),
        "BISECT_MODULES": " ".join(["torch", *request.lock.modules]),
        **({"BISECT_PATCHES": str(folders.patched)} if request.patch and stage.torch is None else {}),
        **({"BISECT_TRACE": "1"} if request.terms.traced and stage.torch is None else {}),
        "VIRTUAL_ENV": str(venv.root),
        **place.interfaces(loopback),
        **(place.for_command() if stage.command else {}),
        **(NOT_THE_REPRO if stage.launcher == "torchrun" and stage.command is None else {}),
        **({"REPRO_SETUP_DIR": str(layer.folder)} if layer else {}),
        **({"BISECT_PROJECT": str(folders.scratch)} if repro.project else {}),
        # torchrun's default for a command that starts it, so that two runs can go side by side.
        **({"PET_MASTER_PORT": str(place.port)} if repro.project else {}),
        **downloads.variables,
    }
    confinement = Confinement(
        readable=(base.root, folders.fixed, *([layer.root] if layer else [])),
        writable=(folders.scratch, *downloads.writable, *([place.marks] if place.marks else [])),
        mounts=tuple((mount.source, mount.target) for mount in repro.mounts),
        secrets={**secret_routes, **request.secrets},
        network=repro.network or place.spans_machines,
        host_network=place.spans_machines,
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
        **downloads.aliases,
    }
    return Job(
        base.interpreter,
        _argv(stage, base, venv.python, folders.repro, place, is_typed=bool(repro.project)),
        folders.scratch,
        request.terms.time_limit or repro.timeout,
        confinement,
        path=list(dict.fromkeys([venv.bin, base.bin])),
        variables={**routes, **variables, **repro.env, **stage.env},
        ranks=max(stage.nproc, _RANKS_OF_A_COMMAND) if stage.command else stage.nproc,
        aliases=aliases,
        stdout_limit=_LONGEST_COMPARED if STDOUT in repro.compare else 0,
        shown_as=request.lock.main.version if repro.shows_output else None,
        group=place.for_supervisor(request.gpus),
    )


def _argv(
    stage: Stage, base: Venv, python: Path, repro_folder: Path, place: Rendezvous, *, is_typed: bool
) -> list[str]:
    if is_typed and _INTO_A_FILTER.search(stage.command or ""):
        return ["/usr/bin/env", "bash", "-o", "pipefail", "-c", str(stage.command)]
    if stage.command is not None:
        return ["/bin/sh", "-c", stage.command]
    script = [str(repro_folder / str(stage.script)), *stage.args]
    if stage.launcher == "python":
        return [str(python), *script]
    launcher = torchrun_arguments(base.site, stage.nproc, place.address, place.port, place.nnodes, place.node)
    return [str(python), *launcher, *script]
