"""Call a function on a node of the cluster, through the relay. No call outlasts the cluster."""

import importlib.util
import itertools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.runner.runtimes import SandboxLostError

T = TypeVar("T")
Census = list[dict[str, Any]]  # Ray's records of the living nodes, each with its "Free" resources

_HOW_TO_INSTALL = "run `pip install '.[ray]'` in a clone of torch-bisector"
_SILENCE = 30.0  # seconds without a census, after which the cluster counts as gone
_TIME_TO_CLEAN_UP = 20.0


class Link:
    def __init__(self, address: str, on_census: Callable[[Census], None]) -> None:
        _check_address(address)
        self._address = address
        self._on_census = on_census
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[tuple[str, Any]]] = {}
        self._sending = threading.Lock()
        self._heard = threading.Event()
        self._trouble: str | None = None
        self._socket, theirs = Pipe()
        with theirs:
            self._relay = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("relay.py")), str(theirs.fileno()), address],
                env={"RAY_USAGE_STATS_ENABLED": "0", **os.environ},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C goes to us alone, and we cancel its tasks in good order
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def wait_until_connected(self) -> None:
        self._heard.wait()
        if self._trouble:
            raise _unreachable(self._address, self._trouble)

    def close(self) -> None:
        self._relay.kill()
        self._relay.wait()
        self._reader.join()
        self._socket.close()

    def check(self) -> None:
        if self._trouble:
            raise UnreachableError(
                f"The Ray cluster at {self._address} was lost ({self._trouble}). Run the command again when it is "
                "back: finished runs are kept."
            )

    def call(
        self, node_id: str, cancel: Cancel, function: Callable[..., T], *arguments: object, cpus: int = 0, gpus: int = 0
    ) -> T:
        """As a Ray task that holds these resources. What the function raises is raised here."""
        cancel.check()
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            self._send(number, (node_id, pickle.dumps((function, arguments)), cpus, gpus))
            while not wait([answer], 0.1).done:
                self.check()
                cancel.check()
        finally:
            if not answer.done() and not self._trouble:
                self._send(number, None)
                wait([answer], _TIME_TO_CLEAN_UP)
            del self._waiting[number]
        return cast(T, _unpack(*answer.result()))

    def _send(self, number: int, request: object) -> None:
        with self._sending, suppress(OSError):  # the reader tells of a dead relay
            self._socket.send((number, request))

    def _read(self) -> None:
        try:
            self._trouble = self._read_until_trouble()
        except (EOFError, OSError):
            self._trouble = "Ray ended the connection"
        self._relay.kill()
        self._heard.set()

    def _read_until_trouble(self) -> str:
        while self._socket.poll(_SILENCE):
            number, kind, value = self._socket.recv()
            if kind == "failed":
                return str(value)
            if kind == "census":
                self._on_census(value)
                self._heard.set()
            elif answer := self._waiting.get(number):
                answer.set_result((kind, value))
        return f"no answer for {_SILENCE:.0f} s"


def _unpack(kind: str, value: Any) -> Any:
    if kind == "lost":
        raise SandboxLostError(f"Ray lost the task: {value}")
    if kind == "lacking":
        raise MachineError(f"Its Python lacks a library ({value}). On that node, {_HOW_TO_INSTALL}.")
    if kind == "returned":
        return pickle.loads(value)
    error = pickle.loads(value)
    raise MachineError.from_os_error(error) if isinstance(error, OSError) else error


def _check_address(address: str) -> None:
    """Ray itself would try a closed port for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError(f"--ray needs Ray, which is an extra. To install it, {_HOW_TO_INSTALL}.")
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = (parts.hostname, parts.port) if parts.scheme in ("", "ray") else (None, None)
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f"--ray: {address!r} is not a Ray address. Give HOST:PORT, ray://HOST:PORT or auto.")
    try:
        socket.create_connection((host, port), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise _unreachable(address, str(error)) from None


def _unreachable(address: str, reason: str) -> UnreachableError:
    return UnreachableError(
        f"No Ray cluster can be used at {address} ({reason}). Check the address with `ray status`, and run this on "
        "one of the cluster's machines, or give its ray:// address."
    )
