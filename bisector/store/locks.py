"""Shared and exclusive file locks. The system frees them when a process dies, however it dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Whether the lock was free. It is held for the block if so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = _open(path)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        except OSError as error:
            raise MachineError(
                f"The file system does not let {path} be locked ({error.strerror}). Point --home at a local disk, or "
                "have locks turned on for that mount (NFS needs its lock service, and Lustre the option `flock`)."
            ) from None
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


def _open(path: Path) -> int:
    """For writing where that is allowed, because NFS gives an exclusive lock on no other file."""
    try:
        # Without O_CREAT first: Linux refuses that flag on another user's file in a shared folder.
        return os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        return os.open(path, os.O_RDONLY)
