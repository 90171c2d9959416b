"""Runs as `sitecustomize` in each Python process of a repro.

It gives each rank its own log, arms Python's stack dumps, and notes at exit what was imported. It traces nothing and
starts no thread: some bugs vanish under heavier watching.
"""

import atexit
import faulthandler
import gc
import os
import sys


def _take_own_log(rank: str) -> None:
    pipe = os.path.join(os.environ["BISECT_PIPES"], rank)
    if not os.path.exists(pipe):
        return
    own = os.open(pipe, os.O_WRONLY)
    for stream in (1, 2):
        # Output that the repro itself captures is left where it goes.
        if str(os.fstat(stream).st_ino) == os.environ["BISECT_MAIN_PIPE"]:
            os.dup2(own, stream)
    os.close(own)


def _record_imports(name: str) -> None:
    files = []
    for module in list(sys.modules.values()):
        try:
            file = object.__getattribute__(module, "__dict__").get("__file__")  # does not wake lazy modules
        except AttributeError:
            continue
        if isinstance(file, str) and "site-packages/" in file:
            files.append(file.rpartition("site-packages/")[2])
    # A module that failed to import is no longer listed, so a version here shows that the import worked.
    version = getattr(sys.modules.get("torch"), "__version__", "")
    try:
        for ending, text in ((".modules", "\n".join(files)), (".version", str(version))):
            with open(name + ending, "w") as out:
                out.write(text)
    except OSError:
        pass


def _start() -> None:
    if os.environ.pop("BISECT_NOT_THE_REPRO", None):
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
    # Copies of the descriptors, so that the dumps still arrive when a test runner captures the streams.
    faulthandler.enable(os.dup(2))
    stack = os.open(name + ".stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(int(os.environ["BISECT_STACK_SIGNAL"]), stack)
    atexit.register(_record_imports, name)


if __name__ == "sitecustomize" and "BISECT_PIPES" in os.environ:
    try:
        _start()
    except OSError:
        pass
