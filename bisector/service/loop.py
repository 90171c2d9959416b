"""Check on a schedule, for as long as the process lives."""

import datetime as dt
import logging
from collections.abc import Callable
from typing import NoReturn

from bisector.model.errors import BisectError, MachineError
from bisector.repro import NightlyConfig, load_config
from bisector.service.schedule import PATIENCE, Clock, is_unfinished, next_time
from bisector.service.tally import Tally

log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        config: NightlyConfig,
        check: Callable[[NightlyConfig], Tally],
        say: Callable[[str], None],
        clock: Clock,
        retry: float,
    ) -> None:
        """`retry` is the pause, in seconds, before it looks again for a nightly that is late."""
        self._config = config
        self._check = check
        self._say = say
        self._clock = clock
        self._retry = dt.timedelta(seconds=retry)
        self._last: dict[str, object] | None = None
        self._next: dt.datetime | None = None

    def health(self) -> dict[str, object]:
        upcoming = self._next and self._next.isoformat(timespec="seconds")
        return {"status": "ok", "checking": upcoming is None, "last_check": self._last, "next_check": upcoming}

    def run(self) -> NoReturn:
        """It begins with a check, which makes up for any downtime and costs little when there was none."""
        due = self._clock.now()
        while True:
            began = self._clock.now()
            tally = self._check_once()
            # A scheduled time that passed during a long check is made up for at once.
            scheduled, again = next_time(self._config.schedule, began), self._clock.now() + self._retry
            if is_unfinished(tally, due.date()) and again < min(scheduled, due + PATIENCE):
                self._wait_until(again)
            else:
                self._wait_until(scheduled)
                due = self._clock.now()

    def _wait_until(self, moment: dt.datetime) -> None:
        self._next = moment
        self._say(f"The next check is at {moment:%Y-%m-%d %H:%M} UTC.")
        self._clock.wait_until(moment)
        self._next = None

    def _check_once(self) -> Tally | None:
        """No error ends the service. The config is read again, so new repros need no restart."""
        try:
            self._config = load_config(self._config.path)
            tally = self._check(self._config)
        except Exception as error:
            if not isinstance(error, BisectError | OSError):
                log.exception("This is a bug in torch-bisector. Please report it.")
            self._say(f"Error: {error}")
            code = MachineError.exit_code if isinstance(error, OSError) else BisectError.exit_code
            self._remember(getattr(error, "exit_code", code))
            return None
        self._remember(tally.exit_code)
        return tally

    def _remember(self, exit_code: int) -> None:
        self._last = {"ended": self._clock.now().isoformat(timespec="seconds"), "exit_code": exit_code}
