"""The result of a bisection: `result.json`, and the input of every report."""

import datetime as dt
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from bisector.model.failure import Failure
from bisector.model.observation import Verdict
from bisector.model.output import Difference

Status = Literal["found", "range", "inconclusive", "environment"]
Reason = Literal[
    "both_pass", "both_fail", "ends_swapped", "wrong_failure", "end_unusable", "untestable", "budget", "gradual"
]
Direction = Literal["regression", "fix"]
Level = Literal["release", "nightly", "commit"]
CauseKind = Literal["python", "native", "dependency", "unknown"]

WORKAROUND_FILE = "workaround.patch"
_EXIT_CODES: dict[Status, int] = {"found": 0, "range": 1, "inconclusive": 1, "environment": 3}


class BuildRef(BaseModel):
    version: str
    date: dt.date | None = None
    commit: str | None = None  # on main for a nightly, on its branch for a release
    install: str | None = None  # a plain pip line for this build


class Boundary(BaseModel):
    before: BuildRef
    after: BuildRef


class ProbeRow(BaseModel):
    """One run."""

    version: str  # for an experiment, what was laid over which build
    verdict: Verdict
    seconds: float
    cached: bool
    detail: str | None = None  # the failure's headline, or why the build is unusable
    metric: float | None = None
    host: str | None = None
    logs: dict[str, str] = {}  # name -> path below the report's folder


class Obstacle(BaseModel):
    """Builds that did something other than was said or sought: an end, or a stretch that hides the boundary."""

    versions: list[str]
    verdict: Verdict
    detail: str
    failure: Failure | None = None


class DependencyChange(BaseModel):
    name: str
    before: str | None
    after: str | None


class FunctionRef(BaseModel):
    """A function, a class, a member or a value. `<module>` stands for a statement without a name."""

    file: str
    name: str

    @property
    def dotted(self) -> str:
        module = self.file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return f"{module}.{self.name}".removesuffix(".<module>")


class ChangedFunction(FunctionRef):
    diff: str


class Workaround(BaseModel):
    """A patch in the report's folder, with which the failing build was seen to pass."""

    version: str
    file: str = WORKAROUND_FILE
    command: str  # applies it to the installed build


class Cause(BaseModel):
    kind: CauseKind
    summary: str = ""  # what the experiments showed, in a sentence or two
    files: list[str] = []
    functions: list[FunctionRef] = []  # the fewest definitions known to flip the verdict
    diff: str | None = None
    workaround: Workaround | None = None
    changed_functions: list[ChangedFunction] = []  # where nothing flips: the likeliest of those that ran
    dependency: DependencyChange | None = None
    compare_url: str | None = None
    release_notes_url: str | None = None
    changed_python: int = 0  # how many files differ between the two builds
    changed_native: list[str] = []
    changed_dependencies: list[DependencyChange] = []
    git_bisect: list[str] = []  # shell lines for a search from source


class CommitRef(BaseModel):
    commit: str
    title: str
    pr: int | None = None
    author: str | None = None
    url: str | None = None


class Suspect(CommitRef):
    why: str


class MetricChange(BaseModel):
    name: str
    worse: Literal["higher", "lower"]
    before: float
    after: float


class MachineInfo(BaseModel):
    runtime: str
    device: str
    variant: str
    python: str
    image: str | None = None
    collect_env: str | None = None


class ReproInfo(BaseModel):
    name: str
    description: str | None = None
    issue: str | None = None
    sources: dict[str, str] = {}  # file name -> text of the scripts
    files: list[str] = []  # the names of those whose text is not shown
    packages: list[str] = []  # what was installed beside the failing build, as pip takes it
    commands: list[str] = []  # plain shell lines that run it without this tool


class NewestCheck(BaseModel):
    """What the newest build does with the repro."""

    version: str
    verdict: Verdict


class Result(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    schema_version: int = Field(default=1, alias="schema")
    id: str
    message: str
    notes: list[str] = []
    status: Status
    reason: Reason | None = None
    package: str = "torch"  # the distribution that `before` and `after` belong to
    direction: Direction = "regression"
    level: Level = "nightly"
    before: BuildRef | None = None
    after: BuildRef | None = None
    untestable: list[str] = []
    unavailable: list[dt.date] = []
    coarser: Boundary | None = None
    confidence: float | None = None
    failure: Failure | None = None
    cause: Cause | None = None
    culprit: CommitRef | None = None
    suspects: list[Suspect] = []
    machine: MachineInfo | None = None
    probes: list[ProbeRow] = []
    experiments: list[ProbeRow] = []  # runs with other files or dependencies laid over a build
    obstacles: list[Obstacle] = []
    timeline: list[str] = []  # the versions that were searched, oldest first
    metric: MetricChange | None = None
    difference: Difference | None = None
    newest: NewestCheck | None = None
    repro: ReproInfo | None = None
    command: str | None = None  # repeats the search
    started: dt.datetime | None = None
    seconds: float = 0.0

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @property
    def is_replay(self) -> bool:
        """Whether the builds are made-up history. Reports must say so."""
        ends = [end.version for end in (self.before, self.after) if end]
        return any(version.endswith(".replay") for version in [*ends, *self.timeline])
