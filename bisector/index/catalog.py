"""The nightlies and the releases that an index has, for a Python, a variant and a platform."""

import datetime as dt
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from bisector.index.indexes import Index
from bisector.index.names import Listed, best_fit
from bisector.machine import Platform
from bisector.model.build import Build
from bisector.model.errors import MachineError
from bisector.projects.torch.guess import guess_names
from bisector.projects.torch.history import was_built

MOST_REQUESTS = 500  # for unlisted nightlies, in one command


@dataclass(frozen=True)
class Target:
    """What a wheel must be built for."""

    python: str
    variant: str
    platform: Platform

    def build(self, offers: Sequence[Listed]) -> Build | None:
        best = best_fit(offers, self.python, self.platform)
        return best and Build(best.name.version, self.python, self.variant, best.name.date, best.wheel)


class Releases:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._by_version: dict[tuple[str, bool], dict[Version, list[Listed]]] = {}

    def versions(self, variant: str) -> list[Version]:
        """Oldest first, without yanked ones."""
        return sorted(self._offers(variant, yanked=False))

    def find(self, version: Version, target: Target) -> Build | None:
        """As for pip, a yanked release is there for those who name it."""
        offers = self._offers(target.variant, yanked=False).get(version)
        return target.build(offers or self._offers(target.variant, yanked=True).get(version, []))

    def _offers(self, variant: str, *, yanked: bool) -> dict[Version, list[Listed]]:
        if (variant, yanked) not in self._by_version:
            grouped = defaultdict(list)
            for offer in self.index.wheels("torch", variant, yanked=yanked):
                if offer.name.is_release:
                    grouped[Version(offer.name.public)].append(offer)
            self._by_version[variant, yanked] = dict(grouped)
        return self._by_version[variant, yanked]


class Nightlies:
    """The listed ones, those that were fetched before, and older ones found by guessing their names."""

    def __init__(self, index: Index, remembered: Sequence[Listed] = ()) -> None:
        self.index = index
        self._remembered = remembered
        self._by_date: dict[str, dict[dt.date, list[Listed]]] = {}
        self._first_listed: dict[str, dt.date] = {}
        self._asked: set[str] = set()
        self._searched: set[tuple[dt.date, Target]] = set()
        self._lock = threading.RLock()

    def dates(self, variant: str) -> list[dt.date]:
        with self._lock:
            return sorted(self._offers(variant))

    def known(self, date: dt.date, target: Target) -> Build | None:
        """Without a request beyond the listing."""
        with self._lock:
            return target.build(self._offers(target.variant).get(date, []))

    def all_known(self, target: Target) -> list[Build]:
        return [build for date in self.dates(target.variant) if (build := self.known(date, target))]

    def may_be_unlisted(self, date: dt.date, target: Target) -> bool:
        """Whether `find` could still turn this day up."""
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
            offers = self._offers(target.variant).get(date, [])
            return target.build([offer for offer in offers if offer.name.base == base]) or target.build(offers)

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

    def _offers(self, variant: str) -> dict[dt.date, list[Listed]]:
        if variant not in self._by_date:
            listed = self.index.wheels("torch", variant)
            names = {offer.wheel.filename for offer in listed}
            forgotten = [
                offer
                for offer in self._remembered
                if offer.name.project == "torch" and offer.name.variant == variant and offer.wheel.filename not in names
            ]
            grouped = defaultdict(list)
            for offer in [*listed, *forgotten]:
                if offer.name.date:
                    grouped[offer.name.date].append(offer)
            dates = [offer.name.date for offer in listed if offer.name.date]
            self._first_listed[variant] = min(dates, default=dt.date.today())
            self._by_date[variant] = dict(grouped)
        return self._by_date[variant]
