"""Finished bisections, and the folders that hold their reports."""

import time
from pathlib import Path

from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.store.database import Database


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, result: Result, folder: Path) -> None:
        data = self._database.pack(result.model_dump_json())
        sql = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)"
        self._database.query(sql, result.id, time.time(), str(folder), data)

    def load(self, run_id: str | None = None) -> tuple[Result, Path]:
        """The run with this id or its unique beginning; without one, the latest."""
        ids = [row[0] for row in self._database.query("SELECT id FROM runs ORDER BY saved DESC")]
        if not ids:
            raise UsageError("No run is stored under this home. Make one with `bisect run REPRO`, or check --home.")
        matching = ids[:1] if run_id is None else [known for known in ids if known.startswith(run_id)]
        if len(matching) != 1:
            problem = "Several runs begin with" if matching else "No run has the id"
            raise UsageError(f"{problem} {run_id!r}. The latest are: {', '.join((matching or ids)[:5])}.")
        ((folder, data),) = self._database.query("SELECT folder, data FROM runs WHERE id = ?", matching[0])
        return Result.model_validate_json(self._database.unpack(data)), Path(folder)
