"""One config's part of the database."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.model.redaction import Redactor
from bisector.model.result import Result
from bisector.repro import NightlyConfig, Repro
from bisector.service.state import Incident, ReproState, WatchedRepro
from bisector.store import Database, Facts, Runs
from bisector.store.tables import Night, Nights


class PostedIssue(BaseModel):
    """What an issue was last brought up to."""

    number: int
    url: str
    digest: str


class ServiceStore:
    """What it saves is redacted, and so is what it loads, since the first release stored some secrets."""

    def __init__(self, database: Database, config: NightlyConfig, repros: Sequence[WatchedRepro]) -> None:
        self._database = database
        self._repo = config.github.repo if config.github else ""
        self._digests = {watched.key: watched.digest for watched in repros}
        self._secrets = {each.key: each.repro.secrets for each in repros if isinstance(each.repro, Repro)}
        self._configs = Facts(database, "config")
        with database.transaction():
            self.scope = self._scope_of(config.id, config.path) if config.id else self._find_scope(config.path)
        self.nights = Nights(database, self.scope)
        self.runs = Runs(database)
        self.notified = self._notified_of(self.scope)  # by address: the events that it has been told of
        self._recalled = Facts(database, f"recalled {self.scope}")
        self.states = {key: self._redacted(key, state) for key, state in self._load(self.scope).items()}
        posted = self._posted_of(self.scope).all()
        self.posted = {marker: PostedIssue.model_validate(value) for marker, value in posted.items()}

    def state(self, key: str) -> ReproState:
        return self.states.get(key) or ReproState()

    def save(self, key: str, state: ReproState, nights: Sequence[Night] = ()) -> None:
        self.states[key] = self._redacted(key, state)
        with self._database.transaction():
            self._states_of(self.scope).put(key, state.model_dump(mode="json"))
            for night in nights:
                self.nights.put(key, night._replace(detail=self.redactor(key).text(night.detail)))

    def mark_posted(self, marker: str, issue: PostedIssue) -> None:
        self._posted_of(self.scope).put(marker, issue.model_dump())
        self.posted[marker] = issue

    def issue_url(self, incident: Incident) -> str | None:
        sent = self.posted.get(incident.marker or "")
        return sent.url if sent else None

    def has_recalled(self, repo: str) -> bool:
        return bool(self._recalled.get(repo))

    def mark_recalled(self, repo: str) -> None:
        self._recalled.put(repo, True)

    def result(self, key: str, run: str | None) -> Result | None:
        try:
            return self.redactor(key).model(self.runs.load(run)[0]) if run else None
        except UsageError:
            return None

    def redactor(self, key: str) -> Redactor:
        return Redactor(os.environ.get(name, "") for name in self._secrets.get(key, ()))

    def foreign_markers(self) -> set[str]:
        """Of the issues that other configs in this home keep for repros which this one does not have."""
        scopes = {record["scope"] for place, record in self._configs.all().items() if Path(place).exists()}
        states = [pair for scope in scopes - {self.scope} for pair in self._load(scope).items()]
        theirs = [state for key, state in states if not self._is_same_repro(key, state)]
        own, foreign = (
            {incident.marker for state in each for incident in state.incidents if incident.marker}
            for each in (self.states.values(), theirs)
        )
        return foreign - own

    def _redacted(self, key: str, state: ReproState) -> ReproState:
        redactor = self.redactor(key)
        state.detail = redactor.text(state.detail)
        state.not_current = state.not_current and redactor.text(state.not_current)
        for incident in state.incidents:
            incident.failure = redactor.model(incident.failure)
            incident.changed_to = incident.changed_to and redactor.model(incident.changed_to)
        return state

    def _scope_of(self, name: str, path: Path) -> str:
        """For a config with an `id`, wherever it lies. It keeps the state that it had before it was given one."""
        by_id, own = Facts(self._database, "config id"), self._configs.get(str(path))
        scopes = by_id.all()
        if name not in scopes:
            scopes[name] = own["scope"] if own and own["scope"] not in scopes.values() else digest("id", name)[:12]
            by_id.put(name, scopes[name])
        if own != (record := {"scope": scopes[name], "text": digest(path.read_bytes())}):
            self._configs.put(str(path), record)
        return str(scopes[name])

    def _find_scope(self, path: Path) -> str:
        """Each config has its own state. One that was moved takes its state along, and a copy starts with a copy."""
        records, text, natural = self._configs.all(), digest(path.read_bytes()), digest(path)[:12]
        own = records.pop(str(path), None)
        in_use = {record["scope"] for place, record in records.items() if Path(place).exists()}
        source = own["scope"] if own else self._predecessor(path, text, records)
        # The first release gave two configs with one name and text the same scope. The one that had it first keeps it.
        if source and (source not in in_use or (own and source == natural)):
            scope: str = source
        else:
            taken = sorted(record["scope"] for record in records.values())
            scope = digest(path, taken)[:12] if natural in taken else natural
            if source:
                self._copy(source, scope)
        if own != (record := {"scope": scope, "text": text}):
            self._configs.put(str(path), record)
        return scope

    def _predecessor(self, path: Path, text: str, records: dict[str, dict[str, str]]) -> str | None:
        """The scope of the config that this one was moved or copied from: of several, the one checked last."""
        found = []
        for place, record in records.items():
            states = self._load(record["scope"]) if Path(place).name == path.name else {}
            has_same_text, is_gone = record["text"] == text, not Path(place).exists()
            shares_a_repro = any(self._is_same_repro(key, state) for key, state in states.items())
            if states and has_same_text + is_gone + shares_a_repro >= 2:  # any one of them happens by chance
                days = [str(state.checked.date) for state in states.values() if state.checked]
                found.append((max(days, default=""), record["scope"]))
        return max(found)[1] if found else None

    def _copy(self, source: str, scope: str) -> None:
        """The repros that are the same in both. Their data may not be, so each is run again."""
        posted = self._posted_of(source).all()
        for address, events in self._notified_of(source).all().items():
            self._notified_of(scope).put(address, events)
        for key, state in self._load(source).items():
            if self._is_same_repro(key, state):
                self._states_of(scope).put(key, {**state.model_dump(mode="json"), "settled": False})
                for night in Nights(self._database, source).of(key):
                    Nights(self._database, scope).put(key, night)
                for marker in posted.keys() & {incident.marker for incident in state.incidents}:
                    self._posted_of(scope).put(marker, posted[marker])

    def _is_same_repro(self, key: str, state: ReproState) -> bool:
        return self._digests.get(key) == state.digest

    def _load(self, scope: str) -> dict[str, ReproState]:
        return {key: ReproState.model_validate(value) for key, value in self._states_of(scope).all().items()}

    def _states_of(self, scope: str) -> Facts:
        return Facts(self._database, f"standing {scope}")

    def _posted_of(self, scope: str) -> Facts:
        return Facts(self._database, f"sent {scope} {self._repo}")

    def _notified_of(self, scope: str) -> Facts:
        return Facts(self._database, f"notified {scope}")
