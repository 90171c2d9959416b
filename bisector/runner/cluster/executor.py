"""The executor that is a Ray cluster.

Ray ends its driver's process when the head is lost, and takes over its signals. So the driver is a child process, and
each call is passed to it on a pipe of its own.
"""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, cast
from urllib.parse import urlsplit

from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.machine import Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError, UsageError
from bisector.model.observation import Observation
from bisector.model.settings import Settings
from bisector.runner.cluster.node import NodeProfile
from bisector.runner.request import RunRequest

HOW_TO_INSTALL = "run `pip install '.[ray]'` in a clone of torch-bisector"
SILENCE = 30  # seconds without an answer from the head, after which the cluster counts as lost
TIME_TO_CLEAN_UP = 20.0


class RayExecutor:
    slots: int | None
    is_cluster = True

    def __init__(self, address: str, settings: Settings, note: Callable[[str], None]) -> None:
        _check_address(address)
        self._address = address
        self._profile: NodeProfile | None = None
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._driver = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.driver"],
                env={"RAY_USAGE_STATS_ENABLED": "0", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C goes to us alone, and we cancel its tasks in good order
            )
        self._notes = threading.Thread(target=self._pass_on_notes, args=[note], daemon=True)
        self._notes.start()
        try:
            profile, self.slots = self._call("connect", Cancel(), address, settings)
        except BaseException:
            self.close()
            raise
        self._profile, self.runtime_name, self.accelerators = profile, profile.runtime, profile.accelerators

    def close(self) -> None:
        self._driver.kill()
        self._driver.wait()
        self._notes.join()
        self._socket.close()

    def platform(self) -> Platform:
        return cast(NodeProfile, self._profile).platform

    def has_python(self, version: str) -> bool:
        return bool(self._call("has_python", Cancel(), version))

    def interpreter(self, version: str) -> Interpreter:
        return cast(Interpreter, self._call("interpreter", Cancel(), version))

    def is_installed(self, lock: Lock) -> bool:
        return bool(self._call("is_installed", Cancel(), lock.key))

    def prepare(
        self, request: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        return cast(Observation | None, self._call("prepare", cancel, request))

    def execute(self, request: RunRequest, cancel: Cancel) -> Observation:
        return cast(Observation, self._call("execute", cancel, request))

    def describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        return cast(str | None, self._call("describe", cancel, request))

    def _call(self, method: str, cancel: Cancel, *arguments: object) -> Any:
        """A method of `RayDriver`. What it raises is raised here."""
        cancel.check()
        ours, theirs = Pipe()
        with ours:
            try:
                with theirs:
                    socket.send_fds(self._socket, [b"."], [theirs.fileno()])
                ours.send((method, cancel.background, arguments))
                while not ours.poll(0.1):
                    cancel.check()
                answer = ours.recv()
            except (EOFError, OSError):
                is_silent = self._driver.wait() == -signal.SIGALRM
                answer = ConnectionError(f"no answer for {SILENCE} s" if is_silent else "Ray ended the connection")
            except BaseException:
                with suppress(OSError):
                    ours.send("cancel")
                    ours.poll(TIME_TO_CLEAN_UP)
                raise
        if isinstance(answer, ConnectionError):
            raise (_lost if self._profile else _unreachable)(self._address, answer)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _pass_on_notes(self, note: Callable[[str], None]) -> None:
        with suppress(ConnectionError), self._socket.makefile() as lines:
            for line in lines:
                note(json.loads(line))


def serve(make_driver: Callable[[Callable[[str], None]], object]) -> None:
    """The child's end: answer calls until the command has gone."""
    parent = socket.socket(fileno=0)
    driver = make_driver(cache(lambda text: parent.sendall(f"{json.dumps(text)}\n".encode())))  # each note once
    with suppress(OSError):
        while pipes := socket.recv_fds(parent, 1, 1)[1]:
            threading.Thread(target=_answer, args=[driver, Connection(pipes[0])], daemon=True).start()
    os._exit(0)  # Ray ends a departed driver's tasks; its own farewell waits for a head that may be gone


def _answer(driver: object, pipe: "Connection[Any, Any]") -> None:
    """One call. Anything more on its pipe cancels it, and so does the pipe's closing."""
    from ray.exceptions import RayError

    def call() -> None:
        try:
            pipe.send(getattr(driver, method)(cancel, *arguments))
        except RayError as error:
            pipe.send(ConnectionError(summary(error)))
        except Exception as error:
            error.add_note(f"In Ray's driver:\n{traceback.format_exc()}")
            pipe.send(error)

    with pipe, ThreadPoolExecutor(1) as thread, suppress(EOFError, OSError):
        method, background, arguments = pipe.recv()
        cancel = Cancel(background=background)
        thread.submit(call)
        pipe.poll(None)
        cancel.set()


def summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _check_address(address: str) -> None:
    """Ray itself would try a closed port for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError(f"--ray needs Ray, which is an extra. To install it, {HOW_TO_INSTALL}.")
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
        raise _unreachable(address, error) from None


def _unreachable(address: str, reason: Exception) -> UnreachableError:
    return UnreachableError(
        f"No Ray cluster can be used at {address} ({reason}). Check the address with `ray status`, and run this on "
        "one of the cluster's machines, or give its ray:// address."
    )


def _lost(address: str, reason: Exception) -> UnreachableError:
    return UnreachableError(
        f"The Ray cluster at {address} was lost ({reason}). Run the command again when it is back: finished runs are "
        "kept."
    )
