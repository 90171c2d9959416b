"""Note which Python code runs. Only a traced run loads this, and such a run is never a verdict.

Each piece of code is written down when it is first entered, so a crash, a hang or os._exit loses nothing.
"""

from __future__ import annotations

import dis
import os
import sys
import threading
import time
from types import CodeType, FrameType
from typing import Any

_SITE = "site-packages/"
_EXTENSIONS = (".so", ".pyd")
# torch.compile takes any frame that starts under it for the user's code, unless it seems to be Python's own.
_LEFT_ALONE = "<frozen importlib.bisect_trace>"


class _Tracer:
    def __init__(self, file: str, is_launcher: bool) -> None:
        self._out = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._is_launcher = is_launcher
        self._settled: dict[int, CodeType] = {}  # by id, because hashing code is slow; the value keeps the id taken
        self._on_import: dict[int, CodeType] = {}
        self._importing: Any = None  # the spec of the outermost import
        self._extensions: set[str] = set()

    def on_call(self, frame: FrameType, event: str, argument: object) -> None:
        if id(frame.f_code) not in self._settled:
            self.enter(frame)

    def on_start(self, code: CodeType, offset: int) -> object:
        self.enter(sys._getframe(1))
        return sys.monitoring.DISABLE if id(code) in self._settled else None  # type: ignore[attr-defined]

    def enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if code is dis.get_instructions.__code__:
            # torch.compile reads the bytecode of a function in place of calling it.
            code = frame.f_locals.get("x")  # type: ignore[assignment]
            if not isinstance(code, CodeType) or id(code) in self._settled:
                return
        is_importing = getattr(self._importing, "_initializing", False)
        if self._importing is not None and not is_importing:
            self._importing = None
            self.note_native_names()
        if _SITE not in code.co_filename:
            self._settled[id(code)] = code
        elif code.co_name == "<module>":
            self._importing = self._importing or frame.f_globals.get("__spec__")
            self.write("imported", code, self._settled)
        elif not (is_importing or self._is_launcher):
            self.write("called", code, self._settled)
        elif id(code) not in self._on_import:
            self.write("called_on_import", code, self._on_import)

    def write(self, what: str, code: CodeType, seen: dict[int, CodeType]) -> None:
        seen[id(code)] = code
        path = code.co_filename.rpartition(_SITE)[2]
        self.send(f"{what} {time.time():.4f} {code.co_firstlineno} {path}\n")

    def note_native_names(self) -> None:
        """Of extension modules and their classes. Reading `__dict__` wakes nothing lazy."""
        names: set[str] = set()
        for name, module in sorted(sys.modules.copy().items()):
            own = object.__getattribute__(module, "__dict__") if type(module) is type(sys) else {}
            file = str(own.get("__file__"))
            is_native = (_SITE in file and file.endswith(_EXTENSIONS)) or name.rpartition(".")[0] in self._extensions
            if is_native and name not in self._extensions:
                self._extensions.add(name)
                names.update(own)
                for value in list(own.values()):
                    names.update(type.__dict__["__dict__"].__get__(value) if issubclass(type(value), type) else ())
        self.send("native_names " + " ".join(names) + "\n")

    def send(self, line: str) -> None:
        try:
            os.write(self._out, line.encode(errors="replace"))
        except OSError:  # the process has closed every descriptor
            pass


def start(file: str, is_launcher: bool) -> None:
    for method in vars(_Tracer).values():
        if hasattr(method, "__code__") and hasattr(method.__code__, "replace"):
            method.__code__ = method.__code__.replace(co_filename=_LEFT_ALONE)
    tracer = _Tracer(file, is_launcher)
    monitoring = getattr(sys, "monitoring", None)
    if monitoring:  # this also sees the threads that native code starts
        monitoring.use_tool_id(4, "bisect")
        monitoring.register_callback(4, monitoring.events.PY_START, tracer.on_start)
        monitoring.set_events(4, monitoring.events.PY_START)
    else:
        threading.settrace(tracer.on_call)
        sys.settrace(tracer.on_call)
