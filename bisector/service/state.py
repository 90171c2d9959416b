"""What the service remembers about each repro that it watches."""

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

_NIGHTS_REMEMBERED = 120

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
NO_VERDICT = ("unusable", "machine", "unclear", "invalid")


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

    @property
    def file(self) -> str:
        """From the config's folder, or a shipped repro's name."""
        return self.key.partition(" [")[0].removeprefix("shipped:")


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
    pr: int | None = None
    pr_url: str | None = None
    changed_to: Failure | None = None  # how `last_bad` fails, if in another way
    doubt: str | None = None  # why newer builds that pass do not count as a fix
    lapsed: bool = False  # it ended, but no fix was shown
    fix: Change | None = None
    marker: str | None = None  # of the issue that it belongs to
    repo: str | None = None  # where the config said to post when it was found
    announced: bool = False  # an exit code has told of it
    muted: bool = False  # it has lain under a mute ever since it was found, so nobody is told

    @property
    def is_open(self) -> bool:
        return self.fix is None and not self.lapsed

    @property
    def is_broken(self) -> bool:
        """An open one may have stopped showing, with no fix to prove."""
        return self.is_open and not self.doubt

    def covers(self, day: dt.date) -> bool:
        """Whether that nightly may have the bug."""
        last = self.fix.after.date - dt.timedelta(days=1) if self.fix else self.last_bad.date
        return self.broke.before.date < day <= last and not self.doubt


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
    package: str = "torch"
    pip_options: list[str] = []  # that make pip find this package's nightlies
    earlier_pip_options: dict[str, list[str]] = {}  # for each variant that it was checked on before
    tested: dict[dt.date, str | None] = {}  # the latest nightlies that were run: the version, or None if not a pass
    tested_digest: str = ""
    walked_digest: str = ""  # of the repro for which older nightlies were searched in vain
    not_current: str | None = None  # why the latest check did not speak for a current build
    untested_since: dt.date | None = None

    @property
    def has_no_verdict(self) -> bool:
        return self.outcome in NO_VERDICT

    @property
    def passes(self) -> dict[dt.date, str]:
        """The versions that the repro with this `digest` is known to pass on."""
        # The first release stored only `passed`, and an issue holds no more.
        known: dict[dt.date, str | None] = {}
        if self.passed_digest == self.digest:
            known |= {each.date: each.version for each in self.passed[-1:]}
        if self.tested_digest == self.digest:
            known |= self.tested
        return {day: version for day, version in known.items() if version and not self.was_broken_on(day)}

    def was_broken_on(self, day: dt.date) -> bool:
        return any(incident.covers(day) for incident in self.incidents)

    def rules_out(self, day: dt.date) -> bool:
        return self.tested.get(day, "") is None or self.was_broken_on(day)

    def begin_night(self, nightly: Nightly, pip_options: list[str]) -> None:
        """Each variant has an index of its own, and an older pass may still be the pin."""
        if self.checked and self.pip_options:
            self.earlier_pip_options[self.checked.variant] = self.pip_options
        self.earlier_pip_options.pop(nightly.variant, None)
        self.checked, self.pip_options = nightly, pip_options

    def pip_options_for(self, version: str) -> list[str]:
        return self.earlier_pip_options.get(version.partition("+")[2], self.pip_options)

    def note(self, nightly: Nightly, *, has_passed: bool) -> None:
        self.tested[nightly.date] = nightly.version if has_passed else None
        if len(self.tested) > _NIGHTS_REMEMBERED:  # the last pass stays in `passed`
            del self.tested[min(self.tested.keys() - {nightly.date})]

    @property
    def open_incident(self) -> Incident | None:
        return next((incident for incident in reversed(self.incidents) if incident.is_open), None)

    def is_due(self, newest: Nightly, device: Device, digest: str) -> bool:
        if self.checked is None or not self.settled or digest != self.digest or self.device not in (None, device):
            return True
        return newest.version != self.checked.version and newest.date >= self.checked.date
