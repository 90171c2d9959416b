"""What a team is told of: a break, a fix, and a check that has been unable to test for days. Pure."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from bisector.report.text import clip, first_few, one_line
from bisector.service.issues import where
from bisector.service.rows import ReproRow
from bisector.service.state import Incident
from bisector.service.status import Status

Kind = Literal["broken", "fixed", "untested"]

_PATIENCE = dt.timedelta(days=3)  # a night or two without a test is common, and puts itself right


@dataclass(frozen=True)
class Event:
    kind: Kind
    day: dt.date
    row: ReproRow
    incident: Incident | None = None

    @property
    def id(self) -> str:
        return f"{self.kind} {self.day} {self.row.key}"


@dataclass(frozen=True)
class Message:
    kind: Kind
    title: str
    body: str
    events: frozenset[str]  # the ids of those that it tells of


def events_of(row: ReproRow, today: dt.date) -> Iterator[Event]:
    """A change without a report was read back from an issue, and so was told of before the database was lost."""
    for incident in row.state.incidents:
        if incident.broke.run and not incident.muted:
            yield Event("broken", incident.broke.after.date, row, incident)
        if incident.fix and incident.fix.run and not incident.muted:
            yield Event("fixed", incident.fix.after.date, row, incident)
    if (since := row.state.untested_since) and today - since >= _PATIENCE:
        yield Event("untested", since, row)


def messages(
    status: Status, today: dt.date, told: Collection[str], issue_of: Callable[[Incident], str | None]
) -> list[Message]:
    """Oldest first. Repros that share a finding share its message."""
    groups: dict[tuple[Kind, str | None, dt.date | None], list[Event]] = {}
    events = {event.id: event for row in status.rows if not row.mute for event in events_of(row, today)}
    for event in sorted(events.values(), key=lambda event: (event.kind == "untested", event.day, event.id)):
        if event.id not in told:
            marker, day = (event.incident.marker or event.id, event.day) if event.incident else (None, None)
            groups.setdefault((event.kind, marker, day), []).append(event)
    return [_message(group, status, issue_of) for group in groups.values()]


def _message(events: Sequence[Event], status: Status, issue_of: Callable[[Incident], str | None]) -> Message:
    first, names = events[0], [event.row.name for event in events]
    who = first_few([clip(name, 80) for name in names], 1)
    if incident := first.incident:
        change = incident.fix if first.kind == "fixed" and incident.fix else incident.broke
        verb = "is fixed" if first.kind == "fixed" else "broke"
        title = f"{'[replay] ' * change.after.is_replay}{who} {verb} {where(change, f'{incident.package} ')}"
        facts = {
            "Failure": incident.failure.headline,
            "Cause": first.kind == "broken" and " ".join(filter(None, (incident.cause, incident.pr_url))),
            "Last good": first.kind == "broken" and change.before.version,
            "Issue": issue_of(incident),
            "Report": f"bisect report {change.run}",
        }
    else:
        title = f"{who} could not be tested since {first.day}"
        facts = {"Why": " ".join(dict.fromkeys(event.row.trouble for event in events))}
    pin = status.pins.get(first.row.state.package)
    facts |= {"Repros": len(names) > 1 and first_few(names, 20), "Safe to pin": pin.installs[0] if pin else None}
    body = "\n".join(f"{name}: {clip(one_line(text), 600)}" for name, text in facts.items() if text)
    return Message(first.kind, one_line(title), body, frozenset(event.id for event in events))
