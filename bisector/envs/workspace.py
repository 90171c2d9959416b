"""One command's scratch space. Its lock tells others that the owner lives; a dead owner's leftovers are removed."""

import glob
import os
import re
import shutil
import signal
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.store.locks import file_lock, try_lock

OWNER_VARIABLE = "BISECT_OWNER"  # marks processes, so that a later command can end those of a killed one
_LONGEST_TEMPORARY_ROOT = 24


class Workspace:
    def __init__(self, layout: CacheLayout) -> None:
        self.owner = uuid.uuid4().hex[:10]
        self.root = layout.work / self.owner
        self.owner_lock = self.root / "owner" / "lock"
        self._layout = layout
        self._held = ExitStack()
        with self._turn():
            self._held.enter_context(file_lock(self.owner_lock, Cancel()))

    def close(self) -> None:
        with self._turn():
            self._held.close()  # first, because NFS cannot remove a folder that holds an open file
            remove_tree(self.root)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = Path(tempfile.mkdtemp(dir=self.root))
        try:
            yield path
        finally:
            remove_tree(path)

    def discard(self, tree: Path) -> None:
        """Remove a folder of the cache, so that nobody ever sees half of it."""
        with self.folder() as bin_folder, suppress(FileNotFoundError):
            tree.rename(bin_folder / "discarded")

    def sweep(self, remove_containers: Callable[[str], None]) -> None:
        with self._turn():
            for other in self._layout.work.iterdir():
                with try_lock(other / "owner" / "lock", shared=True) as abandoned:
                    if not abandoned:
                        continue
                remove_marked(other.name)
                remove_containers(other.name)
                remove_tree(other)

    def _turn(self) -> AbstractContextManager[None]:
        return file_lock(self._layout.lock_file("workspaces"), Cancel())


def temporary_root() -> Path:
    """Runs put sockets below it, and a socket's whole path must fit 104 bytes. macOS's own folder takes 48."""
    usual = tempfile.gettempdir()
    return Path(usual if len(os.fsencode(usual)) <= _LONGEST_TEMPORARY_ROOT else "/tmp")


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # a repro may leave folders that it made read-only
        for folder, children, _ in os.walk(path):
            for child in (Path(folder, name) for name in children):
                if not child.is_symlink():
                    with suppress(OSError):
                        child.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def remove_marked(owner: str) -> None:
    """The processes and temporary folders of an owner, or of one of its jobs, whose mark is "<owner>.<number>"."""
    mark = re.compile(rf"(?:^|\0){OWNER_VARIABLE}={re.escape(owner)}[\0.]".encode())
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.search(environ.read_bytes()):
                os.kill(int(environ.parent.name), signal.SIGKILL)
    for folder in temporary_root().glob(f"bisect-{glob.escape(owner)}[-.]*"):
        remove_tree(folder)
