"""The two indexes of one command, opened when first needed."""

from contextlib import ExitStack
from functools import cached_property

from bisector.index.catalog import Nightlies, Releases
from bisector.index.contents import read_metadata
from bisector.index.http import Http
from bisector.index.indexes import Index, PackageIndex, default_release_index, open_index
from bisector.index.wheel_cache import WheelCache
from bisector.model.build import Build, Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError
from bisector.model.events import Listener, Note
from bisector.model.settings import Settings


class Sources:
    def __init__(self, settings: Settings, http: Http, cache: WheelCache, listener: Listener) -> None:
        self.cache = cache
        self._settings = settings
        self._http = http
        self._listener = listener

    @cached_property
    def nightlies(self) -> Nightlies:
        index = open_index(self._settings.nightly_index, "--nightly-index", self._http)
        return Nightlies(index, self.cache.remembered(index))

    @cached_property
    def releases(self) -> Releases:
        if self._settings.release_index is None:
            return Releases(default_release_index(self._http, lambda text: self._listener(Note(text))))
        return Releases(open_index(self._settings.release_index, "--release-index", self._http))

    @cached_property
    def packages(self) -> Index:
        return PackageIndex(self._http)

    def index_of(self, build: Build) -> Index:
        return self.nightlies.index if build.date else self.releases.index

    def is_cached(self, build: Build) -> bool:
        facts = build.wheel and self.cache.facts(build.wheel)
        return bool(facts and self.cache.layout.has(facts))

    def size(self, build: Build) -> int | None:
        """Of the wheel, at the cost of at most one small request."""
        if build.wheel is None or build.wheel.size:
            return build.wheel.size if build.wheel else None
        if facts := self.cache.facts(build.wheel):
            return facts.size
        try:
            return self._http.size(self.index_of(build).mirrors(build.wheel)[-1])
        except UnreachableError:
            return None

    def requires(self, wheel: Wheel, index: Index, cancel: Cancel) -> tuple[str, ...]:
        """A wheel's requirements, from its small metadata file where the index serves one."""
        if facts := self.cache.facts(wheel):
            return facts.requires
        page = self._http.read(wheel.url + ".metadata") if wheel.has_metadata else None
        if page:
            return read_metadata(page[0])[1]
        with ExitStack() as leases:
            return self.cache.fetch(wheel, index, cancel, leases).requires
