"""Bound what runs leave behind. Reports are never removed."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bisector.store.database import Database

MOST_OBSERVATION_BYTES = 256 * 2**20
MOST_RUNS_WITH_LOGS = 200
MOST_TRIES_WITH_LOGS = 1000


def forget_old_runs(database: Database, state_dir: Path) -> None:
    if database.path.stat().st_size > MOST_OBSERVATION_BYTES:
        forget_observations(database, MOST_OBSERVATION_BYTES)
    _keep_newest(state_dir.glob("runs/*/logs"), MOST_RUNS_WITH_LOGS)
    _keep_newest(state_dir.glob("tries/logs/*"), MOST_TRIES_WITH_LOGS)


def forget_observations(database: Database, most_bytes: int) -> None:
    """A key's go together: without its one old failure, a flaky build would look like a passing one."""
    database.query(
        """DELETE FROM observations WHERE key IN (
            SELECT key FROM (
                SELECT key, sum(sum(length(data))) OVER (ORDER BY max(id) DESC) AS total FROM observations GROUP BY key
            ) WHERE total > ?
        )""",
        most_bytes,
    )


def _keep_newest(folders: Iterable[Path], count: int) -> None:
    with suppress(FileNotFoundError):  # another command is at it too
        for folder in sorted(folders, key=lambda each: each.stat().st_mtime)[:-count]:
            shutil.rmtree(folder, ignore_errors=True)
