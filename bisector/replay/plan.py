"""The replay's history as plain data: what lands on which night, and the files that result."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from bisector.model.errors import UsageError
from bisector.replay import changes
from bisector.replay.changes import ReplayChange

FIRST_DAY = date(2023, 1, 11)
DEFAULT_NIGHTS = 19
FEWEST_NIGHTS = 8
MOST_NIGHTS = 1000


@dataclass(frozen=True)
class ReplayPlan:
    days: tuple[date, ...]
    first_bad: date
    missing: date | None = None  # has a commit on the nightly branch, but no wheel
    broken: date | None = None  # has a wheel in which `import torch` fails

    @classmethod
    def of(cls, nights: int = DEFAULT_NIGHTS) -> "ReplayPlan":
        if not FEWEST_NIGHTS <= nights <= MOST_NIGHTS:
            raise UsageError(
                f"A replay cannot have {nights} nights. Give --nights a number from {FEWEST_NIGHTS} to {MOST_NIGHTS}."
            )
        days = tuple(FIRST_DAY + timedelta(number) for number in range(nights))
        first_bad = 3 if nights <= DEFAULT_NIGHTS else nights * 3 // 8
        broken = max((nights - 2) // 2, first_bad + 2)  # the middle wheel, where halving lands first
        missing = max(nights * 3 // 4, broken + 1)
        return cls(days, days[first_bad], days[missing], days[broken])

    @property
    def published(self) -> tuple[date, ...]:
        return tuple(day for day in self.days if day != self.missing)


def version_of(day: date) -> str:
    return f"2.0.0.dev{day:%Y%m%d}+cpu.replay"


FIRST_PR = 9_000_001  # far above any real one
BAD_NIGHT_COMMITS = 44

Files = dict[str, str | None]  # None: deleted


@dataclass(frozen=True)
class ReplayCommit:
    change: ReplayChange
    pr: int
    reverts: bool
    files: Files


@dataclass(frozen=True)
class ReplayNight:
    day: date
    commits: tuple[ReplayCommit, ...]  # since the night before
    files: Files  # all that has been touched since the first commit


def nights_of(plan: ReplayPlan, base: Mapping[str, str]) -> Iterator[ReplayNight]:
    """A change that comes up a second time is reverted, and a third time lands again."""
    numbers: dict[ReplayChange, int] = {}
    in_force: list[ReplayChange] = []
    touched: Files = {}
    for day in plan.days:
        commits = []
        for change in _changes_of(day, plan):
            reverts = change in in_force
            if reverts:
                in_force.remove(change)
            else:
                in_force.append(change)
            files = {path: _edited(path, base.get(path), in_force) for path in change.edits}
            touched.update(files)
            commits.append(ReplayCommit(change, numbers.setdefault(change, FIRST_PR + len(numbers)), reverts, files))
        yield ReplayNight(day, tuple(commits), dict(touched))


def _edited(path: str, text: str | None, in_force: list[ReplayChange]) -> str | None:
    for change in in_force:
        if path in change.edits:
            text = change.edits[path](text)
    return text


def _changes_of(day: date, plan: ReplayPlan) -> list[ReplayChange]:
    dice = random.Random(day.toordinal())
    night = _bad_night(dice) if day == plan.first_bad else _routine(dice, dice.randint(2, 5))
    if day == plan.days[0]:
        night.append(changes.ADDS_MODULE)
    if plan.broken and day in (plan.broken, plan.broken + timedelta(1)):
        night.insert(1, changes.BREAKS_IMPORT)
    return night


def _bad_night(dice: random.Random) -> list[ReplayChange]:
    night = [*changes.DECOYS, *[changes.RELANDED_DECOY] * 3, changes.RENAMES_MODULE]
    night += _routine(dice, BAD_NIGHT_COMMITS - len(night) - 1)
    dice.shuffle(night)
    night.insert(len(night) * 3 // 5, changes.CULPRIT)
    return night


def _routine(dice: random.Random, count: int) -> list[ReplayChange]:
    by_title: dict[str, ReplayChange] = {}
    while len(by_title) < count:
        change = changes.routine_change(dice)
        by_title[change.title] = change
    return list(by_title.values())
