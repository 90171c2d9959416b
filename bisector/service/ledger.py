"""One config's part of the database."""

from pathlib import Path

from pydantic import BaseModel

from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.repro import NightlyConfig
from bisector.service.state import Standing
from bisector.store import Database, Facts, Runs
from bisector.store.tables import Night, Nights


class Sent(BaseModel):
    """What an issue was last brought up to."""

    number: int
    url: str
    digest: str


class Ledger:
    def __init__(self, database: Database, config: NightlyConfig) -> None:
        self.scope = _scope(Facts(database, "config"), config)
        self.nights = Nights(database, self.scope)
        self.runs = Runs(database)
        self._database = database
        self._standings = Facts(database, f"standing {self.scope}")
        self._sent = Facts(database, f"sent {self.scope} {config.github.repo if config.github else ''}")
        self._recalled = Facts(database, f"recalled {self.scope}")
        self.standings = {key: Standing.model_validate(value) for key, value in self._standings.all().items()}
        self.sent = {marker: Sent.model_validate(value) for marker, value in self._sent.all().items()}

    def standing(self, key: str) -> Standing:
        return self.standings.get(key) or Standing()

    def save(self, key: str, standing: Standing, night: Night | None = None) -> None:
        with self._database.transaction():
            self._standings.put(key, standing.model_dump(mode="json"))
            if night:
                self.nights.put(key, night)
        self.standings[key] = standing

    def mark_sent(self, marker: str, sent: Sent) -> None:
        self._sent.put(marker, sent.model_dump())
        self.sent[marker] = sent

    def has_recalled(self, repo: str) -> bool:
        return bool(self._recalled.get(repo))

    def mark_recalled(self, repo: str) -> None:
        self._recalled.put(repo, True)

    def result(self, run: str | None) -> Result | None:
        try:
            return self.runs.load(run)[0] if run else None
        except UsageError:
            return None


def _scope(known: Facts, config: NightlyConfig) -> str:
    """Configs that share a home have their own state. One that was moved or copied takes its state along."""
    path, text = config.path, digest(config.path.read_bytes())
    records = known.all()
    earlier = (
        record["scope"]
        for place, record in records.items()
        if (old := Path(place)).name == path.name and (record["text"] == text or not old.exists())
    )
    scope: str = records[str(path)]["scope"] if str(path) in records else next(earlier, digest(path)[:12])
    if records.get(str(path)) != (record := {"scope": scope, "text": text}):
        known.put(str(path), record)
    return scope
