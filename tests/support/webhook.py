"""A webhook on loopback, for Apprise's json:// to post to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.received.append({**message, "path": self.path})
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status, self.received = f"json://127.0.0.1:{self.server_port}/", 200, []

    def take_titles(self):
        """Of the messages since the last call."""
        taken, self.received = self.received, []
        return [message["title"] for message in taken]


@contextlib.contextmanager
def running_webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
