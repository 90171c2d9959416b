"""Read GitHub's refusals: how long to wait, or what to mend."""

import email.utils
import time
from collections.abc import Mapping

from bisector.model.errors import MachineError

_SECONDARY_WAIT = 60.0


class RefusedError(MachineError):
    """GitHub understood the request and did not carry it out."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MissingError(RefusedError):
    """Deleted, never there, or hidden from this token."""


class LockedError(RefusedError):
    """The issue takes no comments from this account."""


def refusal(status: int, said: str, action: str, headers: Mapping[str, str]) -> RefusedError:
    """The error for a 4xx reply. `action` completes "refused to ..."."""
    start = f"GitHub refused to {action} ({status}: {said})."
    if status == 401:
        return RefusedError(f"{start} The token is wrong or has expired: put a new one in GITHUB_TOKEN.", status)
    if status in (404, 410):
        mend = "Check the name and number, that the token may see the repository, and GITHUB_API_URL."
        return MissingError(f"{start} {mend if status == 404 else 'It was deleted, or issues are turned off.'}", status)
    if "locked" in said.lower().replace("blocked", ""):
        return LockedError(f"{start} Ask a maintainer to unlock the issue, or post elsewhere.", status)
    if status == 403:
        return RefusedError(f"{start} {_permission_mend(said, headers)}", status)
    return RefusedError(start, status)


def _permission_mend(said: str, headers: Mapping[str, str]) -> str:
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


def rate_limit_wait(status: int, said: str, headers: Mapping[str, str], waits_so_far: int) -> float | None:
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
