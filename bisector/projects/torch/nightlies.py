"""PyTorch's index serves nightlies long after it stops listing them, so their file names are guessed."""

import datetime as dt
from collections.abc import Sequence

from bisector.index.catalog import Nightlies, Target
from bisector.index.indexes import Index
from bisector.index.names import Listed, WheelName, best_fit, numbers
from bisector.machine import Platform
from bisector.model.build import Build
from bisector.model.errors import MachineError
from bisector.projects.torch.history import likely_bases, was_built

MOST_REQUESTS = 500  # for unlisted nightlies, in one command
MOST_GUESSES = 8  # for one day
_NEARBY = dt.timedelta(days=45)
_MANYLINUX_MOVE = (dt.date(2024, 11, 1), dt.date(2025, 6, 30))  # variant by variant

_Shape = tuple[str | None, str, str, str]  # the local, Python, ABI and platform tags


class TorchNightlies(Nightlies):
    def __init__(self, index: Index, remembered: Sequence[Listed] = ()) -> None:
        super().__init__(index, "torch", remembered)
        self._first_listed: dict[str, dt.date] = {}
        self._asked: set[str] = set()
        self._searched: set[tuple[dt.date, Target]] = set()

    def may_be_unlisted(self, date: dt.date, target: Target) -> bool:
        if target.variant not in self._first_listed:
            self._first_listed[target.variant] = min(self.listed_dates(target.variant), default=dt.date.today())
        return (
            self.index.hides_old_files
            and self.known(date, target) is None
            and date < self._first_listed[target.variant]
            and (date, target) not in self._searched
            and was_built(date, target.python, target.variant)
        )

    def find(self, date: dt.date, target: Target, base: str | None = None) -> Build | None:
        with self._lock:
            if self.may_be_unlisted(date, target):
                self._search(date, target, base)
            return super().find(date, target, base)

    def _search(self, date: dt.date, target: Target, base: str | None) -> None:
        offers = self._offers(target.variant)
        fitting = (best_fit(day, target.python, target.platform) for day in offers.values())
        known = [offer.name for offer in fitting if offer]
        for filename in guess_names(date, target.python, target.variant, target.platform, known, base):
            self._asked.add(filename)
            if len(self._asked) > MOST_REQUESTS:
                raise MachineError(
                    f"Gave up looking for unlisted nightlies on {self.index.name} after {MOST_REQUESTS} requests: too "
                    "many in this window are gone. Bisect releases instead, or choose a later window."
                )
            if found := self.index.unlisted(filename, target.variant):
                offers.setdefault(date, []).append(found)
                break
        self._searched.add((date, target))


def guess_names(
    date: dt.date, python: str, variant: str, platform: Platform, known: Sequence[WheelName], base: str | None = None
) -> list[str]:
    """The likeliest first. `known` are nightlies of this Python and variant; `base` is what the user said."""
    dated = sorted((name.date, name) for name in known if name.date and abs(name.date - date) <= _NEARBY)
    earlier = [name for day, name in dated if day < date][-1:]
    later = [name for day, name in dated if day > date][:1]
    neighbours = earlier + later
    bases = [name.base for name in neighbours]
    shapes: list[_Shape] = [(name.local, name.python, name.abi, name.platform) for name in neighbours]
    if not (earlier and later and bases[0] == bases[1]):
        # Versions only grow, so a neighbour's base bounds this day's.
        bases += [
            likely
            for likely in likely_bases(date)
            if all(numbers(name.base) <= numbers(likely) for name in earlier)
            and all(numbers(likely) <= numbers(name.base) for name in later)
        ]
    if not (earlier and later):
        shapes += _usual_shapes(date, python, variant, platform)
    # Where a day has two base versions, the higher one counts.
    ordered = dict.fromkeys([*filter(None, [base]), *sorted(bases, key=numbers, reverse=True)])
    return [
        f"torch-{version}.dev{date:%Y%m%d}{'+' + local if local else ''}-{'-'.join(tags)}.whl"
        for local, *tags in dict.fromkeys(shapes)
        for version in ordered
    ][:MOST_GUESSES]


def _usual_shapes(date: dt.date, python: str, variant: str, platform: Platform) -> list[_Shape]:
    tag = "cp" + python.replace(".", "")
    abi = tag + "m" if python == "3.7" else tag
    if platform.system == "darwin":
        oldest = "11_0" if platform.arch == "arm64" else "10_9"
        return [(None, tag, "none", f"macosx_{oldest}_{platform.arch}"), (None, tag, abi, "macosx_14_0_arm64")]
    families = ["manylinux_2_28"] * (date >= _MANYLINUX_MOVE[0]) + ["linux"] * (date <= _MANYLINUX_MOVE[1])
    untagged = platform.arch == "aarch64" and variant == "cpu" and date <= _MANYLINUX_MOVE[1]
    local_tags = [variant, None] if untagged else [variant]
    return [(local, tag, abi, f"{family}_{platform.arch}") for family in families for local in local_tags]
