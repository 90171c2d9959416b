"""The two sides of a boundary."""

from enum import IntEnum


class Side(IntEnum):
    """An index into any pair that is in order of time."""

    BEFORE = 0
    AFTER = 1

    @property
    def other(self) -> "Side":
        return Side(1 - self)
