"""Runs at the start of each Python process of a repro, from a .pth file of the environment.

It gives each rank its own log, arms Python's stack dumps, imports patched packages from their folder, and notes what
was imported from where. It starts no thread, and traces only when told to: some bugs vanish under heavier watching.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _BuildFinder:
    """Whatever the repro does to its path, patches apply; and the receipt is written even if the process crashes."""

    def __init__(self, receipt: str) -> None:
        self._receipt = receipt
        self._patches = os.environ.get("BISECT_PATCHES", "")
        patched = os.listdir(self._patches) if self._patches else []
        self._patched = {name.partition(".")[0] for name in patched}
        if any(name.endswith(".dist-info") for name in patched):  # metadata is looked for on the path alone
            sys.path.insert(0, self._patches)
        self._watched = self._patched | set(os.environ.get("BISECT_MODULES", "").split())

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._watched:
            return None
        if name in self._patched and os.path.exists(os.path.join(self._patches, name + ".absent")):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        spec = PathFinder.find_spec(name, [self._patches] if name in self._patched else None)
        if spec is not None:
            with open(self._receipt, "a") as receipt:
                receipt.write(f"{name} {spec.origin or ''}\n")
        return spec if name in self._patched else None


def _take_own_log(rank: str) -> None:
    pipe = os.path.join(os.environ["BISECT_PIPES"], rank)
    if not os.path.exists(pipe):
        return
    # The two are one pipe, unless stdout is compared.
    pipes = {os.environ["BISECT_STDOUT_PIPE"]: pipe + ".out", os.environ["BISECT_MAIN_PIPE"]: pipe}
    for stream in (1, 2):
        # Output that the repro itself captures is left where it goes.
        path = pipes.get(str(os.fstat(stream).st_ino))
        if path:
            own = os.open(path, os.O_WRONLY)
            os.dup2(own, stream)
            os.close(own)


def _record_imports(name: str) -> None:
    files, standard = [], os.path.dirname(os.__file__)
    for module in list(sys.modules.values()):
        try:
            file = object.__getattribute__(module, "__dict__").get("__file__")  # does not wake lazy modules
        except AttributeError:
            continue
        if isinstance(file, str) and ("site-packages/" in file or not file.startswith(standard)):
            files.append(file)
    # A module that failed to import is no longer listed, so a version here shows that the import worked.
    version = getattr(sys.modules.get("torch"), "__version__", "")
    try:
        for ending, text in ((".modules", "\n".join(files)), (".version", str(version))):
            with open(name + ending, "w") as out:
                out.write(text)
    except OSError:
        pass


def _start() -> None:
    is_launcher = bool(os.environ.pop("BISECT_NOT_THE_REPRO", None))
    if is_launcher:
        # Collecting garbage is a quarter of the time of importing torch and leaving. Children are not affected.
        gc.disable()
        atexit.register(gc.freeze)
    rank = os.environ.get("LOCAL_RANK", "")
    if rank.isdigit() and "BISECT_IN_RANK" not in os.environ:
        os.environ["BISECT_IN_RANK"] = rank
        _take_own_log(rank)
    else:
        rank = ""
    name = os.path.join(os.environ["BISECT_PIPES"], f"{os.getpid()}.{rank}")
    if rank == "0":
        with open(name + ".group", "w") as group:
            group.write(os.environ.get("GROUP_RANK", ""))
    # Copies of the descriptors, so that the dumps still arrive when a test runner captures the streams.
    faulthandler.enable(os.dup(2))
    stack = os.open(name + ".stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), stack)
    atexit.register(_record_imports, name)
    sys.meta_path.insert(0, _BuildFinder(name + ".origins"))
    project = os.environ.get("BISECT_PROJECT")
    if project:  # last, so that a project that is no package can import itself, and hides nothing else
        sys.path += [folder for folder in (project, os.path.join(project, "src")) if os.path.isdir(folder)]
    if "BISECT_TRACE" in os.environ:
        __import__("bisect_trace").start(name + ".trace", is_launcher)


if __name__ == "bisect_watch" and "BISECT_PIPES" in os.environ:
    try:
        _start()
    except OSError:
        pass
