"""A repro and a nightly config, once read. The defaults here are the defaults of the files."""

import datetime as dt
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bisector.model.build import BuildSpec
from bisector.model.failure import Expectation


@dataclass(frozen=True)
class Stage:
    """One launch. Exactly one of `script` and `command` is set."""

    script: str | None = None  # a key of `Repro.files`
    args: tuple[str, ...] = ()
    command: str | None = None  # a shell line, which no launcher wraps
    launcher: Literal["torchrun", "python"] = "torchrun"
    nproc: int = 1  # on each node
    torch: BuildSpec | None = None  # None: the build under test
    env: Mapping[str, str] = field(default_factory=dict, hash=False)  # laid over the repro's
    nnodes: int = 1


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str


@dataclass(frozen=True)
class Metric:
    name: str
    worse: Literal["higher", "lower"] = "higher"
    threshold: float | None = None


@dataclass(frozen=True)
class ProjectFolder:
    """The user's own project, whose files are the repro's."""

    root: Path
    python: str  # the one that the user has, or that the project allows; a window may need another
    declared_in: tuple[str, ...] = ()  # the files that name its dependencies
    versions_from: str | None = None  # an environment or a lock file
    left_out: tuple[str, ...] = ()  # large files, and links that lead out of the folder


@dataclass(frozen=True)
class Repro:
    path: Path
    name: str
    stages: tuple[Stage, ...]
    description: str | None = None
    issue: str | None = None
    good: BuildSpec | None = None
    bad: BuildSpec = field(default_factory=BuildSpec)
    expect: tuple[Expectation, ...] = ()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus: int = 1
    variant: str | None = None
    python: str | None = None
    requirements: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict, hash=False, repr=False)  # by relative posix path
    executables: frozenset[str] = frozenset()
    extra_files: tuple[str, ...] = ()  # the names that came from the key `files`
    shown_files: tuple[str, ...] = ()  # those whose text goes into reports and posts
    project: ProjectFolder | None = None
    typed: str | None = None  # the command after `--`, where there is no file to name
    shows_output: bool = False  # --show-output
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    secrets: tuple[str, ...] = ()
    timeout: float = 600.0
    shm_size: int = 8 * 2**30
    memory: int | None = None
    network: bool = False
    offline: bool = False  # `network: false` was written, and is not merely the default
    flaky: bool = False
    metric: Metric | None = None
    compare: tuple[str, ...] = ()  # "stdout", or paths and globs below the run's working folder
    rtol: float | None = None
    atol: float | None = None
    untrusted: bool = False
    package: str = "torch"  # the distribution whose builds are searched
    torch: BuildSpec | Literal["none"] | None = None  # the one that is held fixed meanwhile; None chooses it
    repository: str | None = None  # a URL, an absolute path or "none"; None asks the package
    build: bool | str = False  # whether commits are built from source, or the command that makes the wheel
    environments: tuple[Path, Path] | None = None  # `good` and `bad`, where they are paths
    # Packages that keep a version wherever the build allows it: the name, the first choice and the second.
    # One without a first choice is installed only if another needs it.
    held: tuple[tuple[str, str | None, str | None], ...] = ()

    @property
    def nnodes(self) -> int:
        return max((stage.nnodes for stage in self.stages), default=1)

    def call(self, verb: str, options: str) -> str:
        """A line that runs this repro with `bisect`, for advice."""
        if self.typed:
            return f"bisect {verb} {options} -- {self.typed}"
        return f"bisect {verb} {shlex.quote(str(self.path))} {options}"


@dataclass(frozen=True)
class Cell:
    """One combination of the matrix. None leaves the choice to the repro."""

    variant: str | None = None
    python: str | None = None


@dataclass(frozen=True)
class GitHubTarget:
    repo: str
    labels: tuple[str, ...] = ()
    post_api_errors: bool = False


@dataclass(frozen=True)
class Mute:
    repro: str
    until: dt.date  # its last day
    reason: str | None = None


@dataclass(frozen=True)
class NightlyConfig:
    path: Path
    repros: tuple[Path, ...]
    cells: tuple[Cell, ...] = (Cell(),)
    schedule: str = "0 13 * * *"
    keep_wheels: Literal["last-good", "all"] = "last-good"
    site: Path | None = None
    junit: Path | None = None
    depth: Literal["nightly", "commit"] = "commit"
    budget: float | None = None
    github: GitHubTarget | None = None
    id: str | None = None
    notify: tuple[str, ...] = field(default=(), repr=False)  # Apprise URLs, with their variables not yet filled in
    mute: tuple[Mute, ...] = ()
