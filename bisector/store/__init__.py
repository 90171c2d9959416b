"""All lasting state, in one SQLite file."""

from bisector.store.database import Database
from bisector.store.tables import Facts, Observations, Runs

__all__ = ["Database", "Facts", "Observations", "Runs"]
