"""A folder of wheels, served on loopback as PyTorch's index serves its own, with faults on request."""

import hashlib
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


class IndexServer:
    """`fault(filename, body)` may return other bytes, an HTTP status, "cut" or "stall"."""

    def __init__(self, folder, listed=60, hashes=False):
        self.folder, self.listed, self.hashes = folder, listed, hashes
        self.requests = []  # (method, path, Range)
        self.fault = lambda filename, body: None
        self.second_host_refuses = False
        self.stalls_listing = False
        self.has_ranges = True
        self.closing = threading.Event()

    @property
    def downloads(self):
        return [unquote(request[1]).rpartition("/")[2] for request in self.requests if _is_download(*request)]

    def page(self, variant, project):
        wheels = sorted(self.folder.glob(f"{project.replace('-', '_')}-*.whl"))
        wheels = [each for each in wheels if project != "torch" or not variant or f"+{variant}-" in each.name]
        newest = sorted({each.name.split("-")[1].partition("+")[0] for each in wheels})[-self.listed :]
        links = []
        for wheel in (each for each in wheels if each.name.split("-")[1].partition("+")[0] in newest):
            fragment = f"#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}" if self.hashes else ""
            links.append(f'<a href="{self.second}/whl/{variant}/{quote(wheel.name)}{fragment}">{wheel.name}</a><br/>')
        return "\n".join(links).encode()


def _is_download(method, path, wanted):
    """Of a whole wheel, or of all the rest of one."""
    return method == "GET" and path.endswith(".whl") and (wanted or "-").endswith("-")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.requests.append((self.command, self.path, self.headers.get("Range")))
        if "torch-bisector" not in self.headers.get("User-Agent", "") and "uv/" not in self.headers["User-Agent"]:
            return self._reply(403)
        if page := re.fullmatch(r"/whl/(?:([\w.]+)/)?([\w-]+)/", self.path):
            if index.stalls_listing:
                return index.closing.wait()
            body = index.page(page[1] or "", page[2])
            return self._reply(200, body) if body else self._reply(403)
        file = index.folder / unquote(self.path).rpartition("/")[2]
        if "+" in self.path or not file.is_file() or (self.server.is_second and index.second_host_refuses):
            return self._reply(403)
        return self._send_wheel(index, file)

    do_HEAD = do_GET

    def _send_wheel(self, index, file):
        body = file.read_bytes()
        fault = index.fault(file.name, body) if self.command == "GET" else None
        if isinstance(fault, int):
            return self._reply(fault)
        body = fault if isinstance(fault, bytes) else body
        headers = {"ETag": f'"{hashlib.md5(body).hexdigest()}-2"'}
        start = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if index.has_ranges else None
        status = 200
        if start and self.headers.get("If-Range", headers["ETag"]) == headers["ETag"]:
            if int(start[1]) >= len(body):
                return self._reply(416)
            last = int(start[2] or len(body) - 1)
            headers["Content-Range"] = f"bytes {start[1]}-{last}/{len(body)}"
            status, body = 206, body[int(start[1]) : last + 1]
        self._reply(status, body, headers, len(body) // 2 if fault in ("cut", "stall") else None)
        return index.closing.wait() if fault == "stall" else None

    def _reply(self, status, body=b"", headers=(), cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "text/html", **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(OSError):
                self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, **options):
    index = IndexServer(folder, **options)
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
    for server, is_second in zip(servers, (False, True), strict=True):
        server.index, server.is_second = index, is_second
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    index.url = f"http://127.0.0.1:{servers[0].server_port}/whl"
    index.second = f"http://127.0.0.1:{servers[1].server_port}"
    try:
        yield index
    finally:
        index.closing.set()
        for server in servers:
            server.shutdown()
            server.server_close()
