"""Shared and exclusive file locks. The system frees them when a process dies, however it dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bisector.model.cancel import Cancel


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Whether the lock was free. It is held for the block if so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Without O_CREAT first: Linux refuses that flag on another user's file in a shared folder.
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        yield free
    finally:
        os.close(descriptor)


@contextmanager
def file_lock(path: Path, cancel: Cancel, *, shared: bool = False) -> Iterator[None]:
    while True:
        with try_lock(path, shared=shared) as held:
            if held:
                yield
                return
        cancel.sleep(0.03)
