"""What the service remembers about each repro that it repros."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from bisector.model.build import Build
from bisector.model.errors import UsageError
from bisector.model.failure import Failure
from bisector.model.observation import Verdict
from bisector.report.junit import Outcome as JunitOutcome
from bisector.repro import Repro
from bisector.runner.request import Device

Outcome = Literal[
    "passing",
    "fixed",
    "unconfirmed",
    "broken",
    "changed",
    "never_passed",
    "flaky",
    "unusable",
    "unclear",
    "machine",
    "invalid",
]


@dataclass(frozen=True)
class OutcomeStyle:
    """How an outcome is shown."""

    words: str
    symbol: str
    verdict: Verdict  # gives the colour
    junit: JunitOutcome


STYLES: dict[str, OutcomeStyle] = {
    "broken": OutcomeStyle("broken", "✗", "fail", "failure"),
    "changed": OutcomeStyle("broken in another way", "≠", "fail", "failure"),
    "machine": OutcomeStyle("machine trouble", "!", "other_failure", "error"),
    "unclear": OutcomeStyle("cause unclear", "≈", "other_failure", "error"),
    "invalid": OutcomeStyle("wrong file", "#", "other_failure", "error"),
    "never_passed": OutcomeStyle("never passed", "∅", "unusable", "skipped"),
    "flaky": OutcomeStyle("flaky", "~", "unusable", "skipped"),
    "unusable": OutcomeStyle("not testable", "?", "unusable", "skipped"),
    "unconfirmed": OutcomeStyle("passing, fix unconfirmed", "○", "pass", "passed"),
    "fixed": OutcomeStyle("fixed", "✓", "pass", "passed"),
    "passing": OutcomeStyle("passing", "✓", "pass", "passed"),
}


@dataclass(frozen=True)
class WatchedRepro:
    """One repro of a config, on one cell of its matrix."""

    key: str  # the same wherever the checkout lies
    name: str  # for people; unique within the config
    repro: Repro | UsageError
    digest: str = ""  # changes with any edit that can change a verdict
    good: dt.date | None = None  # with `compare`, the nightly whose output is right


class Nightly(BaseModel):
    version: str
    date: dt.date
    python: str
    variant: str

    @classmethod
    def of(cls, build: Build) -> Self:
        assert build.date
        return cls(version=build.version, date=build.date, python=build.python, variant=build.variant)

    @property
    def is_replay(self) -> bool:
        return self.version.endswith(".replay")


class Change(BaseModel):
    """A break or a fix, as a bisection placed it."""

    before: Nightly
    after: Nightly
    exact: bool  # False: builds without a verdict lie between
    run: str | None = None  # the id of its report; None once that is lost


class Incident(BaseModel):
    """One regression of one repro, from its break to its fix."""

    failure: Failure
    broke: Change
    last_bad: Nightly
    digest: str  # of the repro when it broke
    package: str = "torch"
    flaky: bool = False
    api_error: bool = False
    culprit: str | None = None  # the commit, if one was proven
    cause_files: list[str] = []
    cause: str = ""  # the function and the pull request, in a few words
    changed_to: Failure | None = None  # how `last_bad` fails, if in another way
    doubt: str | None = None  # why newer builds that pass do not count as a fix
    lapsed: bool = False  # it ended, but no fix was shown
    fix: Change | None = None
    marker: str | None = None  # of the issue that it belongs to
    repo: str | None = None  # where the config said to post when it was found
    announced: bool = False  # an exit code has told of it

    @property
    def is_open(self) -> bool:
        return self.fix is None and not self.lapsed


class ReproState(BaseModel):
    outcome: Outcome | None = None  # of the latest check
    detail: str = ""
    checked: Nightly | None = None
    device: Device | None = None  # on which it was checked
    digest: str = ""  # of the repro that was checked
    settled: bool = False  # False: the same nightly is worth another check
    run: str | None = None  # a report on the latest check that belongs to no incident
    passed: list[Nightly] = []  # the latest that passed since the last break or fix, oldest first
    passed_digest: str = ""
    flaked_on: dt.date | None = None  # the latest nightly on which it failed now and then, with no build to blame
    incidents: list[Incident] = []  # oldest first

    @property
    def open_incident(self) -> Incident | None:
        return next((incident for incident in reversed(self.incidents) if incident.is_open), None)

    def is_due(self, newest: Nightly, device: Device, digest: str) -> bool:
        if self.checked is None or not self.settled or digest != self.digest or self.device not in (None, device):
            return True
        return newest.version != self.checked.version and newest.date >= self.checked.date
