"""All that a site needs for one run, and the key under which its observation is stored."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from packaging.requirements import Requirement

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.index.indexes import local_path
from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.observation import Observation
from bisector.repro import Repro

Device = Literal["cpu", "cuda"]
_MOST_MOUNTED_FILES = 20_000


@dataclass(frozen=True)
class RunRequest:
    repro: Repro
    device: Device
    secrets: Mapping[str, str]
    recipe: Lock  # of the build under test
    pinned: Mapping[int, Lock]  # by stage
    overlay: Mapping[str, bytes | None]

    @property
    def recipes(self) -> list[Lock]:
        return list({recipe.key: recipe for recipe in (self.recipe, *self.pinned.values())}.values())

    @property
    def is_plain(self) -> bool:
        """Whether its one launch can itself show that the environment is sound, and may be repeated if not."""
        repro = self.repro
        return len(repro.stages) == 1 and not (self.pinned or self.overlay or self.gpus or repro.setup or repro.metric)

    @property
    def gpus(self) -> int:
        return self.repro.gpus if self.device == "cuda" else 0


class Executor(Protocol):
    """Where probes run."""

    slots: int | None  # how many orders it can take at once, if it knows

    @property
    def runtime_name(self) -> str: ...

    @property
    def accelerators(self) -> Accelerators: ...

    def platform(self) -> Platform: ...

    def has_python(self, version: str) -> bool: ...

    def interpreter(self, version: str) -> Interpreter: ...

    def is_installed(self, recipe: Lock) -> bool: ...

    def prepare(
        self, order: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        """Install and warm. Returns an observation only where that shows the build to be unusable.

        It may call `unpacked` between the two, when the next install would no longer hold this one up.
        """

    def execute(self, order: RunRequest, cancel: Cancel) -> Observation:
        """Run a prepared order."""

    def describe(self, order: RunRequest, cancel: Cancel) -> str | None:
        """The output of torch's collect_env."""


def repro_digest(repro: Repro) -> str:
    """What the repro's file says that can change an outcome. Not `good`, `bad`, `expect`, `flaky` or descriptions."""
    return digest(
        [dataclasses.asdict(stage) for stage in repro.stages],
        dict(repro.files),
        sorted(repro.executables),
        [repro.requirements, repro.setup, dict(repro.env), repro.secrets, repro.mounts, repro.gpus],
        [repro.timeout, repro.shm_size, repro.memory, repro.network],
    )


def conditions_digest(repro: Repro, device: Device, accelerators: Accelerators, secrets: Mapping[str, str]) -> str:
    """All of the key that is the same for every build."""
    data = [list(itertools.islice(_file_states(mount.source), _MOST_MOUNTED_FILES)) for mount in repro.mounts]
    return digest(repro_digest(repro), device, accelerators.identity if device == "cuda" else "", dict(secrets), data)


def local_requirements_digest(repro: Repro) -> str:
    """A requirement with a file: URL can change while its line stays the same."""
    paths = filter(None, (local_path(Requirement(line).url or "") for line in repro.requirements))
    states = [list(itertools.islice(_file_states(path), _MOST_MOUNTED_FILES)) for path in paths]
    return digest(states) if states else ""


def observation_key(order: RunRequest, conditions: str) -> str:
    pinned = {stage: recipe.key for stage, recipe in order.pinned.items()}
    return digest(conditions, order.recipe.key, pinned, dict(order.overlay))


def _file_states(source: Path) -> Iterator[tuple[str, int, int]]:
    """Data can be large, so names, sizes and times stand for its content."""
    for folder, folders, files in os.walk(source) if source.is_dir() else [("", [], [str(source)])]:
        folders.sort()
        for path in (Path(folder, name) for name in sorted(files)):
            if path.exists():
                yield str(path), path.stat().st_size, path.stat().st_mtime_ns


def write_files(repro: Repro, names: Iterable[str], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(repro.files[name])
        if name in repro.executables:
            path.chmod(0o755)
    return folder
