"""Bring the repository's issues in line with what is known. Whatever is not yet sent is still owed next time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bisector.github import GitHub, Issue, LockedError, Tracker, marker_for
from bisector.model.errors import MachineError, UnreachableError
from bisector.repro import GitHubTarget
from bisector.service.issues import (
    IncidentGroup,
    continues,
    fix_comment,
    groups_to_post,
    issue_body,
    issue_title,
    read_hidden_state,
    share_markers,
    write_hidden_state,
)
from bisector.service.state import Change, Incident, WatchedRepro
from bisector.service.store import PostedIssue, ServiceStore

_STILL_OWED = "What is not posted yet is sent by the next check."


@dataclass(frozen=True)
class Post:
    action: str  # "opened", "edited", "reopened", "closed", "left closed"; in a dry run "open", "edit", "close"
    title: str
    url: str | None = None
    text: str | None = None  # in a dry run


@dataclass
class Delivery:
    posts: list[Post] = field(default_factory=list)
    notified: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class IssuePoster:
    def __init__(self, store: ServiceStore, repros: Sequence[WatchedRepro], target: GitHubTarget) -> None:
        self._store = store
        self._repros = repros
        self._target = target

    def owed(self) -> list[IncidentGroup]:
        sent = self._store.posted
        return [each for each in self._groups() if each.marker not in sent or sent[each.marker].digest != each.digest]

    def recall(self, client: GitHub) -> None:
        """Once for each database: take back the incidents that an earlier one left in the issues."""
        if self._store.has_recalled(self._target.repo):
            return
        keys, foreign, recalled = {watched.key for watched in self._repros}, self._store.foreign_markers(), {}
        for issue in sorted(client.own_issues(), key=lambda issue: issue.number):
            for key, incident in read_hidden_state(issue.body):
                if key in keys and incident.marker not in foreign and self._adopt(key, incident):
                    recalled[incident.marker] = issue
        for group in self._groups():
            if group.marker in recalled:
                is_current = all(entry.incident.broke.run is None for entry in group.entries)
                self._mark(group, recalled[group.marker], is_current=is_current)
        self._store.mark_recalled(self._target.repo)

    def send(self, client: GitHub, delivery: Delivery) -> None:
        try:
            self.recall(client)
            tracker = Tracker(client)
            for group in self.owed():
                self._deliver(group, tracker, client.transport.mask, delivery)
        except MachineError as error:
            delivery.errors.append(f"{error} {_STILL_OWED}")

    def preview(self) -> list[Post]:
        """Without a token or the network, so from what this database knows."""
        posts = []
        for group in self.owed():
            sent, title = self._store.posted.get(group.marker), issue_title(group)
            url = sent.url if sent else None
            posts.append(Post("edit" if sent else "open", title, url, self._body(group, "").strip()))
            if group.fix:
                posts.append(Post("close", title, url, self._comment(*group.fix)))
        return posts

    def _groups(self) -> list[IncidentGroup]:
        return groups_to_post(self._store.states, self._repros, self._target)

    def _adopt(self, key: str, incident: Incident) -> bool:
        state = self._store.state(key)
        self._rejoin(key, incident)
        if any(known.broke.after.date == incident.broke.after.date for known in state.incidents):
            return False
        incident.repo = self._target.repo
        state.incidents = sorted([*state.incidents, incident], key=lambda each: each.broke.after.date)
        good = incident.fix.after if incident.fix else incident.broke.before
        if not state.passed or state.passed[-1].date < good.date:
            state.passed, state.passed_digest = [good], incident.digest
        state.settled = False
        self._store.save(key, state)
        return True

    def _rejoin(self, key: str, recalled: Incident) -> None:
        """What was found before the issues could be read, in a dry run or an outage, may have an issue already."""
        state = self._store.state(key)
        for found in state.incidents:
            is_unsent = found.broke.run is not None and found.marker not in self._store.posted
            if is_unsent and continues(recalled, found):
                found.marker = recalled.marker
                self._store.save(key, state)

    def _deliver(self, group: IncidentGroup, tracker: Tracker, mask: Callable[[str], str], delivery: Delivery) -> None:
        """Trouble with one issue does not hold up the others."""
        try:
            action, issue = self._send(group, tracker, write_hidden_state(group, mask), delivery.notes)
        except UnreachableError:
            raise
        except MachineError as error:
            delivery.errors.append(f"{error} {_STILL_OWED}")
            return
        # A person's closing answers what was known then. A new boundary after a fix is a new finding.
        if action == "left closed" and (new := group.new_since_a_fix(issue.body)):
            share_markers(
                [(each.key, each.incident) for each in new], self._store.states, self._store.foreign_markers()
            )
            for entry in new:
                self._store.save(entry.key, self._store.state(entry.key))
            moved = {entry.incident.marker for entry in new} - {group.marker}
            for other in [each for each in self.owed() if each.marker in moved]:
                self._deliver(other, tracker, mask, delivery)
            group = next((each for each in self._groups() if each.marker == group.marker), group)
        self._mark(group, issue)
        delivery.posts.append(Post(action, issue_title(group), issue.url))

    def _send(self, group: IncidentGroup, tracker: Tracker, hidden_state: str, notes: list[str]) -> tuple[str, Issue]:
        sent, title = self._store.posted.get(group.marker), issue_title(group)
        labels, number = self._target.labels, sent.number if sent else None
        opened = tracker.open_once(group.marker, title, self._body(group, hidden_state), labels, number)
        issue, action = opened.issue, "opened" if opened.is_new else "edited"
        self._mark(group, issue, is_current=False)
        if opened.warning:
            notes.append(opened.warning)
        if tracker.closed_by_person(issue):
            return "left closed", issue
        if group.is_broken and not issue.is_open:
            issue, action = tracker.reopen(issue), "reopened"
        try:
            if group.fix and issue.is_open:
                issue, action = self._close(group, *group.fix, tracker, issue, notes), "closed"
            # The hidden state goes last: after a crash, it never claims more than was done.
            issue = tracker.edit(issue, self._body(group, hidden_state, issue.body), title)
        except LockedError as error:
            notes.append(str(error))
        return action, issue

    def _close(
        self, group: IncidentGroup, key: str, fix: Change, tracker: Tracker, issue: Issue, notes: list[str]
    ) -> Issue:
        try:
            tracker.comment_once(issue, marker_for(group.marker, "fixed", fix.after.date), self._comment(key, fix))
        except LockedError as error:
            notes.append(f"{issue.url} is closed without a comment. {error}")
        return tracker.close(issue)

    def _body(self, group: IncidentGroup, hidden_state: str, old_body: str = "") -> str:
        lead = group.lead
        return issue_body(group, hidden_state, self._store.result(lead.key, lead.incident.broke.run), old_body)

    def _comment(self, key: str, fix: Change) -> str:
        return fix_comment(fix, self._store.result(key, fix.run))

    def _mark(self, group: IncidentGroup, issue: Issue, *, is_current: bool = True) -> None:
        sent = PostedIssue(number=issue.number, url=issue.url, digest=group.digest if is_current else "")
        self._store.mark_posted(group.marker, sent)
