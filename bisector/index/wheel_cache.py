"""Downloaded wheels, a folder each by content. What they hold is remembered even after they are pruned."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from bisector.index.contents import WheelFacts, read_facts, read_metadata
from bisector.index.download import Download, validator_of
from bisector.index.http import Http
from bisector.index.indexes import Index
from bisector.index.names import Listed, parse_name
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.model.errors import MachineError, UnreachableError, UnusableBuildError
from bisector.model.events import Listener
from bisector.store import Database, Facts
from bisector.store.locks import file_lock

_USUAL_SIZE = 2**30  # where the listing gives none


class CacheLayout:
    """Where things lie. A build's folder holds its wheel, uv's unpacked copy, and its environments."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.builds = root / "builds"
        self.partial = root / "partial"
        self.shared_uv = root / "uv"
        self.bytecode = root / "bytecode"
        self.clones = root / "pytorch"
        self.sources = root / "sources"  # the work trees of builds from source
        self.downloads = root / "downloads"  # the models and data that repros fetch
        self.images = root / "images"  # those that Apptainer pulled or unpacked
        self.work = root / "work"

    def folder(self, sha256: str) -> Path:
        return self.builds / sha256[:20]

    def wheel(self, facts: WheelFacts) -> Path:
        return self.folder(facts.sha256) / facts.filename

    def lock_file(self, name: str) -> Path:
        return self.root / "locks" / f"{name}.lock"

    def has(self, facts: WheelFacts) -> bool:
        try:
            return self.wheel(facts).stat().st_size == facts.size
        except FileNotFoundError:
            return False

    @contextmanager
    def lease(self, sha256: str, cancel: Cancel) -> Iterator[None]:
        """Keep a build from being pruned, by this process or another, and mark it as recently used."""
        folder = self.folder(sha256)
        with file_lock(self.lock_file(folder.name), cancel, shared=True):
            if folder.exists():
                os.utime(folder)
            yield


