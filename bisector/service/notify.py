"""Send the news to each `notify` address through Apprise. What an address has not taken is still owed to it."""

import datetime as dt
import logging
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bisector.model.digest import digest
from bisector.model.errors import MachineError, UsageError
from bisector.model.redaction import Redactor
from bisector.report.text import clip, one_line
from bisector.service.news import Message, events_of, messages
from bisector.service.posting import Delivery
from bisector.service.rows import ReproRow
from bisector.service.status import Status
from bisector.service.store import ServiceStore

if TYPE_CHECKING:
    from apprise import Apprise

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TYPES = {"broken": "failure", "fixed": "success", "untested": "warning"}
# Chat services would take these for a call to a person or a whole channel.
_MENTION = re.compile(r"(@|<[!#])(?=\S)")


class Recipient:
    """One entry of `notify`. The URL holds tokens, so it is never shown or stored."""

    def __init__(self, number: int, written: str) -> None:
        self.key = digest(written)
        self.name = f"notify entry {number}"
        self._written = written

    def connect(self) -> "Apprise":
        from apprise import Apprise

        if missing := [name for name in _VARIABLE.findall(self._written) if not os.environ.get(name, "").strip()]:
            raise MachineError(f"{self.name} needs the variable {missing[0]}, which is not set. Set it, or remove it.")
        client = Apprise()
        if not client.add([self._url]):
            raise UsageError(
                f"{self.name} is not a URL that Apprise can use. Write it like slack://TOKEN/CHANNEL or "
                "jsons://HOST/PATH, with ${VARIABLE} in place of each secret."
            )
        return client

    @property
    def secrets(self) -> list[str]:
        """The variables' values, and any part of the URL that is long enough to be a token."""
        values = [os.environ.get(name, "") for name in _VARIABLE.findall(self._written)]
        return [*values, *re.findall(r"[\w%+~-]{16,}", self._url)]

    @property
    def _url(self) -> str:
        return _VARIABLE.sub(lambda match: os.environ.get(match[1], "").strip(), self._written)


class Notifier:
    def __init__(self, urls: Sequence[str], *, dry_run: bool) -> None:
        self._addresses = [Recipient(number, url) for number, url in enumerate(dict.fromkeys(urls), 1)]
        self._dry_run = dry_run
        self._redactor = Redactor(secret for address in self._addresses for secret in address.secrets)

    def check_addresses(self) -> None:
        """A wrong address stops the check before the long work, as a wrong token does."""
        if not self._dry_run:
            for address in self._addresses:
                address.connect()

    def skip_the_past(self, store: ServiceStore, rows: Sequence[ReproRow], today: dt.date) -> None:
        """Before a check: a new address is told what is broken now, and not what is over."""
        for address in self._addresses:
            if store.notified.get(address.key) is None:
                events = (event for row in rows for event in events_of(row, today))
                store.notified.put(
                    address.key, [each.id for each in events if each.incident and not each.incident.is_broken]
                )

    def send(self, store: ServiceStore, status: Status, today: dt.date, delivery: Delivery) -> None:
        for address in self._addresses:
            told = set(store.notified.get(address.key) or ())
            for message in messages(status, today, told, store.issue_url):
                title, body = (self._harmless(text) for text in (message.title, message.body))
                if self._dry_run:
                    delivery.notes.append(f"Would tell {address.name}: {title}")
                elif why := _deliver(address, message, title, body):
                    why = clip(one_line(self._redactor.text(why)), 300)
                    delivery.errors.append(f"{address.name} was not told: {why} The next check tries again.")
                    break  # so that a fix never overtakes its break
                else:
                    told |= message.events
                    store.notified.put(address.key, sorted(told))
                    delivery.notified.append(f"{address.name}: {title}")

    def _harmless(self, text: str) -> str:
        return _MENTION.sub("\\1\u2060", self._redactor.text(text))


def _deliver(address: Recipient, message: Message, title: str, body: str) -> str | None:
    """Why it did not arrive, if it did not."""
    from apprise import LogCapture

    try:
        client = address.connect()
    except (MachineError, UsageError) as error:  # the other addresses hear that this stopped the check
        return str(error)
    with LogCapture(level=logging.WARNING, fmt="%(message)s") as log:  # type: ignore[no-untyped-call]
        if client.notify(body=body, title=title, notify_type=_TYPES[message.kind], body_format="text"):
            return None
        return log.getvalue().strip() or "it was refused."
