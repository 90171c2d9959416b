"""A loopback GitHub that is held to the published OpenAPI description: `with running_standin() as forge`.

`forge.inject(...)` queues faults, `forge.requests` lists what arrived, and `forge.state` can be changed directly.
"""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.forge import Forge
from tests.support.github_contract import reply_faults, request_faults
from tests.support.github_state import ACTIONS, ROUTES, Answer, Repo, Request, State


@dataclass(frozen=True)
class Fault:
    answer: Answer | None  # None closes the connection without a word
    carried_out: bool = False


LOST_REQUEST = Fault(None)
LOST_REPLY = Fault(None, carried_out=True)
SERVER_ERROR = Fault(Answer(503, "Service Unavailable"))
LATE_SERVER_ERROR = Fault(Answer(502, "Server Error"), carried_out=True)


def primary_limit(seconds=30, status=403):
    headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + seconds)}
    return Fault(Answer(status, "API rate limit exceeded", headers))


def secondary_limit(retry_after=None, status=403):
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Fault(Answer(status, "You have exceeded a secondary rate limit", headers))


class Standin(Forge):
    def __init__(self, origin, prefix):
        self.origin, self.prefix, self.api_url = origin, prefix, origin + prefix
        self.tokens = {login: f"secret-token-of-{login}" for login in ("bot", "person", ACTIONS, "other-app[bot]")}
        self.state = State(self.api_url)
        self.scopes = None  # set it to make the tokens classic ones
        self.requests, self.violations, self._faults = [], [], []
        self._lock = threading.Lock()

    def new_repo(self):
        name = f"person/repo{len(self.state.repos) + 1}"
        self.state.repos[name] = Repo(pushers=set(self.tokens))
        return name

    def inject(self, *faults, method=None, path=""):
        """Each fault strikes one later request that has this method and a path with this ending."""
        self._faults += [(method, path, fault) for fault in faults]

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET" and "/repos/" in request.path]

    def handle(self, method, address, headers, body):
        """The status, headers and data to send, or None to hang up."""
        url, token = urlsplit(address), headers.get("Authorization", "").partition(" ")[2]
        login = next((login for login, known in self.tokens.items() if known == token), None)
        request = Request(method, url.path, login, dict(parse_qsl(url.query)), body)
        with self._lock:
            self.requests.append(request)
            fault = self._next_fault(request)
            if fault is None or fault.carried_out:
                reply = self._answer(request, token)
        if fault is None:
            return reply
        return fault.answer and (fault.answer.status, fault.answer.headers, fault.answer.data)

    def _next_fault(self, request):
        for index, (method, path, _) in enumerate(self._faults):
            if method in (None, request.method) and request.path.endswith(path):
                return self._faults.pop(index)[2]
        return None

    def _answer(self, request, token):
        if request.login is None and (token or request.method != "GET" or request.path.endswith("/user")):
            return 401, {}, {"message": "Bad credentials"}
        if request.path == self.prefix.removesuffix("/v3") + "/graphql":  # outside the REST description
            return 200, {}, {"data": {"viewer": {"login": request.login}}}
        route = self._route(request)
        if route is None:
            self.violations.append(f"{request.method} {request.path} is not served")
            return 404, {}, {"message": "Not Found"}
        self.violations += request_faults(*route, request.query, request.body)
        try:
            status, headers, data = self._operate(ROUTES[route], request)
        except Answer as answer:
            status, headers, data = answer.status, answer.headers, answer.data
        self.violations += reply_faults(*route, status, data)
        return status, headers, data

    def _route(self, request):
        for method, template in ROUTES:
            pattern = re.sub(r"\{\w+\}", r"(\\d+)", template.replace("{owner}/{repo}", "([^/]+/[^/]+)"))
            if method == request.method and (match := re.fullmatch(self.prefix + pattern, request.path)):
                repo, number, *_ = *match.groups(), "", ""
                request.repo, request.number = repo, int(number or 0)
                return method, template
        return None

    def _operate(self, operation, request):
        data = getattr(self.state, operation)(request)
        headers = {} if self.scopes is None else {"X-OAuth-Scopes": self.scopes}
        if isinstance(data, list):
            page, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 30)), 100)
            if len(data) > page * size:
                query = urlencode(request.query | {"page": page + 1})
                headers["Link"] = f'<{self.origin}{request.path}?{query}>; rel="next"'
            data = data[(page - 1) * size : page * size]
        return 201 if request.method == "POST" else 200, headers, data


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.standin.handle(self.command, self.path, self.headers, json.loads(sent or "null"))
        if reply:
            status, headers, data = reply
            content = json.dumps(data).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        """Keep the tests' standard error clean."""


@contextlib.contextmanager
def running_standin(prefix=""):
    """Fails on leaving if a request or reply broke the description. The prefix "/api/v3" imitates Enterprise."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.standin = Standin(f"http://127.0.0.1:{server.server_port}", prefix)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.standin
        finally:
            server.shutdown()
    assert not server.standin.violations, server.standin.violations
