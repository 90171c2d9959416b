"""Serve a replay on loopback as PyTorch's nightly index serves its wheels, making each on demand.

replay = Replay(SourceWheel.read(wheel), ReplayPlan.of(60), tmp_path / "pytorch")
with ReplayServer(replay, mbit_per_second=200) as server:
    ...  # --nightly-index server.url --pytorch-repo replay.repository
"""

import contextlib
import functools
import hashlib
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from bisector.replay.plan import version_of

ROOT = "/whl/nightly"
DENIED = b'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>AccessDenied</Code></Error>'
PACKET = 64 * 1024


@dataclass
class Request:
    host: str  # "index" or "files"
    method: str
    path: str
    range: str | None
    status: int
    sent: int = 0  # bytes of the body so far


class ReplayServer:
    """`listed` hides all but the newest wheels, which still download. All downloads share the bandwidth."""

    def __init__(self, replay, *, listed=60, mbit_per_second=None):
        self.replay = replay
        self.listed = listed
        self.requests = []
        self.link = _Link(mbit_per_second)
        self.wheel = functools.lru_cache(maxsize=8)(replay.wheel)
        self._hosts = contextlib.ExitStack()

    def __enter__(self):
        self.url = self._start("index") + ROOT
        self.files_url = self._start("files") + ROOT
        return self

    def __exit__(self, *_):
        self._hosts.close()

    @property
    def downloaded(self):
        """The names of the wheels of which any byte was sent."""
        paths = {request.path for request in self.requests if request.status < 300 and request.sent}
        return {unquote(path.rpartition("/")[2]) for path in paths if path.endswith(".whl")}

    def page(self):
        anchors = [self._anchor(name) for name in sorted(list(self.replay.listing)[::-1][: self.listed])]
        head = "<!DOCTYPE html>\n<html>\n  <body>\n    <h1>Links for torch</h1>\n"
        return f"{head}{''.join(anchors)}  </body>\n</html>\n<!--TIMESTAMP {int(time.time())}-->".encode()

    def metadata(self, day):
        return self.replay.source.metadata(version_of(day)).encode()

    def _anchor(self, name):
        day = self.replay.listing[name]
        digest = f"sha256={hashlib.sha256(self.metadata(day)).hexdigest()}"
        return (
            f'    <a href="{self.files_url}/cpu/{quote(name)}" data-dist-info-metadata="{digest}" '
            f'data-core-metadata="{digest}" data-upload-time="{day}T09:00:00Z">{name}</a><br/>\n'
        )

    def _start(self, host):
        server = self._hosts.enter_context(
            ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, self, host))
        )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._hosts.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"


class _Link:
    """One wire that every connection takes turns on."""

    CATCH_UP = 0.02  # seconds of oversleeping that are made good

    def __init__(self, mbit_per_second):
        self.mbit_per_second = mbit_per_second
        self._free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, chunk):
        if not self.mbit_per_second:
            yield chunk
            return
        for start in range(0, len(chunk), PACKET):
            packet = chunk[start : start + PACKET]
            with self._lock:
                now = time.monotonic()
                self._free_at = max(self._free_at, now - self.CATCH_UP) + len(packet) * 8e-6 / self.mbit_per_second
                wait = self._free_at - now
            time.sleep(max(wait, 0))
            yield packet


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, index, host, *arguments):
        self.index, self.host = index, host
        with contextlib.suppress(ConnectionError):  # clients give downloads up
            super().__init__(*arguments)

    def log_message(self, *_):
        """`ReplayServer.requests` is the log."""

    def do_GET(self):
        path = urlsplit(self.path).path
        name = unquote(path.removeprefix(f"{ROOT}/cpu/"))
        day = None if "+" in path else self.index.replay.listing.get(name.removesuffix(".metadata"))
        if self.host == "index" and path in (f"{ROOT}/cpu/torch/", f"{ROOT}/torch/"):
            self._send_text(200, self.index.page(), "text/html")
        elif day is None:
            self._send_text(403, DENIED, "application/xml")
        elif name.endswith(".metadata"):
            self._send_text(200, self.index.metadata(day), "binary/octet-stream")
        else:
            self._send_wheel(self.index.wheel(day))

    do_HEAD = do_GET

    def _send_text(self, status, body, kind):
        self._send(status, [body], {"Content-Length": len(body), "Content-Type": kind, "Cache-Control": "no-cache"})

    def _send_wheel(self, wheel):
        wanted = _wanted(self.headers.get("Range", ""), wheel.size)
        headers = {"Content-Type": "binary/octet-stream", "Accept-Ranges": "bytes"}
        if wanted is None:
            self._send(200, wheel.chunks(), {**headers, "Content-Length": wheel.size})
        elif wanted:
            place = f"bytes {wanted.start}-{wanted.stop - 1}/{wheel.size}"
            headers |= {"Content-Length": len(wanted), "Content-Range": place}
            self._send(206, wheel.chunks(wanted.start, wanted.stop), headers)
        else:
            self._send(416, [], {"Content-Length": 0, "Content-Range": f"bytes */{wheel.size}"})

    def _send(self, status, chunks, headers):
        request = Request(self.host, self.command, self.path, self.headers.get("Range"), status)
        self.index.requests.append(request)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in chunks if self.command == "GET" else ():
            for packet in self.index.link.carry(chunk):
                request.sent += len(packet)
                self.wfile.write(packet)


def _wanted(header, size):
    """The positions that a Range header asks for; None for the whole file."""
    match = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", header)
    if not match:
        return None
    if match[3]:
        return range(max(size - int(match[3]), 0), size)
    return range(int(match[1]), min(int(match[2] or size) + 1, size))
