"""What happened in one run. Verdicts are derived from it and never stored."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from bisector.model.failure import Failure, MachineFault

Verdict = Literal["pass", "fail", "other_failure", "unusable"]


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


@dataclass(frozen=True)
class Diagnosis:
    """The reading of a `RunOutput` or of a pasted log."""

    failures: tuple[Failure, ...] = ()  # distinct ones, the first cause first; empty when it passed
    untestable: str | None = None  # why, after exit 125 or when every test was skipped
    fault: MachineFault | None = None  # only a suspicion


class Observation(BaseModel):
    version: str
    outcome: Literal["passed", "failed", "unusable"]
    failures: tuple[Failure, ...] = ()
    detail: str | None = None  # why it is unusable
    suspicion: MachineFault | None = None
    seconds: float = 0.0
    metrics: dict[str, float] = {}
    lasting: bool = True  # False for what a later command must try again, such as a failed install
    gone: bool = False  # the index no longer serves the wheel
    crowded: bool = False  # other work of ours ran beside it
    host: str = ""
    logs: dict[str, str] = {}  # "rank0", "launcher", "stage2-rank0", ...
    modules: tuple[str, ...] = ()  # files below site-packages that the repro imported
