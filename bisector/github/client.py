"""The calls for one repository's issues, on GitHub or Gitea, and the ways to name an issue."""

import functools
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bisector.github.transport import (
    Json,
    LockedError,
    MissingError,
    RefusedError,
    Reply,
    Transport,
    configured_api,
    configured_token,
)
from bisector.index.http import Sleep
from bisector.model.errors import MachineError, UsageError

_NAME = r"(?!\.\.?(?:[/#]|$))[\w.-]{1,100}"
_REPO = rf"{_NAME}/{_NAME}"
_NUMBER = r"[1-9]\d{0,11}"
_ACTIONS_ACCOUNT = "github-actions[bot]"
_ADDRESS = re.compile(
    rf"https?://(?P<host>[\w.-]+)(?::\d+)?(?:/[^\s?#]*)?/(?P<repo>{_REPO})"
    rf"/(?:issues|pulls?)/(?P<number>{_NUMBER})(?:[/?#]\S*)?",
    re.ASCII,
)
_PUBLIC_HOSTS = {"github.com", "www.github.com", "api.github.com"}
_PATIENCE = 30  # somebody is waiting at a prompt


@dataclass(frozen=True)
class PostTarget:
    repo: str  # "owner/name"
    number: int | None = None  # an issue to comment on; None opens one

    def __str__(self) -> str:
        return self.repo if self.number is None else f"{self.repo}#{self.number}"


def parse_target(text: str) -> PostTarget:
    match = re.fullmatch(rf"({_REPO})(?:#({_NUMBER}))?", text.strip(), re.ASCII)
    if not match:
        raise UsageError(
            f"{text!r} is not a place to post. Write OWNER/REPO to open an issue, or OWNER/REPO#N to comment on one."
        )
    return PostTarget(match[1], int(match[2]) if match[2] else None)


@dataclass(frozen=True)
class Issue:
    number: int  # in the client's repository, also after a transfer to another
    url: str  # for people
    api_url: str
    author: str
    title: str
    body: str = field(repr=False)
    is_open: bool
    locked: bool
    labels: tuple[str, ...]
    closed_by: str | None  # GitHub gives it only for a single issue, and Gitea never


@dataclass(frozen=True)
class Comment:
    url: str
    api_url: str
    author: str
    body: str


class GitHub:
    def __init__(self, repo: str, transport: Transport) -> None:
        if parse_target(repo) != PostTarget(repo):
            raise UsageError(f"{repo!r} is not a repository. Write it as OWNER/REPO.")
        self.repo = repo
        self.transport = transport
        self._url = f"{transport.base}/repos/{repo}"
        self._is_gitea = transport.base.endswith("/api/v1")
        self._page_size = {"limit": 50} if self._is_gitea else {"per_page": 100}

    @classmethod
    def from_environment(cls, repo: str, sleep: Sleep = time.sleep) -> "GitHub":
        token = configured_token()
        if token is None:
            raise MachineError(
                f"Posting to {repo} needs a token. Put one that may write issues in GITHUB_TOKEN or GH_TOKEN, or see "
                "the text with `bisect post --dry-run`."
            )
        return cls(repo, Transport(configured_api(), token, sleep))

    @functools.cached_property
    def account(self) -> str:
        """The login under which this token's posts appear."""
        try:
            return str(self._fetch(f"{self.transport.base}/user", "name the token's account", "login").data["login"])
        except RefusedError as error:
            if error.status != 403 or self._is_gitea:
                raise
        return self._app_account()

    def is_me(self, login: str | None) -> bool:
        return (login or "").lower() == self.account.lower()

    def check_access(self, number: int | None = None) -> None:
        """Raise now what would stop a new issue, or a comment on issue `number`, as far as reading can tell."""
        is_app = self.account.endswith("[bot]")
        reply = self._fetch(self._url, f"show {self.repo}")
        scopes = reply.response.headers.get("x-oauth-scopes")  # classic tokens only
        if scopes is not None and not {"repo", "public_repo"} & set(scopes.replace(",", " ").split()):
            raise MachineError("The token may not write issues. Give it the public_repo scope, or repo if private.")
        if reply.data.get("archived"):
            raise MachineError(f"{self.repo} is archived and takes no posts. Name another repository.")
        if number is None and reply.data.get("has_issues") is False:
            raise MachineError(f"{self.repo} has issues turned off. Turn them on, or name another repository.")
        may_push = is_app or (reply.data.get("permissions") or {}).get("push", True)
        if number is not None and self.issue(number).locked and not may_push:
            raise LockedError(f"{self.repo}#{number} is locked. Ask a maintainer to unlock it, or post elsewhere.", 403)

    def issue(self, number: int) -> Issue:
        """The issue, wherever it has been transferred to."""
        reply = self._fetch(f"{self._url}/issues/{number}", f"show {self.repo}#{number}", "title")
        return _issue(reply.data, number, reply.url)

    def own_issues(self) -> Iterator[Issue]:
        """This account's issues, open and closed. The search API is not used: it lags behind new issues."""
        mine = {"created_by": self.account, "type": "issues"} if self._is_gitea else {"creator": self.account}
        action = f"list the issues of {self.repo}"
        for data in self.transport.pages(f"{self._url}/issues", action, state="all", **mine, **self._page_size):
            if not data.get("pull_request") and self.is_me(_login(data, "user")):
                yield self._local_issue(data)

    def create_issue(self, title: str, body: str, labels: Sequence[str]) -> Issue:
        """Sent once: after a NoReplyError, the issue may exist."""
        wanted = self._label_ids(labels) if labels and self._is_gitea else list(labels)
        fields: Json = {"title": title, "body": body, **({"labels": wanted} if wanted else {})}
        try:
            reply = self.transport.call("POST", f"{self._url}/issues", f"open an issue in {self.repo}", fields)
        except RefusedError as error:
            if wanted and "label" in str(error).lower():
                return self.create_issue(title, body, ())
            raise
        return self._local_issue(reply.data)

    def change_issue(self, issue: Issue, **fields: str) -> Issue:
        reply = self.transport.call("PATCH", issue.api_url, f"change {self.repo}#{issue.number}", fields)
        return _issue(reply.data, issue.number, reply.url)

    def closer(self, issue: Issue) -> str | None:
        """Who closed it last, if that is known."""
        if not self._is_gitea:
            return issue.closed_by or self.issue(issue.number).closed_by
        events = self.transport.pages(f"{issue.api_url}/timeline", f"show the history of {self.repo}#{issue.number}")
        return next(reversed([_login(event, "user") for event in events if event.get("type") == "close"]), None)

    def comments(self, issue: Issue) -> Iterator[Comment]:
        action = f"list the comments of {self.repo}#{issue.number}"
        for data in self.transport.pages(f"{issue.api_url}/comments", action, **self._page_size):
            yield _comment(data, issue)

    def create_comment(self, issue: Issue, body: str) -> Comment:
        """Sent once: after a NoReplyError, the comment may exist."""
        action = f"comment on {self.repo}#{issue.number}"
        return _comment(self.transport.call("POST", f"{issue.api_url}/comments", action, {"body": body}).data, issue)

    def change_comment(self, comment: Comment, body: str) -> None:
        self.transport.call("PATCH", comment.api_url, f"edit a comment in {self.repo}", {"body": body})

    def _fetch(self, url: str, action: str, *keys: str) -> Reply:
        reply = self.transport.call("GET", url, action)
        if not isinstance(reply.data, dict) or not all(key in reply.data for key in keys):
            raise self.transport.not_an_api(action)
        return reply

    def _app_account(self) -> str:
        """REST will not name an app's token, such as a workflow's. GraphQL does."""
        url = self.transport.graphql
        try:
            reply = self.transport.call("POST", url, "name the token's account", {"query": "{ viewer { login } }"})
            return str(reply.data["data"]["viewer"]["login"]).removesuffix("[bot]") + "[bot]"
        except (RefusedError, LookupError, TypeError):
            return _ACTIONS_ACCOUNT

    def _label_ids(self, names: Sequence[str]) -> list[int]:
        wanted = {name.lower() for name in names}
        labels = self.transport.pages(f"{self._url}/labels", f"list the labels of {self.repo}", **self._page_size)
        return [label["id"] for label in labels if label["name"].lower() in wanted]

    def _local_issue(self, data: Json) -> Issue:
        return _issue(data, data["number"], f"{self._url}/issues/{data['number']}")


