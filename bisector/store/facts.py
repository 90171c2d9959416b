"""Small JSON values by kind and key: what a wheel holds, how its dependencies were resolved, what to keep."""

import json
from collections.abc import Callable
from typing import Any

from bisector.store.database import Database


class Facts:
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
