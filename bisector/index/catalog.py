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


@dataclass(frozen=True)
class Target:
    """What a wheel must be built for."""

    python: str
    variant: str
    platform: Platform

    def build(self, offers: Sequence[Listed]) -> Build | None:
        best = best_fit(offers, self.python, self.platform)
        return best and Build(
            best.name.version, self.python, self.variant, best.name.date, best.wheel, best.name.project
        )


class Releases:
    def __init__(self, index: Index, package: str) -> None:
        self.index = index
        self._package = package
        self._by_version: dict[tuple[str, bool], dict[Version, list[Listed]]] = {}

    def versions(self, variant: str) -> list[Version]:
        """Oldest first, without yanked ones."""
        return sorted(self._offers(variant, yanked=False))

    def passed_over(self, variant: str) -> list[Version]:
        """Those that were published and are not among `versions`: yanked, or without any wheel."""
        published = {*map(Version, self.index.sdists(self._package)), *self._offers(variant, yanked=True)}
        return sorted(published - set(self.versions(variant)))

    def find(self, version: Version, target: Target) -> Build | None:
        """As for pip, a yanked release is there for those who name it."""
        offers = self._offers(target.variant, yanked=False).get(version)
        return target.build(offers or self._offers(target.variant, yanked=True).get(version, []))

    def _offers(self, variant: str, *, yanked: bool) -> dict[Version, list[Listed]]:
        if (variant, yanked) not in self._by_version:
            grouped = defaultdict(list)
            for offer in self.index.wheels(self._package, variant, yanked=yanked):
                if offer.name.is_release:
                    grouped[Version(offer.name.public)].append(offer)
            self._by_version[variant, yanked] = dict(grouped)
        return self._by_version[variant, yanked]


class Nightlies:
    """The listed ones, and those that were fetched before."""

    def __init__(self, index: Index, package: str, remembered: Sequence[Listed] = ()) -> None:
        self.index = index
        self._package = package
        self._remembered = remembered
        self._by_date: dict[str, dict[dt.date, list[Listed]]] = {}
        self._lock = threading.RLock()

    def dates(self, variant: str) -> list[dt.date]:
        with self._lock:
            return sorted(self._offers(variant))

    def listed_dates(self, variant: str) -> list[dt.date]:
        """Those that the index itself lists now."""
        return sorted({offer.name.date for offer in self.index.wheels(self._package, variant) if offer.name.date})

    def known(self, date: dt.date, target: Target) -> Build | None:
        """Without a request beyond the listing."""
        with self._lock:
            return target.build(self._offers(target.variant).get(date, []))

    def all_known(self, target: Target) -> list[Build]:
        return [build for date in self.dates(target.variant) if (build := self.known(date, target))]

    def may_be_unlisted(self, date: dt.date, target: Target) -> bool:
        """Whether `find` could still turn this day up."""
        return False

    def find(self, date: dt.date, target: Target, base: str | None = None) -> Build | None:
        with self._lock:
            offers = self._offers(target.variant).get(date, [])
            return target.build([offer for offer in offers if offer.name.base == base]) or target.build(offers)

    def _offers(self, variant: str) -> dict[dt.date, list[Listed]]:
        if variant not in self._by_date:
            listed = self.index.wheels(self._package, variant)
            names = {offer.wheel.filename for offer in listed}
            forgotten = [
                offer
                for offer in self._remembered
                if (offer.name.project, offer.name.variant) == (self._package, variant)
                and offer.wheel.filename not in names
            ]
            grouped = defaultdict(list)
            for offer in [*listed, *forgotten]:
                if offer.name.date:
                    grouped[offer.name.date].append(offer)
            self._by_date[variant] = dict(grouped)
        return self._by_date[variant]
