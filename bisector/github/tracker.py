"""One issue or comment per marker, however often it is asked for. All state is in the posts themselves."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bisector.github.client import Comment, GitHub, Issue
from bisector.github.transport import MissingError, NoReplyError

Post = TypeVar("Post")

# A request that seemed to fail may still be at work, so each look for its outcome comes after a pause.
_SETTLING_WAITS = (3, 6, 12, 24)
_TEMPLATE = "<!-- torch-bisector:{} -->"
_MARKER = re.compile(rf"^{_TEMPLATE.format('([0-9a-f]{24})')}\r?$", re.MULTILINE)
# Tells this program's closing from that of the person whose token it uses.
CLOSING_STAMP = _TEMPLATE.format("closed")
_MARKER_ROOM = 100
BODY_LIMIT = 65_536 - _MARKER_ROOM


def marker_for(*parts: object) -> str:
    """A marker that depends on these parts alone."""
    return hashlib.sha256(json.dumps([str(part) for part in parts]).encode()).hexdigest()[:24]


def defuse_markers(text: str) -> str:
    """Spoil anything that could pass for a marker, without changing the length."""
    return re.sub(r"(<!--\s{0,20}torch)-(bisector)", r"\1 \2", text)


def with_marker(body: str, marker: str) -> str:
    """The marker comes first, where nothing in the body can make it visible."""
    return f"{_TEMPLATE.format(marker)}\n\n{defuse_markers(body).strip()}"


def read_marker(body: str | None) -> str | None:
    match = _MARKER.search(body or "")
    return match[1] if match else None


def with_closing_stamp(body: str, stamped: bool) -> str:
    plain = body.replace(CLOSING_STAMP, "").strip()
    return f"{CLOSING_STAMP}\n{plain}" if stamped else plain


@dataclass(frozen=True)
class Opened:
    issue: Issue
    is_new: bool
    dropped_labels: tuple[str, ...] = ()  # asked for on a new issue, but not set

    @property
    def warning(self) -> str | None:
        names = ", ".join(self.dropped_labels)
        advice = "They must exist, and the account needs push access."
        return f"These labels were not set: {names}. {advice}" if names else None


class Tracker:
    """It lists the repository's issues once, so make a new one for each round of posting."""

    def __init__(self, client: GitHub) -> None:
        self._client = client
        self._numbers: dict[str, int] | None = None

    def find(self, marker: str, number: int | None = None) -> Issue | None:
        """This account's issue with the marker. A remembered `number` also finds one that was transferred away."""
        remembered = self._verified(marker, number)
        return remembered or self._verified(marker, self._listed().get(marker))

    def open_once(
        self, marker: str, title: str, body: str, labels: Sequence[str] = (), number: int | None = None
    ) -> Opened:
        """The issue with the marker, left as it is, or else a new one."""
        if issue := self.find(marker, number):
            return Opened(issue, is_new=False)

        def look_again() -> Issue | None:
            self._numbers = None
            return self.find(marker)

        title, body = self._client.transport.mask(title), self._marked(body, marker)
        issue = self._create(lambda: self._client.create_issue(title, body, labels), look_again)
        self._listed()[marker] = issue.number
        given = {label.lower() for label in issue.labels}
        return Opened(issue, True, tuple(label for label in labels if label.lower() not in given))

    def edit(self, issue: Issue, body: str, title: str | None = None) -> Issue:
        """Bring one of this tracker's issues up to date, sending nothing if it already is."""
        marker = read_marker(issue.body)
        if marker is None:
            raise ValueError(f"{issue.url} carries no marker")
        stamped = not issue.is_open and CLOSING_STAMP in issue.body
        body = with_closing_stamp(self._marked(body, marker), stamped)
        changes = {"body": body} if body != issue.body else {}
        if title is not None and (title := self._client.transport.mask(title).strip()) != issue.title:
            changes["title"] = title
        return self._client.change_issue(issue, **changes) if changes else issue

    def comment_once(self, issue: Issue, marker: str, body: str) -> str:
        """The URL of this account's comment with the marker, which is added or brought up to date."""
        body = self._marked(body, marker)

        def look() -> Comment | None:
            marked = (comment for comment in self._client.comments(issue) if read_marker(comment.body) == marker)
            return next((comment for comment in marked if self._client.is_me(comment.author)), None)

        comment = look()
        if comment is None:
            return self._create(lambda: self._client.create_comment(issue, body), look).url
        if comment.body != body:
            self._client.change_comment(comment, body)
        return comment.url

    def close(self, issue: Issue) -> Issue:
        if not issue.is_open:
            return issue
        return self._client.change_issue(issue, state="closed", body=with_closing_stamp(issue.body, True))

    def reopen(self, issue: Issue) -> Issue:
        if issue.is_open:
            return issue
        return self._client.change_issue(issue, state="open", body=with_closing_stamp(issue.body, False))

    def closed_by_person(self, issue: Issue) -> bool:
        """Whether it is closed, and not by `close`. The token's owner counts as a person."""
        if issue.is_open:
            return False
        if CLOSING_STAMP not in issue.body:
            return True
        closer = self._client.closer(issue)
        return closer is not None and not self._client.is_me(closer)

    def _marked(self, body: str, marker: str) -> str:
        return with_marker(self._client.transport.mask(body).replace("\r\n", "\n"), marker)

    def _listed(self) -> dict[str, int]:
        if self._numbers is None:
            # Should there be twins, the last one here wins: an open one, then the oldest.
            issues = sorted(self._client.own_issues(), key=lambda issue: (issue.is_open, -issue.number))
            self._numbers = {marker: issue.number for issue in issues if (marker := read_marker(issue.body))}
        return self._numbers

    def _verified(self, marker: str, number: int | None) -> Issue | None:
        if number is None:
            return None
        try:
            issue = self._client.issue(number)
        except MissingError:
            return None
        return issue if read_marker(issue.body) == marker and self._client.is_me(issue.author) else None

    def _create(self, send: Callable[[], Post], look: Callable[[], Post | None]) -> Post:
        """Never send again before looking whether the last try arrived."""
        for wait in _SETTLING_WAITS:
            try:
                return send()
            except NoReplyError as error:
                last_error = error
            self._client.transport.sleep(wait)
            if arrived := look():
                return arrived
        raise last_error
