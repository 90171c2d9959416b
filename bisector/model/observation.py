"""What happened in one run. Verdicts are derived from it and never stored."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from bisector.model.build import Candidate
from bisector.model.failure import Failure, MachineFault
from bisector.model.output import Output

Verdict = Literal["pass", "fail", "other_failure", "unusable"]
IN_WORDS: dict[Verdict, str] = {
    "pass": "passes",
    "fail": "fails",
    "other_failure": "fails in another way",
    "unusable": "cannot be tested",
}


@dataclass(frozen=True)
class NodeOutput:
    host: str
    ranks: range  # the global numbers of its ranks
    main_log: str


@dataclass(frozen=True)
class RunOutput:
    """What one launch left behind. Long logs are already cut to their head and tail."""

    exit_code: int  # of the launcher or command; negative for a signal
    main_log: str  # the launcher's output, or all of it where there are no ranks
    rank_logs: dict[int, str] = field(default_factory=dict)
    # Seconds from the start until a rank first printed a traceback or a fatal error.
    first_error_at: dict[int, float] = field(default_factory=dict)
    timed_out_after: float | None = None  # set when the time limit ended the run
    # faulthandler dumps taken at the time limit, by process: "rank 0", "rank 1", "main", "pid 123".
    stacks: dict[str, str] = field(default_factory=dict)
    nodes: tuple[NodeOutput, ...] = ()  # where there are several; the exit code and the main log are the first one's

    def host_of(self, rank: int) -> str | None:
        return next((node.host for node in self.nodes if rank in node.ranks), None)


@dataclass(frozen=True)
class Diagnosis:
    """The reading of a `RunOutput` or of a pasted log."""

    failures: tuple[Failure, ...] = ()  # distinct ones, the first cause first; empty when it passed
    untestable: str | None = None  # why, after exit 125 or when every test was skipped
    fault: MachineFault | None = None  # only a suspicion


class SetupResult(BaseModel):
    """What a repro's `setup` left in an environment."""

    round: str = ""
    contents: dict[str, str] = {}  # a hash for each file or folder that it wrote and each package that it installed


class Trace(BaseModel):
    """The Python code that one run entered, in any process. A place is a file below site-packages and a line."""

    called: tuple[tuple[str, int], ...] = ()  # in the order of their first calls
    called_on_import: tuple[tuple[str, int], ...] = ()  # or by the launcher
    imported: frozenset[str] = frozenset()
    native_names: frozenset[str] = frozenset()  # all that the extension modules offer
    used_packages: frozenset[str] = frozenset()


class Observation(BaseModel):
    version: str
    outcome: Literal["passed", "failed", "unusable"]
    failures: tuple[Failure, ...] = ()
    detail: str | None = None  # why it is unusable
    suspicion: MachineFault | None = None
    seconds: float = 0.0
    metrics: dict[str, float] = {}
    outputs: tuple[Output, ...] = ()  # what the repro compares, if it passed
    lasting: bool = True  # False for what a later command must try again, such as a failed install
    gone: bool = False  # the index no longer serves the wheel
    crowded: bool = False  # other work of ours ran beside it
    side_by_side: bool = False  # it was made on spare cores, which nobody asked for
    host: str = ""  # several are joined by commas
    time: dt.datetime | None = None
    overran: bool = False  # it outlasted the repro's timeout, under a longer limit
    setup: SetupResult | None = None
    logs: dict[str, str] = {}  # "rank0", "launcher", "stage2-rank0", ...
    modules: tuple[str, ...] = ()  # files below site-packages that the repro imported
    other_modules: tuple[str, ...] = ()  # files that it imported from elsewhere on the machine
    trace: Trace | None = None

    @property
    def timed_out(self) -> bool:
        return any(failure.kind == "hang" for failure in self.failures)

    @property
    def needs_solitude(self) -> bool:
        """Rule 5: a timeout or a lack of memory may be the doing of our other work."""
        starved = self.suspicion is not None and self.suspicion.id in ("oom", "gpu_oom")
        return self.crowded and (starved or self.timed_out)

    @property
    def is_in_doubt(self) -> bool:
        """A suspected fault or a failed import: a later command reuses it only if it turned out to be a verdict."""
        return self.suspicion is not None or (self.outcome == "unusable" and bool(self.failures))


@dataclass(frozen=True)
class Run:
    id: int  # grows with time
    candidate: Candidate
    observation: Observation
    stored: bool = False  # made by an earlier command


@dataclass(frozen=True)
class Terms:
    """What the oracle demands of a run, beyond what the repro says."""

    alone: bool = False  # with no other work of ours beside it
    side_by_side: bool = False  # on spare cores, beyond the jobs that were asked for
    time_limit: float | None = None  # in place of the repro's timeout
    host: str | None = None  # there, if that can be
    faulty_hosts: frozenset[str] = frozenset()
    setup_round: str = ""  # if set, what `setup` made in another round is made again
    traced: bool = False


def hosts_of(host: str | None) -> tuple[str, ...]:
    return tuple(host.split(",")) if host else ()
