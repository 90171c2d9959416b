"""The words of an issue and of the comment that closes it. Pure."""

from bisector.github import BODY_LIMIT
from bisector.model.observation import Verdict
from bisector.model.result import NewestCheck, Result
from bisector.report.document import Line, Paragraph, Section, Table, line, mono
from bisector.report.markdown import to_markdown
from bisector.report.outline import REPLAY, cause_section, outline
from bisector.report.text import clip, one_line
from bisector.service.state import Change, Incident
from bisector.service.threads import Entry, Thread

_REPORT_BEGINS = "\n<!-- report -->\n"
_STATUS_LIMIT = 12_000


def issue_title(thread: Thread) -> str:
    lead = thread.lead
    others = len({entry.key for entry in thread.entries}) - 1
    who = clip(lead.name, 80) + (f" and {others} more" if others else "")
    replay = "[replay] " if _is_replay(lead.incident.broke) else ""
    return clip(one_line(f"{replay}{who}: regression {where(lead.incident.broke, 'torch ')}"), 200)


def issue_body(thread: Thread, memo: str, result: Result | None, old_body: str = "") -> str:
    """Where the report is lost with the database, the issue keeps the one that it has."""
    head = f"{memo}\n\n{to_markdown([_status(thread)], _STATUS_LIMIT)}{_REPORT_BEGINS}\n"
    room = BODY_LIMIT - len(head) - 100
    if result:
        return head + to_markdown(outline(result.model_copy(update={"newest": _newest(thread.lead.incident)})), room)
    return head + old_body.partition(_REPORT_BEGINS)[2].strip()[:room]


def fix_comment(fix: Change, result: Result | None) -> str:
    first = "first good nightly" if fix.exact else "first nightly that is known to be good"
    still = ". It passed repeatedly, while ", mono(fix.before.version), " still failed."
    blocks = [Paragraph(line("Fixed: ", mono(fix.after.version), f" of {fix.after.date} is the {first}", *still))]
    blocks += [Paragraph(line(REPLAY))] if _is_replay(fix) else []
    cause = [cause_section(result)] if result and result.culprit else []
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


def _status(thread: Thread) -> Section:
    rows = [_row(entry) for entry in reversed(thread.entries)]
    note = "The nightly check keeps this issue up to date, and closes it when a fix is proven."
    return Section("", [Table(("Repro", "Last good", "First bad", "Now"), rows), Paragraph(line(note))])


def _row(entry: Entry) -> list[Line]:
    incident = entry.incident
    now = fate(incident) if entry.is_watched or incident.fix else line("no longer checked")
    names = (entry.name, incident.broke.before.version, incident.broke.after.version)
    return [*(line(mono(name)) for name in names), now]


def _newest(incident: Incident) -> NewestCheck | None:
    if not incident.is_open or incident.doubt:
        return None
    verdict: Verdict = "other_failure" if incident.changed_to else "fail"
    return NewestCheck(version=incident.last_bad.version, verdict=verdict)


def _is_replay(change: Change) -> bool:
    return change.after.version.endswith(".replay")
