"""Requests to one API: authentication, redirects, paging, rate limits, and what a refusal means."""

import email.utils
import functools
import itertools
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from bisector.index.http import SERVER_ERRORS, Sleep, describe, open_session, retrying
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.units import format_duration

Json = dict[str, Any]

DEFAULT_API = "https://api.github.com"
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
}
_TIMEOUTS = (10, 30)
_RETRY_WAITS = (1, 2, 4)
_MOST_LIMIT_WAITS = 6
_SECONDARY_WAIT = 60.0
_MOST_REDIRECTS = 5
_SECONDS_BETWEEN_WRITES = 1.0
_SHORTEST_SECRET = 8  # masking a shorter one would garble ordinary words

log = logging.getLogger(__name__)


class NoReplyError(UnreachableError):
    """No answer, or a server error: the request may have been carried out all the same."""


class RefusedError(MachineError):
    """GitHub understood the request and did not carry it out."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MissingError(RefusedError):
    """Deleted, never there, or hidden from this token."""


class LockedError(RefusedError):
    """The issue takes no comments from this account."""


@dataclass(frozen=True)
class Reply:
    url: str  # after redirects
    data: Any
    response: requests.Response


def configured_api() -> str:
    return os.environ.get("GITHUB_API_URL", "").strip() or DEFAULT_API


def configured_token() -> str | None:
    return os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip() or None


class Transport:
    def __init__(self, base: str, token: str | None, sleep: Sleep = time.sleep, patience: float = 600) -> None:
        """`patience` is how many seconds one request may spend waiting for rate limits."""
        if not re.fullmatch(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:/[^\s?#]*)?", base):
            raise UsageError(
                f"GITHUB_API_URL must be a plain URL: {DEFAULT_API}, https://HOST/api/v3 for GitHub Enterprise Server, "
                "or https://HOST/api/v1 for Gitea."
            )
        if token and not re.fullmatch("[!-~]+", token):
            raise MachineError("The token holds a space or another wrong character. Correct GITHUB_TOKEN.")
        self.base = base.rstrip("/")
        self.sleep = sleep
        self._token = token
        self._patience = patience
        self.graphql = f"{self.base.removesuffix('/v3')}/graphql"
        # A POST that may have arrived is never repeated, unless it is a query. `other` errors can follow the sending.
        adapter = functools.partial(retrying, _RETRY_WAITS, sleep, status_forcelist=SERVER_ERRORS, other=0)
        self._session = open_session(adapter(allowed_methods=("GET", "PATCH")))
        self._session.mount(self.graphql, adapter(allowed_methods=("POST",)))
        self._session.headers.update(_HEADERS)
        self._wrote_at = float("-inf")

    def mask(self, text: str) -> str:
        return text.replace(self._token, "***") if self._token and len(self._token) >= _SHORTEST_SECRET else text

    def call(self, method: str, url: str, action: str, body: Json | None = None) -> Reply:
        """Waits out rate limits, which mean that nothing was done. `action` completes "refused to ..."."""
        waited = 0.0
        for waits in itertools.count():
            response = self._follow(method, url, action, body)
            if response.ok:
                return Reply(response.url, self._parse(response, action), response)
            status, said = response.status_code, self._said(response)
            if status >= 500:
                raise NoReplyError(f"GitHub failed to {action} ({status}: {said}). Try again later.")
            wait = _rate_limit_wait(status, said, response.headers, waits)
            if wait is None:
                raise _refusal(status, said, action, response.headers)
            waited += wait
            if waited > self._patience or waits >= _MOST_LIMIT_WAITS:
                break
            log.warning("GitHub's rate limit is reached; waiting %s.", format_duration(wait))
            self.sleep(wait)
        advice = "" if self._token else ", or set GITHUB_TOKEN for a higher limit"
        later = format_duration(wait or 0)
        raise UnreachableError(f"GitHub's rate limit left no room to {action}. Try again in {later}{advice}.")

    def pages(self, url: str, action: str, **query: str | int) -> Iterator[Json]:
        """Every item of a listing."""
        seen = set()
        following: str | None = f"{url}?{urlencode(query)}"
        while following and following not in seen:
            seen.add(following)
            reply = self.call("GET", following, action)
            if not isinstance(reply.data, list | None):
                raise self.not_an_api(action)
            yield from reply.data or ()
            following = reply.response.links.get("next", {}).get("url")
            if following and not self._is_ours(following):
                # Behind a proxy, a server may name itself otherwise.
                following = f"{url}?{urlsplit(following).query}"

    def not_an_api(self, action: str) -> MachineError:
        return MachineError(
            f"{self.base} did not answer as GitHub's API does when asked to {action}. Check GITHUB_API_URL: it ends "
            "in /api/v3 for GitHub Enterprise Server, and in /api/v1 for Gitea."
        )

    def _follow(self, method: str, url: str, action: str, body: Json | None) -> requests.Response:
        """requests would turn a redirected POST into a GET, which looks like success."""
        for _ in range(_MOST_REDIRECTS):
            response = self._send(method, url, action, body)
            if not response.is_redirect:
                return response
            url = urljoin(url, response.headers["location"])
            if not self._is_ours(url):
                break
        raise self.not_an_api(action)

    def _send(self, method: str, url: str, action: str, body: Json | None) -> requests.Response:
        if method != "GET":
            self._pace_writes()
        try:
            return self._session.request(
                method, url, json=body, auth=self._authorise, timeout=_TIMEOUTS, allow_redirects=False
            )
        except requests.exceptions.SSLError:
            advice = "For a private certificate authority, name its file in REQUESTS_CA_BUNDLE."
            raise NoReplyError(f"No secure connection to {self.base} could be made. {advice}") from None
        except requests.RequestException as error:
            raise NoReplyError(
                f"{self.base} gave no answer when asked to {action} ({describe(error)}). "
                "Check the network and GITHUB_API_URL, then try again."
            ) from None

    def _pace_writes(self) -> None:
        wait = self._wrote_at + _SECONDS_BETWEEN_WRITES - time.monotonic()
        if wait > 0:
            self.sleep(wait)
        self._wrote_at = time.monotonic()

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Given as `auth`, so that an entry in ~/.netrc cannot take the token's place."""
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _is_ours(self, url: str) -> bool:
        return urlsplit(url.lower())[:2] == urlsplit(self.base.lower())[:2]

    def _parse(self, response: requests.Response, action: str) -> Any:
        try:
            return response.json()
        except ValueError:
            raise NoReplyError(str(self.not_an_api(action))) from None

    def _said(self, response: requests.Response) -> str:
        try:
            data = response.json()
            said = f"{data['message']} {data.get('errors') or ''}"
        except (ValueError, LookupError, TypeError):
            said = response.reason or ""
        return re.sub("[^!-~]+", " ", self.mask(said)).strip().rstrip(".")[:300]