class WheelCache:
    def __init__(
        self,
        layout: CacheLayout,
        database: Database,
        http: Http,
        listener: Listener,
        make_room: Callable[[int], object],
    ) -> None:
        self.layout = layout
        self._known = Facts(database, "wheel")
        self._http = http
        self._listener = listener
        self._make_room = make_room

    def facts(self, wheel: Wheel) -> WheelFacts | None:
        """From an earlier download, unless the listing shows that the file was replaced since."""
        record = self._known.get(_key(wheel))
        return _facts(record) if record and record["wheel"]["stamp"] == wheel.stamp else None

    def has(self, wheel: Wheel | None) -> bool:
        facts = wheel and self.facts(wheel)
        return bool(facts and self.layout.has(facts))

    def size(self, wheel: Wheel, index: Index) -> int | None:
        """At the cost of at most one small request."""
        if known := wheel.size or ((facts := self.facts(wheel)) and facts.size):
            return known
        try:
            return self._http.size(index.mirrors(wheel)[-1])
        except UnreachableError:
            return None

    def requires(self, wheel: Wheel, index: Index, cancel: Cancel) -> tuple[str, ...]:
        """A wheel's requirements, from its small metadata file where the index serves one."""
        if facts := self.facts(wheel):
            return facts.requires
        page = self._http.read(wheel.url + ".metadata") if wheel.has_metadata else None
        if page:
            return read_metadata(page[0])[1]
        with ExitStack() as leases:
            return self.fetch(wheel, index, cancel, leases).requires

    def forget_if_replaced(self, wheel: Wheel) -> bool:
        """Nightlies have no hashes, and can be uploaded again under one name. Costs one HEAD request."""
        record = None if wheel.sha256 else self._known.get(_key(wheel))
        if not (record and record["origin"]):
            return False
        origin = record["origin"]
        try:
            with self._http.request("HEAD", origin["url"]) as reply:
                then = (str(record["facts"]["size"]), origin["validator"])
                now = (reply.headers.get("Content-Length"), validator_of(reply))
        except UnreachableError:
            return False
        is_replaced = reply.ok and any(old and new and old != new for old, new in zip(then, now, strict=True))
        if is_replaced:
            self._known.drop(_key(wheel))
        return is_replaced

    def remembered(self, index: Index) -> list[Listed]:
        """Wheels that came from this index and can still be had, whether it lists them or not."""
        found = []
        for record in self._known.all().values():
            wheel = Wheel(**record["wheel"])
            name = parse_name(wheel.filename)
            if name and record["index"] == index.name and (index.hides_old_files or self.layout.has(_facts(record))):
                found.append(Listed(name, wheel))
        return found

    def fetch(self, wheel: Wheel, index: Index, cancel: Cancel, leases: ExitStack) -> WheelFacts:
        """Have the wheel in the cache, for as long as `leases` stays open."""
        with file_lock(self.layout.lock_file(_key(wheel)), cancel):
            facts = self.facts(wheel)
            if facts:
                leases.enter_context(self.layout.lease(facts.sha256, cancel))
                if self.layout.has(facts):
                    return facts
            expected = wheel.size or _USUAL_SIZE
            self._make_room(expected)
            self.layout.partial.mkdir(parents=True, exist_ok=True)
            partial = self.layout.partial / f"{_key(wheel)}.part"
            download = Download(wheel, partial, self._http, self._listener, cancel)
            facts = self._checked(wheel, partial, download, index.mirrors(wheel))
            leases.enter_context(self.layout.lease(facts.sha256, cancel))
            self.layout.folder(facts.sha256).mkdir(parents=True, exist_ok=True)
            partial.replace(self.layout.wheel(facts))
            download.discard()
            record = {"index": index.name, "wheel": dataclasses.asdict(wheel), "facts": dataclasses.asdict(facts)}
            self._known.put(_key(wheel), {**record, "origin": download.origin})
            if facts.size > expected:
                self._make_room(facts.size - expected)
            return facts

    @staticmethod
    def _checked(wheel: Wheel, partial: Path, download: Download, urls: list[str]) -> WheelFacts:
        """Download until the file is right, or is wrong twice."""
        hashes: list[str] = []
        problem, unsound = "", False
        for _ in range(2):
            hashes.append(download.fetch(urls))
            if wheel.sha256 and hashes[-1] != wheel.sha256:
                problem, unsound = "its SHA-256 is not the listed one", False
            else:
                try:
                    facts = read_facts(partial, wheel.filename, hashes[-1])
                except ValueError as error:
                    is_page = _is_web_page(partial)
                    problem, unsound = "it is a web page" if is_page else str(error), not is_page
                else:
                    if _is_named_version(wheel.filename, facts.version):
                        return facts
                    problem, unsound = f"it holds version {facts.version[:60]!r}", False
            download.discard()
        if unsound and hashes[0] == hashes[1]:
            raise UnusableBuildError(f"{wheel.filename} is broken as published: {problem}")
        raise MachineError(
            f"The index twice served a wrong file for {wheel.filename}: {problem}. Try again later, check any proxy "
            "or mirror in between, or leave this build out with --skip."
        )


def _key(wheel: Wheel) -> str:
    return digest(wheel.filename, wheel.sha256 or wheel.url)


def _facts(record: dict[str, Any]) -> WheelFacts:
    fields = record["facts"]
    return WheelFacts(**{**fields, "requires": tuple(fields["requires"]), "modules": tuple(fields.get("modules", ()))})


def _is_web_page(path: Path) -> bool:
    """As from a proxy that wants a login."""
    with path.open("rb") as file:
        return file.read(100).lstrip().startswith(b"<")


def _is_named_version(filename: str, version: str) -> bool:
    name = parse_name(filename)
    try:
        return name is not None and Version(version.partition("+")[0]) == Version(name.public)
    except InvalidVersion:
        return False
