"""The apptainer runtime: a fresh container for each job, as an ordinary user and with no daemon."""

import itertools
import os
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bisector.envs.interpreter import Interpreter
from bisector.envs.workspace import OWNER_VARIABLE, Workspace, remove_tree, temporary_root
from bisector.machine import Platform
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError, says_disk_full
from bisector.model.events import Listener, Note
from bisector.runner.runtimes import Confinement, processes
from bisector.runner.runtimes import apptainer_options as options
from bisector.runner.runtimes.images import LIST_PYTHONS, Images, has_started, last_words, python_lines
from bisector.store.locks import file_lock

_TRIAL_LIMIT = 600.0  # it may have to unpack a whole image
# Where it cannot mount a .sif, Apptainer either fails or unpacks the image anew for every container.
_CANNOT_MOUNT = re.compile(r"image driver mount failure|Converting SIF file to temporary sandbox")


def find_apptainer() -> str:
    program = shutil.which("apptainer")
    if program is None:
        raise MachineError(
            "The apptainer program is not on PATH. On a cluster, try `module load apptainer`; or use --runtime local."
        )
    return program


class ApptainerRuntime:
    name = "apptainer"

    def __init__(self, program: str, workspace: Workspace, image: str | None, kept: Path, listener: Listener) -> None:
        """`kept` is the folder for images that were pulled or unpacked."""
        self._program = program
        self._workspace = workspace
        self._kept = kept
        self._listener = listener
        self._images = Images(image, self._inspect)
        self._jobs = itertools.count()
        self._refusals: dict[str, str | None] = {}
        self._lock = threading.Lock()
        self._in_use = ExitStack()

    def platform(self) -> Platform:
        return self._images.platform(lambda: os.uname().machine)

    def has_python(self, version: str) -> bool:
        name = self._images.name(version)
        is_missing = name != self._images.name("") and name.startswith("/") and not Path(name).exists()
        return not is_missing and self._images.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._images.interpreter(version)

    def execute(
        self, interpreter: Interpreter, argv: list[str], confinement: Confinement, limit: float, cancel: Cancel
    ) -> str:
        image = str(interpreter.image_id)
        with self._container(image, argv, confinement, self._limits(image, confinement)) as start:
            return processes.output_of(*start, limit, cancel)

    def interact(self, interpreter: Interpreter, argv: list[str], confinement: Confinement) -> int:
        image = str(interpreter.image_id)
        with self._container(image, argv, confinement, self._limits(image, confinement)) as (command, variables, _):
            return processes.on_this_terminal(command, variables)

    def remove_leftovers(self, owner: str) -> None:
        """A container is only its processes, and those are found by their mark."""

    def close(self) -> None:
        self._in_use.close()

    @contextmanager
    def _container(
        self, image: str, argv: Sequence[str], confinement: Confinement, limits: Sequence[str]
    ) -> Iterator[tuple[list[str], dict[str, str], str]]:
        """The command that starts it, that command's variables, and the mark of its processes."""
        mark = f"{self._workspace.owner}.{next(self._jobs)}"
        work = temporary_root() / f"bisect-{mark}-tmp"  # the container's /tmp, which would else hold only 64 MB
        work.mkdir(mode=0o700)
        flags = [*options.CONTAINED, *limits, *options.gpu_options(confinement), *options.folder_options(confinement)]
        inside = {**confinement.gpus.variables, **confinement.secrets, OWNER_VARIABLE: mark}
        try:
            command = [self._program, "--nocolor", "exec", "--workdir", str(work), *flags, image, *argv]
            yield command, options.variables(os.environ, inside), mark
        finally:
            remove_tree(work)

    def _limits(self, image: str, confinement: Confinement) -> list[str]:
        """Those that this site lets a user set. The first time that one is refused, a note says so."""
        limits: list[str] = []
        if not confinement.network:
            refusal = self._refusal(image, "network: false", options.NO_NETWORK)
            limits += () if refusal else options.NO_NETWORK
        if confinement.memory:
            refusal = self._refusal(image, "memory", options.memory_options(2**30))
            limits += () if refusal else options.memory_options(confinement.memory)
        return limits

    def _refusal(self, image: str, key: str, flags: Sequence[str]) -> str | None:
        with self._lock:
            if key not in self._refusals:
                said = self._trial(image, flags)
                # A container that does not start without the limit either says nothing of the limit.
                if not has_started(said):
                    python_lines(self._trial(image), image, "Apptainer")
                    self._listener(Note(f'Apptainer cannot enforce `{key}` here. It says: "{last_words(said)}".'))
                self._refusals[key] = None if has_started(said) else last_words(said)
            return self._refusals[key]

    def _trial(self, image: str, flags: Sequence[str] = ()) -> str:
        with self._container(image, LIST_PYTHONS, Confinement(), flags) as start:
            return processes.output_of(*start, _TRIAL_LIMIT, Cancel())

    def _inspect(self, name: str) -> list[Interpreter]:
        source = self._source(name)
        state = digest(list(_file_states(source)))
        unpacked = self._kept / digest(state)[:20] / "root"
        image = self._keep(unpacked, str(source)) if unpacked.exists() else source
        said = self._trial(str(image))
        if image.is_file() and _CANNOT_MOUNT.search(said):
            self._listener(Note(f"Apptainer cannot mount a .sif here, so {name} is unpacked into the cache."))
            image = self._keep(unpacked, str(source))
            said = self._trial(str(image))
        lines = python_lines(said, name, "Apptainer")
        return [Interpreter.parse(line, f"apptainer {state}", name, str(image)) for line in lines]

    def _source(self, name: str) -> Path:
        if name.startswith("/") or os.path.lexists(Path(name, "bin/sh")):
            if not Path(name).exists():
                raise MachineError(f"The image {name} does not exist. Give --image a .sif, a folder or an image name.")
            return Path(name).resolve()
        address = name if "://" in name else f"docker://{name}"
        pulled = self._kept / digest(address)[:20] / "image.sif"
        if not pulled.exists():
            self._listener(Note(f"Pulling the image {name}."))
        return self._keep(pulled, address)

    def _keep(self, target: Path, source: str) -> Path:
        """Make a .sif or a folder from `source` once, and keep it from being pruned."""
        self._in_use.enter_context(file_lock(target.parent.with_suffix(".lock"), Cancel(), shared=True))
        with file_lock(target.parent.with_suffix(".making"), Cancel()), self._workspace.folder() as folder:
            if not target.exists():
                draft = folder / target.name
                # Not into Apptainer's own cache as well, for a home folder on a cluster is small.
                verb = ["pull", "--disable-cache"] if target.suffix else ["build", "--sandbox", "--fix-perms"]
                argv = [self._program, "--nocolor", "--quiet", *verb, str(draft), source]
                mark = f"{self._workspace.owner}.{next(self._jobs)}"
                said = processes.output_of(argv, os.environ, mark, None, Cancel())
                if "FATAL" in said or not draft.exists():
                    raise _not_made(source, said)
                target.parent.mkdir(exist_ok=True)
                draft.rename(target)
        return target


def _not_made(source: str, said: str) -> MachineError:
    if says_disk_full(said):
        return MachineError.disk_full("the cache or APPTAINER_TMPDIR")
    return MachineError(
        f'Apptainer could not fetch the image {source}. It says: "{last_words(said)}". Run `apptainer pull` on a '
        "machine that reaches the registry and give the .sif with --image, or use --runtime local."
    )


def _file_states(image: Path) -> Iterator[tuple[str, int, int]]:
    """Names, sizes and times stand for the content. Links lead to the container's files, so none is followed."""
    inside = (Path(folder, name) for folder, _, names in os.walk(image) for name in names)
    for path in sorted(inside) if image.is_dir() else [image]:
        status = path.lstat()
        yield str(path), status.st_size, status.st_mtime_ns
