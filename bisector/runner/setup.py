"""A repro's `setup`: run once per environment, into a layer of its own, so the shared files stay as they are."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from bisector.envs.lock import Lock
from bisector.envs.pruning import Pruner, disk_usage
from bisector.envs.venv import Venv
from bisector.envs.workspace import Workspace, remove_tree
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import UnusableBuildError
from bisector.model.observation import SetupResult
from bisector.repro import Repro
from bisector.runner.downloads import downloads_for
from bisector.runner.launch import Job, Launcher
from bisector.runner.network import network_access
from bisector.runner.request import RunRequest, write_files
from bisector.runner.runtimes import Confinement
from bisector.runner.warmup import NotReadyError
from bisector.store.locks import file_lock

_PATIENCE = 3600.0
_READ_BY_BUILD_TOOLS = re.compile(
    r"BUILD|COMPIL|INSTALL|MAKE|FLAGS|ARCH|PATH|HOME|ROOT|PROXY|JOBS|FORCE|VERSION|CUDA(?!_VISIBLE|_LAUNCH)|ROCM|NVCC"
    r"|^(CC|CXX|LD|DEBUG|(PIP|UV|GIT|HF|SSL|USE|WITH|NO|SETUPTOOLS|CARGO)_\w+)$"
)
# A project is installed in place, and each run imports its own copy of that place. The name sorts last.
_INTO_THE_COPY = (
    'import os, sys; sys.path[:] = map(lambda path, copy=os.environ.get("BISECT_PROJECT", {0!r}): '
    "path.replace({0!r}, copy), sys.path)\n"
)


@dataclass(frozen=True)
class Layer:
    root: Path
    venv: Venv  # sees the base environment's packages, and takes what pip installs

    @property
    def folder(self) -> Path:
        return self.root / "setup"

    def result(self) -> SetupResult | None:
        """None until `setup` has run to its end."""
        done = self.root / "done"
        return SetupResult.model_validate_json(done.read_text() or "{}") if done.exists() else None


def layer_of(request: RunRequest, base: Venv) -> Layer | None:
    if not request.repro.setup:
        return None
    root = base.root.parent.parent / "layers" / digest(base.root.name, _setup_digest(request))[:20]
    return Layer(root, Venv(root / "venv", base.interpreter))


class SetupRunner:
    def __init__(self, launcher: Launcher, workspace: Workspace, layout: CacheLayout, pruner: Pruner) -> None:
        self._launcher = launcher
        self._workspace = workspace
        self._layout = layout
        self._pruner = pruner

    def ensure(self, request: RunRequest, lock: Lock, base: Venv, cancel: Cancel) -> None:
        layer = layer_of(request, base)
        if layer is None:
            return
        with file_lock(self._layout.lock_file(layer.root.name), cancel):
            result = layer.result()
            if result and request.terms.setup_round in ("", result.round):
                return
            # What pip chose for the first build holds for the others, wherever it can.
            chosen = self._layout.root / "setup-pins" / digest(_setup_digest(request), base.interpreter.version)
            own = "".join(f"{wheel.filename.partition('-')[0]}=={wheel.version}\n" for wheel in lock.wheels)
            for pins in dict.fromkeys([chosen.read_text() if chosen.exists() else "", ""]):
                with self._workspace.folder() as folder:
                    job = _setup_job(request, base, layer, own + pins, folder, self._layout.downloads)
                    output = self._launcher.run(job, cancel).output
                if output.exit_code == 0:
                    break
            else:
                raise NotReadyError("`setup` fails", output, lasting=False)
            if shadowed := [name for name in ("torch", *lock.modules) if (layer.venv.site / name).exists()]:
                raise UnusableBuildError(
                    f"`setup` installs another {shadowed[0]}; install that package with `pip install --no-deps`"
                )
            if not chosen.exists():
                chosen.parent.mkdir(exist_ok=True)
                installed = layer.venv.distributions().items()
                chosen.write_text("".join(f"{name}=={version}\n" for name, version in installed))
            result = SetupResult(round=request.terms.setup_round, contents=_contents(layer))
            if request.repro.project:
                (layer.venv.site / "~project.pth").write_text(_INTO_THE_COPY.format(str(layer.folder)))
            (layer.root / "draft").write_text(result.model_dump_json())
            (layer.root / "draft").replace(layer.root / "done")
        self._pruner.make_room(disk_usage(layer.root))


def _contents(layer: Layer) -> dict[str, str]:
    """By top-level name. Bytecode, git's own files and installers' records differ each time, and say nothing."""
    hashes: dict[str, list[tuple[str, str]]] = {}
    for root in (layer.folder, layer.venv.site):
        for path in sorted(root.rglob("*")):
            parts = path.relative_to(root).parts
            if path.is_file() and not {"__pycache__", ".git", "RECORD", "base.pth"} & set(parts):
                hashes.setdefault(parts[0], []).append(("/".join(parts), _hash(path, layer.root)))
    return {name: digest(files) for name, files in hashes.items()}


def _hash(path: Path, root: Path) -> str:
    if path.stat().st_size < 2**16:  # an editable install writes the layer's own path into small files
        return hashlib.sha256(path.read_bytes().replace(bytes(root), b"")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _setup_job(request: RunRequest, base: Venv, layer: Layer, constraints: str, folder: Path, cache: Path) -> Job:
    remove_tree(layer.root)
    layer.venv.finish()
    (layer.venv.site / "base.pth").write_text(f"import site; site.addsitedir({str(base.site)!r})\n")
    write_files(request.repro, request.repro.files, layer.folder)
    (folder / "constraints.txt").write_text(constraints)
    plain, secret = network_access(folder)
    downloads = downloads_for(request.repro, cache, online=True)
    variables = {
        **downloads.variables,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_CONSTRAINT": (folder / "constraints.txt").as_uri(),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "VIRTUAL_ENV": str(layer.venv.root),
        "REPRO_SETUP_DIR": str(layer.folder),
        "REPRO_DIR": str(layer.folder),
    }
    return Job(
        base.interpreter,
        ["/bin/sh", "-ec", "\n".join(f"{{ {command}\n}} || exit" for command in request.repro.setup)],
        layer.folder,
        max(_PATIENCE, request.repro.timeout),
        Confinement(
            readable=(base.root, folder),
            writable=(layer.root, *downloads.writable),
            mounts=tuple((mount.source, mount.target) for mount in request.repro.mounts),
            secrets={**secret, **request.secrets},
            network=True,
        ),
        path=[layer.venv.bin, base.bin],
        variables={**plain, **variables, **request.repro.env},
        aliases={str(base.root): "/venv", str(layer.venv.root): "/venv", str(layer.folder): "/setup"},
        shown_as=f"{request.lock.main.version} setup" if request.repro.shows_output else None,
    )


def _setup_digest(request: RunRequest) -> str:
    repro = request.repro
    modes = sorted(repro.executables) if repro.project else None  # its runs get a copy of the layer's files
    more = filter(None, [request.inputs, modes])
    return digest(repro.setup, dict(repro.files), _variables_that_matter(repro), *more)


def _variables_that_matter(repro: Repro) -> dict[str, str]:
    """Those that build tools read, or that `setup` or a file which it may run speaks of."""
    commands = "\n".join(repro.setup).encode()
    scripts = {stage.script for stage in repro.stages if stage.script and stage.script.encode() not in commands}
    texts = [commands, *(content for name, content in repro.files.items() if name not in scripts)]
    return {
        name: value
        for name, value in repro.env.items()
        if _READ_BY_BUILD_TOOLS.search(name.upper()) or any(name.encode() in text for text in texts)
    }
