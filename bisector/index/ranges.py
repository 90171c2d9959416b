"""Read single files of a wheel without downloading it: its table of contents and those files, by range requests."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from bisector.index.contents import WheelFiles
from bisector.index.http import Http
from bisector.index.indexes import Index, local_path
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK = 2**15  # most Python files come in one request, with their header


class RangeError(MachineError):
    """Only a whole download can show what is in this wheel."""


class WheelExcerpts(WheelFiles):
    """Nothing that is read here is checked against the wheel's SHA-256, so it is fit only to guide a search."""

    @contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
            raise RangeError(f"a part of a wheel cannot be read ({error})") from None


def open_excerpts(
    wheels: WheelCache, http: Http, wheel: Wheel, index: Index, cancel: Cancel, stack: ExitStack
) -> WheelExcerpts:
    """From the cache or a folder, where the wheel lies in one."""
    facts = wheels.facts(wheel)
    path = wheels.layout.wheel(facts) if facts and wheels.layout.has(facts) else local_path(wheel.url)
    if path:
        return WheelExcerpts(path, stack)
    remote = _RemoteFile(http, index.mirrors(wheel), wheels.size(wheel, index) or 0, cancel)
    return WheelExcerpts(io.BufferedReader(remote, _BLOCK), stack)


class _RemoteFile(io.RawIOBase):
    def __init__(self, http: Http, urls: Sequence[str], size: int, cancel: Cancel) -> None:
        self._http = http
        self._urls = list(urls)
        self._size = size
        self._cancel = cancel
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        wanted = range(self._position, min(self._position + len(view), self._size))
        if wanted:
            view[: len(wanted)] = self._fetch(wanted)
        self._position += len(wanted)
        return len(wanted)

    def _fetch(self, wanted: range) -> bytes:
        span = f"{wanted[0]}-{wanted[-1]}"
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        while self._urls:
            with self._http.request("GET", self._urls[0], headers, self._cancel) as reply:
                # The body of any other reply is left unread: it may be the whole wheel.
                is_right = reply.headers.get("Content-Range") == f"bytes {span}/{self._size}"
                if reply.status_code == 206 and is_right and len(reply.content) == len(wanted):
                    return reply.content
            del self._urls[0]
        raise RangeError("the index does not serve parts of a wheel")
