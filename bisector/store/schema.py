"""The database's layout. Its version is the number of migrations applied: add to the list, and never edit it."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE observations (
            id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, reusable INTEGER NOT NULL, data BLOB NOT NULL
        )""",
        "CREATE INDEX observations_by_key ON observations (key)",
        "CREATE TABLE runs (id TEXT PRIMARY KEY, saved REAL NOT NULL, folder TEXT NOT NULL, data BLOB NOT NULL)",
        "CREATE TABLE facts (kind TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (kind, key))",
        """CREATE TABLE nights (
            scope TEXT NOT NULL, watch TEXT NOT NULL, day TEXT NOT NULL, version TEXT NOT NULL, outcome TEXT NOT NULL,
            detail TEXT NOT NULL, value REAL, PRIMARY KEY (scope, watch, day)
        ) WITHOUT ROWID""",
    ),
)