def _refusal(status: int, said: str, action: str, headers: Mapping[str, str]) -> RefusedError:
    """The error for a 4xx reply. `action` completes "refused to ..."."""
    start = f"GitHub refused to {action} ({status}: {said})."
    if status == 401:
        return RefusedError(f"{start} The token is wrong or has expired: put a new one in GITHUB_TOKEN.", status)
    if status in (404, 410):
        advice = "Check the name and number, that the token may see the repository, and GITHUB_API_URL."
        return MissingError(
            f"{start} {advice if status == 404 else 'It was deleted, or issues are turned off.'}", status
        )
    if "locked" in said.lower().replace("blocked", ""):
        return LockedError(f"{start} Ask a maintainer to unlock the issue, or post elsewhere.", status)
    if status == 403:
        return RefusedError(f"{start} {_permission_advice(said, headers)}", status)
    return RefusedError(start, status)


def _permission_advice(said: str, headers: Mapping[str, str]) -> str:
    if "scope" in said:
        return "Make a token with that scope. On Gitea it needs read:user, read:repository and write:issue."
    if "by integration" in said:
        return "Give the workflow `permissions: issues: write`. Its GITHUB_TOKEN reaches only its own repository."
    if "x-github-sso" in headers:
        return "Authorise the token for the organisation's single sign-on."
    return (
        "The token needs the permission Issues: write. For a repository of an organisation that you are not in, "
        "use a classic token with the public_repo scope."
    )


def _rate_limit_wait(status: int, said: str, headers: Mapping[str, str], waits_so_far: int) -> float | None:
    """Seconds until it is worth asking again, or None if this reply is no rate limit."""
    if status not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(float(headers["x-ratelimit-reset"]) - _server_time(headers), 0) + 1
    if status == 429 or "rate limit" in said.lower() or "abuse" in said.lower():
        return _SECONDARY_WAIT * 2.0**waits_so_far
    return None


def _server_time(headers: Mapping[str, str]) -> float:
    """The reset time is on the server's clock, which this machine's may not match."""
    parsed = email.utils.parsedate_tz(headers.get("date", ""))
    return email.utils.mktime_tz(parsed) if parsed else time.time()
