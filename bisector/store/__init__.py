"""All lasting state, in one SQLite file."""

from bisector.store.database import Database
from bisector.store.facts import Facts
from bisector.store.observations import Observations
from bisector.store.runs import Runs

__all__ = ["Database", "Facts", "Observations", "Runs"]
