"""An image registry on loopback that holds one image, under any name."""

import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_OCI = "application/vnd.oci.image"
_PYTHON = re.compile(
    r".*(/bin/(sh|dash|seq|python3[.\d]*)|/python3\.\d+/.*\.(py|so)|/etc/(passwd|group)"
    r"|/(ld-linux|lib(c|m|z|expat|ffi)\.so)[^/]*)|\./(bin|lib|lib64)"
)


def _python_alone(tar):
    """Apptainer compresses what it pulls, and the whole image would take it a minute."""
    packed = io.BytesIO()
    with tarfile.open(tar) as whole, tarfile.open(fileobj=packed, mode="w") as part:
        for member in whole:
            if member.isdir() or _PYTHON.fullmatch(member.name):
                part.addfile(member, whole.extractfile(member) if member.isfile() else None)
    return packed.getvalue()


@contextmanager
def serving_image(tar):
    """Yields the server: `host` is its address, and `requests` what it was asked for."""
    blobs = {}

    def blob(kind, data):
        blobs[name := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": name, "size": len(data)}

    files = _python_alone(tar)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(files).hexdigest()}"]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(files, 0))],
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            body = blobs.get(self.path.rpartition("/")[2], json.dumps(manifest).encode())
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host, server.requests = f"127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
