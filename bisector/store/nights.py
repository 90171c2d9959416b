"""The history of the nightly check: a row per watched repro and nightly."""

from typing import NamedTuple

from bisector.store.database import Database


class Night(NamedTuple):
    day: str  # the nightly's date in ISO form, not the date of the check
    version: str
    outcome: str
    detail: str
    value: float | None = None  # of the repro's metric


class Nights:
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
