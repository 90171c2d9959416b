"""Fetch one wheel into a partial file: with progress, and resuming where it breaks off."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from bisector.index.http import ABSENT, Http, describe
from bisector.index.indexes import local_path
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import BuildGoneError, MachineError, UnreachableError
from bisector.model.events import Listener, Transfer

_CHUNK = 2**20
_MOST_FRUITLESS = 4  # transfers in a row that bring no new bytes
_LAST_PATIENCE = 90.0  # seconds for the last URL to begin its answer: a caching mirror may fetch the whole wheel first


class _AbsentError(Exception):
    pass


class _InterruptedError(Exception):
    pass


class Download:
    def __init__(self, wheel: Wheel, partial: Path, http: Http, listener: Listener, cancel: Cancel) -> None:
        self._wheel = wheel
        self._partial = partial
        self._validator = partial.with_suffix(".etag")
        self._http = http
        self._listener = listener
        self._cancel = cancel
        self._total = wheel.size
        self.origin: dict[str, str] | None = None  # how the server identified the file that it sent

    def fetch(self, urls: Sequence[str]) -> str:
        """Complete the partial file from the first URL that has it, and return its SHA-256."""
        unreachable = None
        try:
            for url in urls:
                try:
                    return self._fetch_from(url, _LAST_PATIENCE if url == urls[-1] else None)
                except _AbsentError:
                    continue
                except UnreachableError as error:
                    unreachable = error
        finally:
            self._report(finished=True)
        raise unreachable or BuildGoneError(f"the index no longer serves {self._wheel.filename}")

    def discard(self) -> None:
        self._partial.unlink(missing_ok=True)
        self._validator.unlink(missing_ok=True)

    def _fetch_from(self, url: str, patience: float | None) -> str:
        fruitless, furthest, problem = 0, self._have(), ""
        while fruitless < _MOST_FRUITLESS:
            try:
                with self._http.traffic.transfer(self._cancel), self._open(url, patience) as chunks:
                    return self._append(chunks)
            except (requests.RequestException, _InterruptedError) as error:
                problem = describe(error)
            except UnreachableError as error:
                raise UnreachableError(f"{error} Run the command again: the download resumes.") from None
            self._cancel.check()
            fruitless = 0 if self._have() > furthest else fruitless + 1
            furthest = max(furthest, self._have())
        raise MachineError(
            f"The download of {self._wheel.filename} keeps failing ({problem}). Check the network and run the "
            "command again: the download resumes."
        )

    @contextmanager
    def _open(self, url: str, patience: float | None) -> Iterator[Iterable[bytes]]:
        """The bytes that the partial file still lacks."""
        if path := local_path(url):
            self.discard()
            if not path.is_file():
                raise _AbsentError
            with path.open("rb") as file:
                yield iter(lambda: file.read(_CHUNK), b"")
            return
        with self._http.request("GET", url, self._headers(), self._cancel, patience) as response:
            self._accept(url, response)
            with self._cancel.waking(lambda: _hang_up(response)):
                yield response.iter_content(_CHUNK // 8)

    def _headers(self) -> dict[str, str]:
        headers = {"Accept-Encoding": "identity"}
        if self._have():
            headers["Range"] = f"bytes={self._have()}-"
            if self._validator.exists():  # so that halves of two files under one name are never joined
                headers["If-Range"] = self._validator.read_text()
        return headers

    def _accept(self, url: str, response: requests.Response) -> None:
        if response.status_code in ABSENT:
            raise _AbsentError
        self.origin = {"url": url, "validator": validator_of(response)}
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if response.status_code == 206 and span and int(span[1]) == self._have():
            self._total = int(span[2])
            return
        self.discard()
        if response.status_code != 200:
            raise _InterruptedError(f"HTTP {response.status_code}")
        length = response.headers.get("Content-Length", "")
        self._total = int(length) if length.isdecimal() else self._wheel.size
        if validator := validator_of(response):
            self._validator.write_text(validator)

    def _append(self, chunks: Iterable[bytes]) -> str:
        with self._partial.open("a+b") as file:
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256")
            reported = -_CHUNK
            for chunk in chunks:
                self._http.traffic.give_way(self._cancel)
                file.write(chunk)
                sha256.update(chunk)
                if file.tell() - reported >= _CHUNK:
                    reported = file.tell()
                    self._report()
        self._cancel.check()
        if self._total is not None and self._have() != self._total:
            raise _InterruptedError(f"{self._have()} of {self._total} bytes came")
        return sha256.hexdigest()

    def _have(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _report(self, *, finished: bool = False) -> None:
        self._listener(Transfer(self._wheel.filename, self._have(), self._total, finished, self._cancel.background))


def validator_of(response: requests.Response) -> str:
    etag = response.headers.get("ETag", "")
    return etag if etag.startswith('"') else response.headers.get("Last-Modified", "")


def _hang_up(response: requests.Response) -> None:
    with suppress(OSError, ValueError, RuntimeError):
        response.raw.shutdown()
