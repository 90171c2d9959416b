"""Bring the repository's issues in line with what is known. Whatever is not yet sent is still owed next time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bisector.github import GitHub, Issue, LockedError, Tracker, marker_for
from bisector.model.errors import MachineError, UnreachableError
from bisector.repro import GitHubTarget
from bisector.service.issue_text import fix_comment, issue_body, issue_title
from bisector.service.ledger import Ledger, Sent
from bisector.service.memo import read_memo, write_memo
from bisector.service.sameness import is_failure_of
from bisector.service.state import Change, Incident
from bisector.service.threads import Thread, threads_of
from bisector.service.watches import Watch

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
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Outbox:
    def __init__(self, ledger: Ledger, watches: Sequence[Watch], target: GitHubTarget) -> None:
        self._ledger = ledger
        self._watches = watches
        self._target = target

    def owed(self) -> list[Thread]:
        sent = self._ledger.sent
        return [each for each in self._threads() if each.marker not in sent or sent[each.marker].digest != each.digest]

    def recall(self, client: GitHub) -> None:
        """Once for each database: take back the incidents that an earlier one left in the issues."""
        if self._ledger.has_recalled(self._target.repo):
            return
        keys, recalled = {watch.key for watch in self._watches}, {}
        for issue in sorted(client.own_issues(), key=lambda issue: issue.number):
            for key, incident in read_memo(issue.body):
                if key in keys and self._adopt(key, incident):
                    recalled[incident.marker] = issue
        for thread in self._threads():
            if thread.marker in recalled:
                is_current = all(entry.incident.broke.run is None for entry in thread.entries)
                self._mark(thread, recalled[thread.marker], is_current=is_current)
        self._ledger.mark_recalled(self._target.repo)

    def send(self, client: GitHub, delivery: Delivery) -> None:
        try:
            self.recall(client)
            tracker = Tracker(client)
            for thread in self.owed():
                self._deliver(thread, tracker, write_memo(thread, client.transport.mask), delivery)
        except MachineError as error:
            delivery.errors.append(f"{error} {_STILL_OWED}")

    def preview(self) -> list[Post]:
        """Without a token or the network, so from what this database knows."""
        posts = []
        for thread in self.owed():
            sent, title = self._ledger.sent.get(thread.marker), issue_title(thread)
            url = sent.url if sent else None
            posts.append(Post("edit" if sent else "open", title, url, self._body(thread, "").strip()))
            if thread.fix:
                posts.append(Post("close", title, url, self._comment(thread.fix)))
        return posts

    def _threads(self) -> list[Thread]:
        return threads_of(self._ledger.standings, self._watches, self._target)

    def _adopt(self, key: str, incident: Incident) -> bool:
        standing = self._ledger.standing(key)
        self._rejoin(key, incident)
        if any(known.broke.after.date == incident.broke.after.date for known in standing.incidents):
            return False
        incident.repo = self._target.repo
        standing.incidents = sorted([*standing.incidents, incident], key=lambda each: each.broke.after.date)
        good = incident.fix.after if incident.fix else incident.broke.before
        if not standing.passed or standing.passed[-1].date < good.date:
            standing.passed, standing.passed_digest = [good], incident.digest
        standing.settled = False
        self._ledger.save(key, standing)
        return True

    def _rejoin(self, key: str, recalled: Incident) -> None:
        """What was found before the issues could be read, in a dry run or an outage, may have an issue already."""
        standing = self._ledger.standing(key)
        for found in standing.incidents:
            is_unsent = found.broke.run is not None and found.marker not in self._ledger.sent
            if is_unsent and is_failure_of(recalled, found.failure, found.digest):
                found.marker = recalled.marker
                self._ledger.save(key, standing)

    def _deliver(self, thread: Thread, tracker: Tracker, memo: str, delivery: Delivery) -> None:
        """Trouble with one issue does not hold up the others."""
        try:
            action, issue = self._send(thread, tracker, memo, delivery.notes)
        except UnreachableError:
            raise
        except MachineError as error:
            delivery.errors.append(f"{error} {_STILL_OWED}")
        else:
            self._mark(thread, issue)
            delivery.posts.append(Post(action, issue_title(thread), issue.url))

    def _send(self, thread: Thread, tracker: Tracker, memo: str, notes: list[str]) -> tuple[str, Issue]:
        sent, title = self._ledger.sent.get(thread.marker), issue_title(thread)
        labels, number = self._target.labels, sent.number if sent else None
        opened = tracker.open_once(thread.marker, title, self._body(thread, memo), labels, number)
        issue, action = opened.issue, "opened" if opened.is_new else "edited"
        self._mark(thread, issue, is_current=False)
        if opened.warning:
            notes.append(opened.warning)
        if tracker.closed_by_person(issue):
            return "left closed", issue
        if thread.is_broken and not issue.is_open:
            issue, action = tracker.reopen(issue), "reopened"
        try:
            if thread.fix and issue.is_open:
                issue, action = self._close(thread, thread.fix, tracker, issue, notes), "closed"
            # The memo goes last: after a crash, it never claims more than was done.
            issue = tracker.edit(issue, self._body(thread, memo, issue.body), title)
        except LockedError as error:
            notes.append(str(error))
        return action, issue

    def _close(self, thread: Thread, fix: Change, tracker: Tracker, issue: Issue, notes: list[str]) -> Issue:
        try:
            tracker.comment_once(issue, marker_for(thread.marker, "fixed", fix.after.date), self._comment(fix))
        except LockedError as error:
            notes.append(f"{issue.url} is closed without a comment. {error}")
        return tracker.close(issue)

    def _body(self, thread: Thread, memo: str, old_body: str = "") -> str:
        return issue_body(thread, memo, self._ledger.result(thread.lead.incident.broke.run), old_body)

    def _comment(self, fix: Change) -> str:
        return fix_comment(fix, self._ledger.result(fix.run))

    def _mark(self, thread: Thread, issue: Issue, *, is_current: bool = True) -> None:
        sent = Sent(number=issue.number, url=issue.url, digest=thread.digest if is_current else "")
        self._ledger.mark_sent(thread.marker, sent)