def _login(data: Json, key: str) -> str | None:
    return (data.get(key) or {}).get("login")


def _issue(data: Json, number: int, api_url: str) -> Issue:
    return Issue(
        number=number,
        url=data.get("html_url") or api_url,
        api_url=api_url,
        author=_login(data, "user") or "",
        title=data.get("title") or "",
        body=_body(data),
        is_open=data.get("state") != "closed",
        locked=bool(data.get("locked") or data.get("is_locked")),
        labels=tuple(label if isinstance(label, str) else label.get("name", "") for label in data.get("labels") or ()),
        closed_by=_login(data, "closed_by"),
    )


def _comment(data: Json, issue: Issue) -> Comment:
    api_url = f"{issue.api_url.rpartition('/')[0]}/comments/{data['id']}"
    return Comment(data.get("html_url") or issue.url, api_url, _login(data, "user") or "", _body(data))


def _body(data: Json) -> str:
    return str(data.get("body") or "").replace("\r\n", "\n").strip()


def read_issue(url: str) -> str:
    """The title, a blank line and the body. Only the API in GITHUB_API_URL is ever asked."""
    match = _ADDRESS.fullmatch(url.strip())
    if not match:
        raise UsageError(f"{url!r} is not an issue's address. Write it like https://github.com/OWNER/REPO/issues/123.")
    transport = Transport(configured_api(), configured_token(), patience=_PATIENCE)
    host, api_host = match["host"].lower(), urlsplit(transport.base).hostname
    if host not in _PUBLIC_HOSTS and api_host not in (host, f"api.{host}"):
        raise UsageError(
            f"That issue is on {host}, but the API in use is {transport.base}. Set GITHUB_API_URL to that host's API, "
            "or save the issue's text in a file and name the file."
        )
    try:
        issue = _fetch(match["repo"], int(match["number"]), transport)
    except MissingError as error:
        raise UsageError(str(error)) from None
    return f"{issue.title}\n\n{issue.body}\n"


def _fetch(repo: str, number: int, transport: Transport) -> Issue:
    try:
        return GitHub(repo, transport).issue(number)
    except RefusedError as error:
        if error.status != 401:
            raise
    # An expired token is refused even where none is needed.
    return GitHub(repo, Transport(transport.base, None, patience=_PATIENCE)).issue(number)
