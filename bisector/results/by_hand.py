"""Plain pip and torchrun lines, for a reader who does not have this tool. Pure."""

import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from bisector.index.indexes import PackageIndex
from bisector.model.build import Build
from bisector.model.result import ReproInfo
from bisector.projects import Project
from bisector.repro import Repro, Stage

_LONGEST_SOURCE = 20_000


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


def describe_repro(repro: Repro, device: str, pinned: Mapping[int, Build]) -> ReproInfo:
    scripts = dict.fromkeys(stage.script for stage in repro.stages if stage.script)
    names = [*scripts, *(name for name in repro.extra_files if name.endswith(".py"))][:8]
    variables = {"REPRO_DEVICE": device, "REPRO_BACKEND": "nccl" if device == "cuda" else "gloo", **repro.env}
    stages = [
        _stage_line(stage, variables)
        + (f"  # with {pinned[index].package} {pinned[index].version}" if index in pinned else "")
        for index, stage in enumerate(repro.stages)
    ]
    return ReproInfo(
        name=repro.name,
        description=repro.description,
        issue=repro.issue,
        sources={name: repro.files[name][:_LONGEST_SOURCE].decode(errors="replace") for name in names},
        commands=[*(['export REPRO_SETUP_DIR="$PWD"'] if repro.setup else []), *repro.setup, *stages],
    )


def _stage_line(stage: Stage, variables: Mapping[str, str]) -> str:
    prefix = " ".join(f"{name}={shlex.quote(value)}" for name, value in {**variables, **stage.env}.items())
    if stage.command is not None:
        return f"export {prefix}; {stage.command}"
    launcher = ["python"] if stage.launcher == "python" else ["torchrun", f"--nproc_per_node={stage.nproc}"]
    return f"{prefix} {shlex.join([*launcher, str(stage.script), *stage.args])}"
