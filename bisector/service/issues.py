"""Which incidents share an issue, what the issue says, and the state that is hidden in it. Pure."""

import base64
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from bisector.failure import fingerprint, place_of, same_failure, same_place, says_little
from bisector.github import BODY_LIMIT, marker_for
from bisector.model.digest import digest
from bisector.model.failure import Failure, Frame
from bisector.model.observation import Verdict
from bisector.model.result import NewestCheck, Result
from bisector.report.document import Line, Paragraph, Section, Span, Table, line, mono
from bisector.report.markdown import to_markdown
from bisector.report.outline import REPLAY, cause_in_brief, cause_section, outline
from bisector.report.text import clip, one_line
from bisector.repro import GitHubTarget
from bisector.service.state import Change, Incident, ReproState, WatchedRepro

_MESSAGE_KEPT = 300
_ENTRIES = TypeAdapter(list[tuple[str, Incident]])
_MOST_ENTRIES = 400
_MOST_FILES = 10
_MOST_BYTES = 2_000_000
# Only the lines above the first visible text count, which no log can reach.
_HIDDEN_STATE = re.compile(r"(?:<!-- torch-bisector:\w+ -->\s+)+<!-- nightly-state:([A-Za-z0-9+/=]+) -->")
_REPORT_BEGINS = "\n<!-- report -->\n"
_STATUS_LIMIT = 12_000


@dataclass(frozen=True)
class ReproIncident:
    key: str
    name: str
    incident: Incident
    is_watched: bool  # its repro is still in the config

    @property
    def is_open(self) -> bool:
        return self.is_watched and self.incident.is_open


@dataclass(frozen=True)
class IncidentGroup:
    marker: str
    entries: Sequence[ReproIncident]  # by the date of the break

    @property
    def is_broken(self) -> bool:
        return any(entry.is_open for entry in self.entries)

    @property
    def lead(self) -> ReproIncident:
        """The one whose report is shown: of the latest break, the first that is placed exactly."""
        latest = self.entries[-1].incident.broke
        sharing = [entry for entry in self.entries if _overlap(entry.incident.broke, latest)]
        return max(sharing, key=lambda entry: (entry.incident.broke.exact, entry.incident.broke.after.date))

    @property
    def fix(self) -> tuple[str, Change] | None:
        """The one that ended the latest break for the last of its repros, with that repro's key."""
        since = self.lead.incident.broke.after.date
        fixes = [(each.key, fix) for each in self.entries if (fix := each.incident.fix) and fix.after.date > since]
        return None if self.is_broken else max(fixes, key=lambda pair: pair[1].after.date, default=None)

    def new_since_a_fix(self, body: str) -> list[ReproIncident]:
        """Those that broke after a proven fix, and that the issue with this text has not told of."""
        fixed = [each.incident.fix.after.date for each in self.entries if each.incident.fix]
        told = [incident.broke for _, incident in read_hidden_state(body)] or [self.entries[0].incident.broke]
        untold = [each for each in self.entries if not any(_overlap(each.incident.broke, one) for one in told)]
        return [each for each in untold if fixed and min(fixed) < each.incident.broke.after.date]

    @property
    def digest(self) -> str:
        """Changes when the issue has to."""
        shown = {"broke", "last_bad", "changed_to", "doubt", "lapsed", "fix"}
        return digest([(each.name, each.is_watched, each.incident.model_dump(include=shown)) for each in self.entries])


def is_failure_of(incident: Incident, failure: Failure, digest: str) -> bool:
    """`digest` is that of the repro which showed `failure`. An edit may have rewritten the failing line."""
    known = incident.failure
    if digest == incident.digest and known.frames and known != _portable(known):
        return same_failure(known, failure)
    return same_failure(_portable(known), _portable(failure))


def continues(earlier: Incident, later: Incident) -> bool:
    """For one repro: the same break, or the same failure back again. A generic message is no evidence of that."""
    if not is_failure_of(earlier, later.failure, later.digest):
        return False
    is_back = not says_little(later.failure) and same_place(earlier.failure, later.failure)
    return is_back or _overlap(earlier.broke, later.broke)


def assign_markers(states: Mapping[str, ReproState], repo: str | None, foreign: Collection[str] = ()) -> set[str]:
    """Give each new incident its issue, which is none of the `foreign` ones. Returns the keys that changed."""
    new = [(key, each) for key, state in sorted(states.items()) for each in state.incidents if each.marker is None]
    for key, incident in new:
        earlier = (each for each in reversed(states[key].incidents) if each.marker and continues(each, incident))
        incident.marker, incident.repo = next((each.marker for each in earlier), None), repo
    share_markers([(key, incident) for key, incident in new if incident.marker is None], states, foreign)
    return {key for key, _ in new}


