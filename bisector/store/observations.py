"""The append-only list of what happened, per key."""

from bisector.model.observation import Observation
from bisector.store.database import Database


class Observations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: str, observation: Observation, *, reusable: bool) -> int:
        """Store it at once. Ids grow with time."""
        data = self._database.pack(observation.model_dump_json())
        sql = "INSERT INTO observations (key, reusable, data) VALUES (?, ?, ?)"
        return self._database.insert(sql, key, reusable, data)

    def allow_reuse(self, observation_id: int) -> None:
        """For a failure that looked like the machine's fault, once it is known to be the build's."""
        self._database.query("UPDATE observations SET reusable = 1 WHERE id = ?", observation_id)

    def reusable(self, key: str) -> list[tuple[int, Observation]]:
        rows = self._database.query("SELECT id, data FROM observations WHERE key = ? AND reusable ORDER BY id", key)
        return [(row_id, Observation.model_validate_json(self._database.unpack(data))) for row_id, data in rows]
