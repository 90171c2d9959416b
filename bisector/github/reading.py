"""Fetch the text of an issue from its address."""

import re
from urllib.parse import urlsplit

from bisector.github.client import GitHub, Issue
from bisector.github.refusal import MissingError, RefusedError
from bisector.github.target import NUMBER_PATTERN, REPO_PATTERN
from bisector.github.transport import Transport, configured_api, configured_token
from bisector.model.errors import UsageError

_ADDRESS = re.compile(
    rf"https?://(?P<host>[\w.-]+)(?::\d+)?(?:/[^\s?#]*)?/(?P<repo>{REPO_PATTERN})"
    rf"/(?:issues|pulls?)/(?P<number>{NUMBER_PATTERN})(?:[/?#]\S*)?",
    re.ASCII,
)
_PUBLIC_HOSTS = {"github.com", "www.github.com", "api.github.com"}
_PATIENCE = 30  # somebody is waiting at a prompt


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
