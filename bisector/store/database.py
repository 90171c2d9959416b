"""The connection: versioning, transactions, and SQLite's errors as messages."""

import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError
from bisector.store.file_systems import shared_file_system
from bisector.store.locks import file_lock
from bisector.store.schema import MIGRATIONS


class Database:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, path: Path, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> None:
        self.path = path
        self._lock = threading.RLock()
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explained():
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            self._migrate(migrations)
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(sql, values).fetchall()

    def insert(self, sql: str, *values: object) -> int:
        with self._lock, self._explained():
            return self._connection.execute(sql, values).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.rollback()

    def verify(self) -> None:
        """Read the whole file, and raise if it is damaged."""
        verdict = self.query("PRAGMA quick_check")[0][0]
        if verdict != "ok":
            raise self._damaged(verdict)

    @staticmethod
    def pack(text: str) -> bytes:
        """Compress a value. zlib's checksum also keeps a damaged row from being believed."""
        return zlib.compress(text.encode())

    def unpack(self, data: bytes) -> bytes:
        try:
            return zlib.decompress(data)
        except (zlib.error, TypeError) as error:
            raise self._damaged(error) from None

    def _migrate(self, migrations: Sequence[Sequence[str]]) -> None:
        is_current = self._version(len(migrations)) == len(migrations)
        # WAL's index is shared memory, which two machines cannot share: they would damage the file.
        is_shared = shared_file_system(self.path) is not None
        if is_current and not (is_shared and self.query("PRAGMA journal_mode")[0][0] == "wal"):
            return
        # Switching the journal does not wait for other processes, so they take turns here.
        with file_lock(self.path.with_suffix(".lock"), Cancel()):
            self.query(f"PRAGMA journal_mode = {'DELETE' if is_shared else 'WAL'}")
            with self.transaction():
                for statements in migrations[self._version(len(migrations)) :]:
                    for statement in statements:
                        self.query(statement)
                self.query(f"PRAGMA user_version = {len(migrations)}")

    def _version(self, newest: int) -> int:
        version: int = self.query("PRAGMA user_version")[0][0]
        if version > newest:
            raise MachineError(
                f"{self.path} was written by a newer torch-bisector (format {version}; this one reads up to {newest}) "
                "and was left untouched. Upgrade torch-bisector, or use another --home."
            )
        return version

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE"):
                raise MachineError.disk_full(self.path) from None
            if name.startswith(("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR")):
                raise MachineError(
                    f"The database {self.path} cannot be used ({error}). Check that its folder is writable, has "
                    "free space and allows file locks, or use another --home."
                ) from None
            raise self._damaged(error) from None

    def _damaged(self, error: object) -> MachineError:
        return MachineError(
            f"The database {self.path} is damaged ({error}) and was left untouched. Restore it from a backup, or move "
            "it away to start over; reports and cached builds stay."
        )
