"""Check on a schedule for as long as the process lives, and serve the site's folder and a health route."""

import datetime as dt
import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from typing import NoReturn
from urllib.parse import unquote

from cronsim import CronSim

from bisector.model.errors import BisectError, MachineError
from bisector.repro import NightlyConfig, load_config
from bisector.service.dashboard import CONSTRAINTS_FILE, STATUS_FILE
from bisector.service.result import NightlyResult

log = logging.getLogger(__name__)

_HTML, _TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"
_FOR_PROGRAMS = {STATUS_FILE: "application/json", CONSTRAINTS_FILE: _TEXT}
_PATIENCE = dt.timedelta(hours=6)  # after a scheduled time, for a late nightly or an outage
_LONGEST_NAP = 30.0  # seconds; the wall clock may jump, as when the machine was suspended


@dataclass(frozen=True)
class Clock:
    now: Callable[[], dt.datetime]
    sleep: Callable[[float], None]

    def wait_until(self, moment: dt.datetime) -> None:
        while (left := (moment - self.now()).total_seconds()) > 0:
            self.sleep(min(left, _LONGEST_NAP))


def _next_time(schedule: str, after: dt.datetime) -> dt.datetime:
    return next(CronSim(schedule, after))


def _is_unfinished(result: NightlyResult | None, day: dt.date) -> bool:
    """Whether a check that was due on `day` is worth repeating soon. None stands for one that was stopped."""
    if result is None or result.delivery.errors:
        return True
    states = [row.state for row in result.rows if row.state.outcome not in ("invalid", "unclear")]
    return any(not each.settled or each.checked is None or each.checked.date < day for each in states)


class Scheduler:
    def __init__(
        self,
        config: NightlyConfig,
        check: Callable[[NightlyConfig], NightlyResult],
        say: Callable[[str], None],
        clock: Clock,
        retry: float,
    ) -> None:
        """`retry` is the pause, in seconds, before it looks again for a nightly that is late."""
        self._config = config
        self._check = check
        self._say = say
        self._clock = clock
        self._retry = dt.timedelta(seconds=retry)
        self._last: dict[str, object] | None = None
        self._next: dt.datetime | None = None

    def health(self) -> dict[str, object]:
        upcoming = self._next and self._next.isoformat(timespec="seconds")
        return {"status": "ok", "checking": upcoming is None, "last_check": self._last, "next_check": upcoming}

    def run(self) -> NoReturn:
        """It begins with a check, which makes up for any downtime and costs little when there was none."""
        due = self._clock.now()
        while True:
            began = self._clock.now()
            result = self._check_once()
            # A scheduled time that passed during a long check is made up for at once.
            scheduled, again = _next_time(self._config.schedule, began), self._clock.now() + self._retry
            if _is_unfinished(result, due.date()) and again < min(scheduled, due + _PATIENCE):
                self._wait_until(again)
            else:
                self._wait_until(scheduled)
                due = self._clock.now()

    def _wait_until(self, moment: dt.datetime) -> None:
        self._next = moment
        self._say(f"The next check is at {moment:%Y-%m-%d %H:%M} UTC.")
        self._clock.wait_until(moment)
        self._next = None

    def _check_once(self) -> NightlyResult | None:
        """No error ends the service. The config is read again, so new repros need no restart."""
        try:
            self._config = load_config(self._config.path)
            result = self._check(self._config)
        except Exception as error:
            if not isinstance(error, BisectError | OSError):
                log.exception("This is a bug in torch-bisector. Please report it.")
            self._say(f"Error: {error}")
            code = MachineError.exit_code if isinstance(error, OSError) else BisectError.exit_code
            self._remember(getattr(error, "exit_code", code))
            return None
        self._remember(result.exit_code)
        return result

    def _remember(self, exit_code: int) -> None:
        self._last = {"ended": self._clock.now().isoformat(timespec="seconds"), "exit_code": exit_code}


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
            self._reply(HTTPStatus.OK, _FOR_PROGRAMS.get(path.lstrip("/"), _HTML), page)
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
    """Only what a check writes, and only inside the folder once links are followed: it may hold a config too."""
    with suppress(OSError, ValueError, RuntimeError):
        root = site.resolve()
        file = (root / (path.lstrip("/") or "index.html")).resolve()
        is_published = file.suffix == ".html" or file in (root / name for name in _FOR_PROGRAMS)
        if is_published and file.is_relative_to(root) and file.is_file():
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
