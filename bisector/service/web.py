"""Serve the site's folder read-only, and a health route."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import unquote

from bisector.model.errors import MachineError

_HTML, _TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, site: Path, health: Callable[[], object]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.site = site
        self.health = health
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without the look-up of this host's name, which can take seconds


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0])
        if path in ("/health", "/healthz"):
            self._reply(HTTPStatus.OK, "application/json", json.dumps(self.server.health(), default=str).encode())
        elif (page := _read_page(self.server.site, path)) is not None:
            self._reply(HTTPStatus.OK, _HTML, page)
        elif path in ("/", "/index.html"):
            self._reply(HTTPStatus.OK, _TEXT, b"The dashboard appears here when the first check has ended.\n")
        else:
            self._reply(HTTPStatus.NOT_FOUND, _TEXT, b"Not found.\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Health probes would drown the checks' own lines."""

    def _reply(self, status: HTTPStatus, kind: str, content: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-cache")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")


def _read_page(site: Path, path: str) -> bytes | None:
    """Pages only, and only inside the folder once links are followed: it may hold a .git or a config too."""
    with suppress(OSError, ValueError, RuntimeError):
        root = site.resolve()
        file = (root / (path.lstrip("/") or "index.html")).resolve()
        if file.suffix == ".html" and file.is_relative_to(root) and file.is_file():
            return file.read_bytes()
    return None


@contextmanager
def serving(site: Path, host: str, port: int, health: Callable[[], object]) -> Iterator[str]:
    """Yields the dashboard's URL."""
    try:
        server = _Server(host, port, site, health)
    except (OSError, TypeError) as error:
        raise MachineError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/"
        finally:
            server.shutdown()
