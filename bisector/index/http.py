"""HTTP for every caller: a session that retries, and for indexes a firm deadline, logins and errors as messages."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from bisector.index import pip_config
from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError, UsageError
from bisector.model.redaction import without_credentials, without_user_info

ABSENT = (403, 404, 410)  # PyTorch's index answers 403 for a file that it does not have
SERVER_ERRORS = range(500, 600)
PATIENCE = 10.0  # seconds for an index to begin its answer, retries included
STALL = 20.0  # seconds of silence that end a transfer
_PAUSES = (0.0, 0.1, 0.3, 0.9)  # short, so that a closed port fails quickly
_BUSY = (429, *SERVER_ERRORS)

Sleep = Callable[[float], None]


def retrying(pauses: Sequence[float], sleep: Sleep = time.sleep, **rules: Any) -> HTTPAdapter:
    """Try again after each pause, by the `rules` of urllib3's Retry. The last reply is returned, whatever it is."""

    class Paused(Retry):
        def sleep(self, response: object = None) -> None:
            sleep(pauses[len(self.history) - 1])

    return HTTPAdapter(
        max_retries=Paused(len(pauses), raise_on_status=False, respect_retry_after_header=False, **rules)
    )


def open_session(adapter: HTTPAdapter) -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = "torch-bisector"  # one of PyTorch's hosts refuses Python's default name
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


class Http:
    def __init__(self) -> None:
        self.traffic = Traffic()
        self._session = open_session(retrying(_PAUSES, status_forcelist=_BUSY))
        self._logins: dict[tuple[str, ...], tuple[str, str]] = {}

    def authorise(self, url: str) -> str:
        """Keep the URL's password for requests to its host, and return the URL without it, safe to store and show."""
        try:
            parts = urlsplit(url)
            _ = parts.port  # a reserved character in the password leaves its start here
        except ValueError:
            raise UsageError(
                f"The index URL {re.sub('(?<=://).*@', '', url)} is malformed. Check its port, and percent-encode any "
                "of / ? # [ ] in its password."
            ) from None
        public = without_user_info(url)
        if parts.username:
            self._logins[urlsplit(public)[:2]] = (unquote(parts.username), unquote(parts.password or ""))
        return public

    def close(self) -> None:
        self._session.close()

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        cancel: Cancel | None = None,
        patience: float | None = None,
    ) -> requests.Response:
        """A streamed reply with a status below 500. The caller closes it."""
        try:
            response = self._send(method, url, headers, Cancel() if cancel is None else cancel, patience or PATIENCE)
        except OSError as error:
            raise UnreachableError(f"{url} cannot be reached: {describe(error)}.") from None
        if response.status_code in _BUSY:
            response.close()
            raise UnreachableError(f"{url} cannot be reached: HTTP {response.status_code}.")
        return response

    def get(self, url: str, headers: Mapping[str, str] | None = None) -> requests.Response:
        """A reply that has been read to its end, and is a success or one of ABSENT."""
        for _ in range(2):  # urllib3 does not retry once the body has begun
            with self.request("GET", url, headers) as response:
                if response.status_code in ABSENT:
                    return response
                if not response.ok:
                    advice = " Check the user and password in the index's URL." if response.status_code == 401 else ""
                    raise UnreachableError(f"{url} cannot be read: HTTP {response.status_code}.{advice}")
                try:
                    _ = response.content
                    return response
                except requests.RequestException as error:
                    problem = describe(error)
        raise UnreachableError(f"{url} cannot be read: {problem}.")

    def read(self, url: str, headers: Mapping[str, str] | None = None) -> tuple[bytes, str] | None:
        """The body and the final URL, or None where the index has no such page."""
        response = self.get(url, headers)
        return (response.content, response.url) if response.ok else None

    def size(self, url: str) -> int | None:
        """The file's length (0 if it is not told), or None if it is absent."""
        with self.request("HEAD", url) as response:
            length = response.headers.get("Content-Length", "")
            return (int(length) if length.isdecimal() else 0) if response.ok else None

    def _send(
        self, method: str, url: str, headers: Mapping[str, str] | None, cancel: Cancel, patience: float
    ) -> requests.Response:
        # On a thread that can be abandoned: socket timeouts cover neither name lookup nor a host's many addresses.
        cancel.check()
        reply: Future[requests.Response] = Future()
        verify, login = pip_config.ca_bundle() or True, self._logins.get(urlsplit(url)[:2])

        def send() -> None:
            try:
                reply.set_result(
                    self._session.request(
                        method, url, headers=headers, stream=True, timeout=STALL, verify=verify, auth=login
                    )
                )
            except Exception as error:
                reply.set_exception(error)

        deadline = time.monotonic() + patience
        threading.Thread(target=send, daemon=True).start()
        while not wait([reply], timeout=0.1).done:
            cancel.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer within {patience:.0f} s")
        return reply.result()


def describe(error: Exception) -> str:
    """A clause in place of one of requests' errors, whose own text is a nest of reprs."""
    text = without_credentials(str(error))
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted (name your certificate authority's file in SSL_CERT_FILE)"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy does not answer (see HTTPS_PROXY)"
    if isinstance(error, requests.exceptions.ContentDecodingError):
        return "its answer is not compressed as it claims"
    if isinstance(error, requests.ConnectionError | requests.Timeout | requests.exceptions.ChunkedEncodingError):
        if reason := re.search(r"\[Errno -?\d+\] ([^\"')]+)", text):
            return reason[1].lower()
        return (
            "the server stopped responding"
            if "timed out" in text
            else "the connection closed before the response was complete"
        )
    return text[:200].rstrip(".")


class Traffic:
    """Background downloads pause while one that is needed now is under way."""

    def __init__(self) -> None:
        self._transfers: list[Cancel] = []

    @contextmanager
    def transfer(self, cancel: Cancel) -> Iterator[None]:
        self.give_way(cancel)
        self._transfers.append(cancel)
        try:
            yield
        finally:
            self._transfers.remove(cancel)

    def give_way(self, cancel: Cancel) -> None:
        cancel.check()
        while cancel.background and not all(each.background for each in tuple(self._transfers)):
            cancel.sleep(0.05)
