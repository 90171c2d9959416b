"""Send a wheel from the driver's cache to a node's, a chunk at a time, through Ray's object store."""

import hashlib
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bisector.envs.installer import WheelLostError
from bisector.index.contents import WheelFacts
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError
from bisector.model.settings import load_settings
from bisector.runner.cluster.home import Terms, at_home
from bisector.runner.home import Home

CHUNK = 16 * 2**20


def ship(wheel: WheelFacts, cache: CacheLayout, on_node: Callable[..., Any]) -> None:
    """`on_node(function, *arguments)` calls a function there."""
    if on_node(_has, wheel):
        return
    if not cache.has(wheel):
        raise WheelLostError(f"{wheel.filename} is no longer in the cache")
    name, sent = f"{uuid.uuid4().hex}.part", hashlib.sha256()
    with cache.wheel(wheel).open("rb") as file:
        while chunk := file.read(CHUNK):
            sent.update(chunk)
            on_node(_append, name, chunk)
    if sent.hexdigest() != wheel.sha256:
        cache.wheel(wheel).unlink(missing_ok=True)
        raise WheelLostError(f"{wheel.filename} has changed in the cache")
    on_node(at_home, Terms(), False, _accept, name, wheel)


def _has(wheel: WheelFacts) -> bool:
    return _own_cache().has(wheel)


def _append(name: str, chunk: bytes) -> None:
    folder = _own_cache().partial
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(chunk)


def _accept(home: Home, cancel: Cancel, name: str, wheel: WheelFacts) -> None:
    partial = home.layout.partial / name
    if _sha256(partial) != wheel.sha256:
        partial.unlink()
        raise MachineError(f"{wheel.filename} arrived there with another SHA-256. Check that node's disk and memory.")
    home.pruner.make_room(wheel.size)
    with home.layout.lease(wheel.sha256, cancel):
        home.layout.folder(wheel.sha256).mkdir(parents=True, exist_ok=True)
        partial.replace(home.layout.wheel(wheel))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_cache() -> CacheLayout:
    return CacheLayout(load_settings().cache_dir)