def share_markers(
    new: Sequence[tuple[str, Incident]], states: Mapping[str, ReproState], foreign: Collection[str]
) -> None:
    """Each of these joins the issue of another repro with the same finding, or else gets one of its own."""
    for _, incident in new:
        incident.marker = None
    for key, incident in sorted(new, key=lambda pair: not pair[1].broke.exact):
        known = [(name, each) for name, state in sorted(states.items()) for each in state.incidents if each.marker]
        taken = {*foreign, *(each.marker for _, each in known)}
        incident.marker = _shared_marker(key, incident, known) or _new_marker(key, incident, taken)


def groups_to_post(
    states: Mapping[str, ReproState], repros: Sequence[WatchedRepro], target: GitHubTarget
) -> list[IncidentGroup]:
    """Those that the config wants posted."""
    names = {watched.key: watched.name for watched in repros}
    entries = [
        ReproIncident(key, names.get(key, key), incident, key in names)
        for key, state in sorted(states.items())
        for incident in state.incidents
        if (target.post_api_errors or not incident.api_error) and not incident.muted
    ]
    grouped: dict[str, list[ReproIncident]] = {}
    for entry in sorted(entries, key=lambda entry: entry.incident.broke.after.date):
        if entry.incident.marker:
            grouped.setdefault(entry.incident.marker, []).append(entry)
    groups = (IncidentGroup(marker, each) for marker, each in grouped.items())
    # What was over before the config named this repository is no news.
    return [each for each in groups if each.is_broken or any(e.incident.repo == target.repo for e in each.entries)]


def _shared_marker(key: str, incident: Incident, known: Sequence[tuple[str, Incident]]) -> str | None:
    for other_key, other in known:
        is_one_repro = key.partition(" [")[0] == other_key.partition(" [")[0]  # on two cells of the matrix
        if _may_be_one_change(incident, other) and _fail_alike(incident, other, is_one_repro=is_one_repro):
            # A range can hold two changes, and must not join their issues.
            peers = (each for _, each in known if each.marker == other.marker and _overlap(each.broke, other.broke))
            if all(_may_be_one_change(incident, peer) for peer in peers):
                return other.marker
    return None


def _may_be_one_change(one: Incident, other: Incident) -> bool:
    culprits = {one.culprit, other.culprit} - {None}
    return one.package == other.package and _overlap(one.broke, other.broke) and len(culprits) < 2


def _fail_alike(one: Incident, other: Incident, *, is_one_repro: bool) -> bool:
    """Rule 8: where the message says little, the cause or the place must show that two repros have one bug."""
    ours, theirs = one.failure, other.failure
    if not same_failure(_portable(ours), _portable(theirs)):
        return False
    if one.culprit and other.culprit:
        return one.culprit == other.culprit
    if not says_little(ours) and ours.kind not in ("metric", "difference"):
        return same_place(ours, theirs)
    is_either_explained = one.culprit or other.culprit or one.cause_files or other.cause_files
    if is_either_explained and one.broke.exact and other.broke.exact:
        return (one.culprit, one.cause_files) == (other.culprit, other.cause_files)
    return is_one_repro or ours.kind == "metric" or place_of(ours) is not None


def _overlap(one: Change, other: Change) -> bool:
    """Whether one night can hold both. A repro that has no verdict on some nights has a wider range."""
    return max(one.before.date, other.before.date) < min(one.after.date, other.after.date)


def _new_marker(key: str, incident: Incident, taken: Collection[str | None]) -> str:
    """From the finding alone, so that any machine comes to the same; with more where another finding has that."""
    broke = incident.broke
    marker = marker_for("nightly", broke.before.date, broke.after.date, fingerprint(_message_only(incident.failure)))
    while marker in taken:
        marker = marker_for(marker, key)
    return marker


def _message_only(failure: Failure) -> Failure:
    return Failure(kind=failure.kind, type=failure.type, message=failure.message[:_MESSAGE_KEPT])


def _portable(failure: Failure) -> Failure:
    """With the place in a package and none of the repro's lines: two scripts reach one bug through different ones."""

    def place_in(*frames: Frame) -> str | None:
        return place_of(Failure(kind=failure.kind, type="", message="", frames=frames))

    place = place_in(*failure.frames)
    frames = [each for each in failure.frames if place and place_in(each) == place][-1:]
    kept = tuple(Frame(file=each.file, function=each.function) for each in frames)
    return _message_only(failure).model_copy(update={"frames": kept})


def write_hidden_state(group: IncidentGroup, mask: Callable[[str], str]) -> str:
    """The incidents, as a comment in the issue's text, so that the issue outlives the database."""
    entries = [(entry.key, _essence(entry.incident)) for entry in group.entries[-_MOST_ENTRIES:]]
    text = mask(_ENTRIES.dump_json(entries, exclude_defaults=True).decode())
    return f"<!-- nightly-state:{base64.b64encode(zlib.compress(text.encode(), 9)).decode()} -->"


