"""Which day of the replay brings what."""

from dataclasses import dataclass
from datetime import date, timedelta

from bisector.model.errors import UsageError

FIRST_DAY = date(2023, 1, 11)
DEFAULT_NIGHTS = 19
FEWEST_NIGHTS = 8
MOST_NIGHTS = 1000


@dataclass(frozen=True)
class Plan:
    days: tuple[date, ...]
    first_bad: date
    missing: date | None = None  # has a commit on the nightly branch, but no wheel
    broken: date | None = None  # has a wheel in which `import torch` fails

    @classmethod
    def of(cls, nights: int = DEFAULT_NIGHTS) -> "Plan":
        if not FEWEST_NIGHTS <= nights <= MOST_NIGHTS:
            raise UsageError(
                f"A replay cannot have {nights} nights. Give --nights a number from {FEWEST_NIGHTS} to {MOST_NIGHTS}."
            )
        days = tuple(FIRST_DAY + timedelta(number) for number in range(nights))
        first_bad = 3 if nights <= DEFAULT_NIGHTS else nights * 3 // 8
        broken = max((nights - 2) // 2, first_bad + 2)  # the middle wheel, where halving lands first
        missing = max(nights * 3 // 4, broken + 1)
        return cls(days, days[first_bad], days[missing], days[broken])

    @property
    def published(self) -> tuple[date, ...]:
        return tuple(day for day in self.days if day != self.missing)


def version_of(day: date) -> str:
    return f"2.0.0.dev{day:%Y%m%d}+cpu.replay"
