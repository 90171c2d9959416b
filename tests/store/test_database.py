import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from bisector.model.errors import MachineError
from bisector.model.observation import Observation
from bisector.store import Database, Facts, Observations
from bisector.store.schema import MIGRATIONS

PASSED = Observation(version="2.0.0", outcome="passed")
LATER = (*MIGRATIONS, ("ALTER TABLE observations ADD COLUMN remark TEXT",))


@pytest.fixture
def path(tmp_path):
    with Database(tmp_path / "bisect.sqlite") as database:
        Observations(database).add("key", PASSED, reusable=True)
    return database.path


def version_of(path):
    with sqlite3.connect(path) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_a_migration_keeps_what_was_stored(path):
    with Database(path, LATER) as database:
        assert Observations(database).reusable("key") == [(1, PASSED)]
        assert database.query("SELECT remark FROM observations") == [(None,)]
    assert version_of(path) == len(LATER)


def test_a_migration_that_fails_changes_nothing(path):
    with pytest.raises(MachineError):
        Database(path, (*MIGRATIONS, ("DELETE FROM observations", "NOT SQL")))
    assert version_of(path) == len(MIGRATIONS)
    with Database(path) as database:
        assert Observations(database).reusable("key") == [(1, PASSED)]


def test_a_newer_database_is_refused_untouched(path):
    with Database(path, LATER):
        pass
    before = path.read_bytes()
    with pytest.raises(MachineError, match="newer torch-bisector"):
        Database(path)
    assert path.read_bytes() == before


def test_a_suspect_observation_is_reused_only_once_allowed(path):
    with Database(path) as database:
        observations = Observations(database)
        suspect = observations.add("other", PASSED, reusable=False)
        assert observations.reusable("other") == []
        observations.set_reusable(suspect, True)
        assert observations.reusable("other") == [(suspect, PASSED)]


def test_many_connections_create_and_update_at_once(tmp_path):
    def count(_):
        with Database(tmp_path / "new.sqlite") as database:
            return Facts(database, "counter").update("key", lambda old: (old or 0) + 1)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(count, range(24))) == list(range(1, 25))
