"""A failure as read from logs, and the ways to describe the one that is sought."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

FailureKind = Literal["exception", "signal", "hang", "exit", "metric", "difference"]


class Frame(BaseModel):
    model_config = ConfigDict(frozen=True)

    file: str
    line: int | None = None
    function: str = ""
    code: str = ""


class Failure(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: FailureKind
    type: str  # "RuntimeError", "SIGSEGV", "timeout", "exit 3", or a metric's name
    message: str
    rank: int | None = None
    host: str | None = None  # in a run on several nodes
    frames: tuple[Frame, ...] = ()  # outermost first
    traceback: str = ""  # as printed, less rank prefixes and colour codes; for a hang, every rank's stack
    related: tuple[str, ...] = ()  # "Type: message" of exceptions chained to this one or wrapped round it

    @property
    def headline(self) -> str:
        """One line for tables and titles."""
        first, *rest = [line.strip() for line in self.message.splitlines() if line.strip()] or [""]
        # Dynamo's first line names only the kind of trouble.
        if explanation := next((line for line in rest[:3] if line.startswith("Explanation:")), None):
            first = f"{first.removesuffix('.')}. {explanation}"
        text = f"{self.type}: {first}" if first and first != self.type else self.type
        return text if len(text) <= 200 else text[:199] + "…"


class MachineFault(BaseModel):
    """A known way in which a machine, not a build, makes a run fail."""

    model_config = ConfigDict(frozen=True)

    id: str
    advice: str
    transient: bool = False


@dataclass(frozen=True, slots=True)
class Expectation:
    """One entry of a repro's `expect`. Exactly one field is set."""

    text: str | None = None
    regex: str | None = None
    signal: str | None = None  # "SIGSEGV"
    hang: bool = False

    def __str__(self) -> str:
        return "a hang" if self.hang else self.signal or self.text or f"/{self.regex}/"
