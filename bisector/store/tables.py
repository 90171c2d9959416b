"""The tables: facts, observations, finished runs and checked nights."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bisector.model.errors import UsageError
from bisector.model.observation import Observation
from bisector.model.redaction import Redactor
from bisector.model.result import Result
from bisector.store.database import Database


class Facts:
    """Small JSON values by kind and key: what a wheel holds, how its dependencies were resolved, what to keep."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database = database
        self._kind = kind

    def get(self, key: str) -> Any:
        rows = self._database.query("SELECT data FROM facts WHERE kind = ? AND key = ?", self._kind, key)
        return json.loads(self._database.unpack(rows[0][0])) if rows else None

    def all(self) -> dict[str, Any]:
        rows = self._database.query("SELECT key, data FROM facts WHERE kind = ?", self._kind)
        return {key: json.loads(self._database.unpack(data)) for key, data in rows}

    def put(self, key: str, value: object) -> None:
        data = self._database.pack(json.dumps(value))
        self._database.query("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", self._kind, key, data)

    def update(self, key: str, change: Callable[[Any], object]) -> Any:
        """Replace the value (None if absent) with `change(value)`, safely beside other processes."""
        with self._database.transaction():
            value = change(self.get(key))
            self.put(key, value)
        return value

    def drop(self, key: str) -> None:
        self._database.query("DELETE FROM facts WHERE kind = ? AND key = ?", self._kind, key)

    def clear(self) -> None:
        self._database.query("DELETE FROM facts WHERE kind = ?", self._kind)


class Observations:
    """The append-only list of what happened, per key."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: str, observation: Observation, *, reusable: bool) -> int:
        """Store it at once. Ids grow with time."""
        data = self._database.pack(observation.model_dump_json())
        sql = "INSERT INTO observations (key, reusable, data) VALUES (?, ?, ?)"
        return self._database.insert(sql, key, reusable, data)

    def set_reusable(self, observation_id: int, is_reusable: bool) -> None:
        self._database.query("UPDATE observations SET reusable = ? WHERE id = ?", is_reusable, observation_id)

    def reusable(self, key: str) -> list[tuple[int, Observation]]:
        rows = self._database.query("SELECT id, data FROM observations WHERE key = ? AND reusable ORDER BY id", key)
        return [(row_id, Observation.model_validate_json(self._database.unpack(data))) for row_id, data in rows]


class Runs:
    """Finished bisections, and the folders that hold their reports."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, result: Result, folder: Path) -> None:
        data = self._database.pack(result.model_dump_json())
        sql = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)"
        self._database.query(sql, result.id, time.time(), str(folder), data)

    def ids(self) -> list[str]:
        """The latest first."""
        return [row[0] for row in self._database.query("SELECT id FROM runs ORDER BY saved DESC")]

    def load(self, run_id: str | None = None) -> tuple[Result, Path]:
        """The run with this id or its unique beginning; without one, the latest."""
        ids = self.ids()
        if not ids:
            raise UsageError("No run is stored under this home. Make one with `bisect run REPRO`, or check --home.")
        matching = ids[:1] if run_id is None else [known for known in ids if known.startswith(run_id)]
        if len(matching) != 1:
            problem = "Several runs begin with" if matching else "No run has the id"
            raise UsageError(f"{problem} {run_id!r}. The latest are: {', '.join((matching or ids)[:5])}.")
        return self.get(matching[0])

    def get(self, run_id: str) -> tuple[Result, Path]:
        """By one of `ids`."""
        ((folder, data),) = self._database.query("SELECT folder, data FROM runs WHERE id = ?", run_id)
        # The first release stored the passwords in requirements.
        return Redactor(()).model(Result.model_validate_json(self._database.unpack(data))), Path(folder)


class Night(NamedTuple):
    day: str  # the nightly's date in ISO form, not the date of the check
    version: str
    outcome: str
    detail: str
    value: float | None = None  # of the repro's metric


class Nights:
    """The history of the nightly check: a row per watched repro and nightly."""

    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope

    def put(self, watch: str, night: Night) -> None:
        """A later check of the same nightly replaces the earlier."""
        self._database.query("INSERT OR REPLACE INTO nights VALUES (?, ?, ?, ?, ?, ?, ?)", self._scope, watch, *night)

    def of(self, watch: str) -> list[Night]:
        """Oldest first."""
        sql = "SELECT day, version, outcome, detail, value FROM nights WHERE scope = ? AND watch = ? ORDER BY day"
        return list(map(Night._make, self._database.query(sql, self._scope, watch)))
