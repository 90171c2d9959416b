"""The replay's history as plain data: what lands on which night, and the files that result."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from bisector.replay import changes
from bisector.replay.changes import Change
from bisector.replay.plan import Plan

FIRST_PR = 9_000_001  # far above any real one
BAD_NIGHT_COMMITS = 44

Files = dict[str, str | None]  # None: deleted


@dataclass(frozen=True)
class Commit:
    change: Change
    pr: int
    reverts: bool
    files: Files


@dataclass(frozen=True)
class Night:
    day: date
    commits: tuple[Commit, ...]  # since the night before
    files: Files  # all that has been touched since the first commit


def tell(plan: Plan, base: Mapping[str, str]) -> Iterator[Night]:
    """A change that comes up a second time is reverted, and a third time lands again."""
    numbers: dict[Change, int] = {}
    in_force: list[Change] = []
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
            commits.append(Commit(change, numbers.setdefault(change, FIRST_PR + len(numbers)), reverts, files))
        yield Night(day, tuple(commits), dict(touched))


def _edited(path: str, text: str | None, in_force: list[Change]) -> str | None:
    for change in in_force:
        if path in change.edits:
            text = change.edits[path](text)
    return text


def _changes_of(day: date, plan: Plan) -> list[Change]:
    dice = random.Random(day.toordinal())
    night = _bad_night(dice) if day == plan.first_bad else _routine(dice, dice.randint(2, 5))
    if day == plan.days[0]:
        night.append(changes.ADDS_MODULE)
    if plan.broken and day in (plan.broken, plan.broken + timedelta(1)):
        night.insert(1, changes.BREAKS_IMPORT)
    return night


def _bad_night(dice: random.Random) -> list[Change]:
    night = [*changes.DECOYS, *[changes.RELANDED_DECOY] * 3, changes.RENAMES_MODULE]
    night += _routine(dice, BAD_NIGHT_COMMITS - len(night) - 1)
    dice.shuffle(night)
    night.insert(len(night) * 3 // 5, changes.CULPRIT)
    return night


def _routine(dice: random.Random, count: int) -> list[Change]:
    by_title: dict[str, Change] = {}
    while len(by_title) < count:
        change = changes.routine_change(dice)
        by_title[change.title] = change
    return list(by_title.values())