def read_hidden_state(body: str) -> list[tuple[str, Incident]]:
    """Each incident with the key of its repro. Empty if the issue has no hidden state, or someone has spoiled it."""
    match = _HIDDEN_STATE.match(body)
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(match[1]), _MOST_BYTES) if match else b"[]"
        return _ENTRIES.validate_json(text)
    except (ValueError, zlib.error):
        return []


def _essence(incident: Incident) -> Incident:
    def without_report(change: Change | None) -> Change | None:
        return change and change.model_copy(update={"run": None})

    return incident.model_copy(
        update={
            "failure": _portable(incident.failure),
            "changed_to": incident.changed_to and _portable(incident.changed_to),
            "broke": without_report(incident.broke),
            "fix": without_report(incident.fix),
            "cause_files": incident.cause_files[:_MOST_FILES],
            "announced": True,
        }
    )


def issue_title(group: IncidentGroup) -> str:
    lead = group.lead
    others = len({entry.key for entry in group.entries}) - 1
    who = clip(lead.name, 80) + (f" and {others} more" if others else "")
    replay = "[replay] " if lead.incident.broke.after.is_replay else ""
    builds = where(lead.incident.broke, f"{lead.incident.package} ")
    cause = f", from {lead.incident.cause}" if lead.incident.cause else ""
    return clip(one_line(f"{replay}{who}: regression {builds}{cause}"), 200)


def issue_body(group: IncidentGroup, hidden_state: str, result: Result | None, old_body: str = "") -> str:
    """Where the report is lost with the database, the issue keeps the one that it has."""
    head = f"{hidden_state}\n\n{to_markdown(_status(group), _STATUS_LIMIT)}{_REPORT_BEGINS}\n"
    room = BODY_LIMIT - len(head) - 100
    if result:
        return head + to_markdown(outline(result.model_copy(update={"newest": _newest(group.lead.incident)})), room)
    return head + old_body.partition(_REPORT_BEGINS)[2].strip()[:room]


def fix_comment(fix: Change, result: Result | None) -> str:
    first = "first good nightly" if fix.exact else "first nightly that is known to be good"
    still = ". It passed repeatedly, while ", mono(fix.before.version), " still failed."
    blocks = [Paragraph(line("Fixed: ", mono(fix.after.version), f" of {fix.after.date} is the {first}", *still))]
    blocks += [Paragraph(line(REPLAY))] if fix.after.is_replay else []
    cause = [cause_section(result)] if result and cause_in_brief(result) else []
    return to_markdown([Section("", blocks, weight=16), *cause], _STATUS_LIMIT)


def where(change: Change, prefix: str = "") -> str:
    before, after = change.before.version, change.after.version
    return f"in {prefix}{after}" if change.exact else f"between {prefix}{before} and {after}"


def fate(incident: Incident) -> Line:
    """What has become of it."""
    if incident.fix:
        return line("fixed in " if incident.fix.exact else "fixed by ", mono(incident.fix.after.version))
    if incident.doubt or incident.lapsed:
        return line(incident.doubt or "no longer seen")
    if incident.changed_to:
        how = mono(incident.changed_to.headline)
        return line("fails in another way on ", mono(incident.last_bad.version), ": ", how)
    return line("still fails on ", mono(incident.last_bad.version))


def _status(group: IncidentGroup) -> list[Section]:
    """One line, so that the report's answer follows at once."""
    entries = list(reversed(group.entries))
    first = next((entry for entry in entries if entry.is_open), entries[0])
    name, *_, now = _row(first)
    note = "The nightly check keeps this issue up to date, and closes it when a fix is proven."
    table = Table(("Repro", "Last good", "First bad", "Now"), list(map(_row, entries)))
    more = [Section(f"All {len(entries)} breaks in this issue", [table], folded=True)] if entries[1:] else []
    stop = "" if now[-1].text.endswith(".") else "."
    return [Section("", [Paragraph((*name, Span(": "), *now, Span(f"{stop} {note}")))]), *more]


def _row(entry: ReproIncident) -> list[Line]:
    incident = entry.incident
    now = fate(incident) if entry.is_watched or incident.fix else line("no longer checked")
    names = (entry.name, incident.broke.before.version, incident.broke.after.version)
    return [*(line(mono(name)) for name in names), now]


def _newest(incident: Incident) -> NewestCheck | None:
    if not incident.is_broken:
        return None
    verdict: Verdict = "other_failure" if incident.changed_to else "fail"
    return NewestCheck(version=incident.last_bad.version, verdict=verdict)
