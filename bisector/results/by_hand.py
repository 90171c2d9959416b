"""Plain pip and torchrun lines, for a reader who does not have this tool. Pure."""

import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from bisector.envs.lock import GPU_LIBRARIES, Lock
from bisector.index.indexes import PackageIndex, local_path
from bisector.model.build import Build
from bisector.model.redaction import without_credentials
from bisector.model.result import ReproInfo
from bisector.projects import Project
from bisector.repro import Repro, Stage

_LONGEST_SOURCE = 20_000
_MOST_SOURCES = 8


def pip_line(build: Build, project: Project, more: Sequence[str]) -> str | None:
    if build.wheel is None:
        return None
    index = project.index_of(build)
    url = index.mirrors(build.wheel)[-1]
    if build.is_own:
        own = [unquote(urlsplit(build.wheel.url).path)]
    elif isinstance(index, PackageIndex):
        own = [f"{build.package}=={build.version}"]
    elif url.startswith("file://"):
        own = [unquote(urlsplit(url).path), "--find-links", index.name]
    else:
        # By URL, because the index stops listing a nightly long before it stops serving it.
        own = [url, "--index-url", *index.dependency_source(build.variant)]
    if "--index-url" in own and more:
        return f"{shlex.join(['pip', 'install', *own])} && {shlex.join(['pip', 'install', *more])}"
    return shlex.join(["pip", "install", *own, *more])


def pip_options(nightly: Build, project: Project) -> list[str]:
    """What pip needs to find this build and its neighbours by their versions, on any Python."""
    index = project.index_of(nightly)
    if isinstance(index, PackageIndex) or nightly.wheel is None:
        return []
    if path := local_path(nightly.wheel.url):
        return ["--find-links", str(path.parent)]
    return ["--index-url", *map(without_credentials, index.dependency_source(nightly.variant))]


def describe_repro(repro: Repro, device: str, pinned: Mapping[int, Build]) -> ReproInfo:
    names = repro.shown_files[:_MOST_SOURCES]
    variables = {"REPRO_DEVICE": device, "REPRO_BACKEND": "nccl" if device == "cuda" else "gloo", **repro.env}
    stages = [
        _stage_line(stage, variables)
        + (f"  # with {pinned[index].package} {pinned[index].version}" if index in pinned else "")
        for index, stage in enumerate(repro.stages)
    ]
    uses_setup_folder = bool(repro.setup) and (not repro.project or "REPRO_SETUP_DIR" in repr(repro) + text_of(repro))
    return ReproInfo(
        name=repro.name,
        description=repro.description,
        issue=repro.issue,
        sources={name: repro.files[name][:_LONGEST_SOURCE].decode(errors="replace") for name in names},
        files=[name for name in repro.files if name not in names],
        commands=[*['export REPRO_SETUP_DIR="$PWD"'] * uses_setup_folder, *repro.setup, *stages],
    )


def text_of(repro: Repro) -> str:
    """The code that is most likely the repro's own, whether or not a report may show it."""
    launches = " ".join(stage.command or stage.script or "" for stage in repro.stages)
    names = sorted((name for name in repro.files if name.endswith(".py")), key=lambda name: name not in launches)
    return "\n".join(repro.files[name][:_LONGEST_SOURCE].decode(errors="replace") for name in names[:_MOST_SOURCES])


def packages_beside(lock: Lock) -> list[str]:
    """Less the GPU libraries, which the build names itself."""
    lines = [*lock.pins, *(f"{name}=={version}" for name, version in lock.companion_names.items())]
    return sorted(line for line in lines if not GPU_LIBRARIES.match(line))


def _stage_line(stage: Stage, variables: Mapping[str, str]) -> str:
    prefix = " ".join(f"{name}={shlex.quote(value)}" for name, value in {**variables, **stage.env}.items())
    where = f"  # on each of {stage.nnodes} nodes, with NODE_RANK from 0 and MASTER_ADDR of node 0" * (stage.nnodes > 1)
    if stage.nnodes > 1:  # torchrun reads these as it would its flags
        prefix += f" PET_NNODES={stage.nnodes} PET_NODE_RANK=$NODE_RANK PET_MASTER_ADDR=$MASTER_ADDR"
    if stage.command is not None:
        return f"export {prefix}; {stage.command}{where}"
    launcher = ["python"] if stage.launcher == "python" else ["torchrun", f"--nproc_per_node={stage.nproc}"]
    return f"{prefix} {shlex.join([*launcher, str(stage.script), *stage.args])}{where}"
