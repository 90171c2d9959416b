"""When to check. Pure but for the clock that it is given."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

from cronsim import CronSim

from bisector.service.tally import Tally

PATIENCE = dt.timedelta(hours=6)  # after a scheduled time, for a late nightly or an outage
_LONGEST_NAP = 30.0  # seconds; the wall clock may jump, as when the machine was suspended


@dataclass(frozen=True)
class Clock:
    now: Callable[[], dt.datetime]
    sleep: Callable[[float], None]

    def wait_until(self, moment: dt.datetime) -> None:
        while (left := (moment - self.now()).total_seconds()) > 0:
            self.sleep(min(left, _LONGEST_NAP))


def next_time(schedule: str, after: dt.datetime) -> dt.datetime:
    return next(CronSim(schedule, after))


def is_unfinished(tally: Tally | None, day: dt.date) -> bool:
    """Whether a check that was due on `day` is worth repeating soon. None stands for one that was stopped."""
    if tally is None or tally.delivery.errors:
        return True
    standings = [row.standing for row in tally.rows if row.standing.outcome not in ("invalid", "unclear")]
    return any(not each.settled or each.checked is None or each.checked.date < day for each in standings)
