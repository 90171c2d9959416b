"""What the service remembers about each repro that it watches."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from bisector.model.build import Build
from bisector.model.failure import Failure
from bisector.model.observation import Verdict
from bisector.report.junit import Outcome as JunitOutcome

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
class Look:
    """How an outcome is shown."""

    words: str
    symbol: str
    verdict: Verdict  # gives the colour
    junit: JunitOutcome


LOOKS: dict[str, Look] = {
    "broken": Look("broken", "✗", "fail", "failure"),
    "changed": Look("broken in another way", "≠", "fail", "failure"),
    "machine": Look("machine trouble", "!", "other_failure", "error"),
    "unclear": Look("cause unclear", "≈", "other_failure", "error"),
    "invalid": Look("wrong file", "#", "other_failure", "error"),
    "never_passed": Look("never passed", "∅", "unusable", "skipped"),
    "flaky": Look("flaky", "~", "unusable", "skipped"),
    "unusable": Look("not testable", "?", "unusable", "skipped"),
    "unconfirmed": Look("passing, fix unconfirmed", "○", "pass", "passed"),
    "fixed": Look("fixed", "✓", "pass", "passed"),
    "passing": Look("passing", "✓", "pass", "passed"),
}


class Nightly(BaseModel):
    version: str
    date: dt.date
    python: str
    variant: str

    @classmethod
    def of(cls, build: Build) -> Self:
        assert build.date
        return cls(version=build.version, date=build.date, python=build.python, variant=build.variant)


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
    flaky: bool = False
    api_error: bool = False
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


class Standing(BaseModel):
    outcome: Outcome | None = None  # of the latest check
    detail: str = ""
    checked: Nightly | None = None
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

    def is_due(self, newest: Build, digest: str) -> bool:
        if self.checked is None or not self.settled or digest != self.digest:
            return True
        return newest.version != self.checked.version and Nightly.of(newest).date >= self.checked.date
