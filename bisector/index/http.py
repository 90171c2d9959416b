"""Requests to indexes: a named client, a firm deadline, and errors as messages."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import requests

from bisector.index import pip_config
from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError

ABSENT = (403, 404, 410)  # PyTorch's index answers 403 for a file that it does not have
PATIENCE = 10.0  # seconds for an index to begin its answer, retries included
STALL = 20.0  # seconds of silence that end a transfer


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


class Http:
    def __init__(self) -> None:
        self.traffic = Traffic()
        self._session = requests.Session()
        self._logins: dict[tuple[str, ...], tuple[str, str]] = {}
        # One of the index's hosts refuses Python's default name.
        self._session.headers["User-Agent"] = "torch-bisector"

    def authorise(self, url: str) -> str:
        """Keep the URL's password for requests to its host, and return the URL without it, safe to store and show."""
        public, parts = without_credentials(url), urlsplit(url)
        if parts.username:
            self._logins[urlsplit(public)[:2]] = (unquote(parts.username), unquote(parts.password or ""))
        return public

    def close(self) -> None:
        self._session.close()

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, cancel: Cancel | None = None
    ) -> requests.Response:
        """A streamed reply with a status below 500. The caller closes it."""
        cancel = Cancel() if cancel is None else cancel
        deadline = time.monotonic() + PATIENCE
        problem = ""
        for pause in (0.0, 0.3, 1.0):
            cancel.sleep(pause)
            try:
                response = self._send(method, url, headers, deadline, cancel)
            except TimeoutError:
                problem = f"no answer within {PATIENCE:.0f} s"
                break
            except OSError as error:
                problem = describe(error)
                continue
            if response.status_code < 500 and response.status_code != 429:
                return response
            response.close()
            problem = f"HTTP {response.status_code}"
        raise UnreachableError(f"{url} cannot be reached: {problem}.")

    def read(self, url: str, headers: Mapping[str, str] | None = None) -> tuple[bytes, str] | None:
        """The body and the final URL, or None where the index has no such page."""
        problem = ""
        for _ in range(2):
            with self.request("GET", url, headers) as response:
                if response.status_code in ABSENT:
                    return None
                try:
                    response.raise_for_status()
                    return response.content, response.url
                except requests.RequestException as error:
                    problem = describe(error)
        raise UnreachableError(f"{url} cannot be read: {problem}.")

    def size(self, url: str) -> int | None:
        """The file's length (0 if it is not told), or None if it is absent."""
        with self.request("HEAD", url) as response:
            length = response.headers.get("Content-Length", "")
            return (int(length) if length.isdecimal() else 0) if response.ok else None

    def _send(
        self, method: str, url: str, headers: Mapping[str, str] | None, deadline: float, cancel: Cancel
    ) -> requests.Response:
        # On a thread that can be abandoned: socket timeouts cover neither name lookup nor a host's many addresses.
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

        threading.Thread(target=send, daemon=True).start()
        while not wait([reply], timeout=0.1).done:
            cancel.check()
            if time.monotonic() > deadline:
                raise TimeoutError
        return reply.result()


def describe(error: Exception) -> str:
    """The few words that matter in one of requests' nested errors."""
    text = without_credentials(str(error))
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted (name your certificate authority's file in SSL_CERT_FILE)"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy does not answer (see HTTPS_PROXY)"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    reason = re.search(r"\[Errno -?\d+\] ([^\"')]+)", text)
    return reason[1].lower() if reason else text[:200]


class Traffic:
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
