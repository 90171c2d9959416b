"""Incidents, grouped into the issues that tell of them. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bisector.failure import fingerprint
from bisector.github import marker_for
from bisector.model.digest import digest
from bisector.repro import GitHubTarget
from bisector.service.sameness import bare, is_failure_of, is_same_finding
from bisector.service.state import Change, Incident, Standing
from bisector.service.watches import Watch


@dataclass(frozen=True)
class Entry:
    key: str
    name: str
    incident: Incident
    is_watched: bool  # its repro is still in the config

    @property
    def is_open(self) -> bool:
        return self.is_watched and self.incident.is_open


@dataclass(frozen=True)
class Thread:
    marker: str
    entries: Sequence[Entry]  # by the date of the break

    @property
    def is_broken(self) -> bool:
        return any(entry.is_open for entry in self.entries)

    @property
    def lead(self) -> Entry:
        """The one whose report is shown: the first of the latest break."""
        return max(self.entries, key=lambda entry: entry.incident.broke.after.date)

    @property
    def fix(self) -> Change | None:
        """The one that ended the latest break for the last of its repros."""
        since = self.lead.incident.broke.after.date
        fixes = [fix for entry in self.entries if (fix := entry.incident.fix) and fix.after.date > since]
        return None if self.is_broken else max(fixes, key=lambda fix: fix.after.date, default=None)

    @property
    def digest(self) -> str:
        """Changes when the issue has to."""
        shown = {"broke", "last_bad", "changed_to", "doubt", "lapsed", "fix"}
        return digest([(each.name, each.is_watched, each.incident.model_dump(include=shown)) for each in self.entries])


def assign_markers(standings: Mapping[str, Standing], repo: str | None) -> set[str]:
    """Give each new incident its issue. Returns the keys of the standings that changed."""
    everyone = [(key, incident) for key, standing in sorted(standings.items()) for incident in standing.incidents]
    new = [(key, incident) for key, incident in everyone if incident.marker is None]
    for key, incident in new:  # a failure that returns goes back to its issue
        earlier = (each for each in reversed(standings[key].incidents) if each.marker)
        same = (each.marker for each in earlier if is_failure_of(each, incident.failure, incident.digest))
        incident.marker, incident.repo = next(same, None), repo
    for _, incident in new:
        shared = (other.marker for _, other in everyone if other.marker and is_same_finding(incident, other))
        incident.marker = incident.marker or next(shared, None) or _new_marker(incident)
    return {key for key, _ in new}


def threads_of(standings: Mapping[str, Standing], watches: Sequence[Watch], target: GitHubTarget) -> list[Thread]:
    """Those that the config wants posted."""
    names = {watch.key: watch.name for watch in watches}
    entries = [
        Entry(key, names.get(key, key), incident, key in names)
        for key, standing in sorted(standings.items())
        for incident in standing.incidents
        if target.post_api_errors or not incident.api_error
    ]
    grouped: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.incident.broke.after.date):
        if entry.incident.marker:
            grouped.setdefault(entry.incident.marker, []).append(entry)
    threads = (Thread(marker, each) for marker, each in grouped.items())
    # What was over before the config named this repository is no news.
    return [each for each in threads if each.is_broken or any(e.incident.repo == target.repo for e in each.entries)]


def _new_marker(incident: Incident) -> str:
    broke = incident.broke
    return marker_for("nightly", broke.before.date, broke.after.date, fingerprint(bare(incident.failure)))
