"""Rule 1: the key of an observation is all that can change the outcome."""

import dataclasses
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement

from bisector.index.indexes import local_path
from bisector.model.digest import digest
from bisector.model.errors import UsageError
from bisector.repro import Repro
from bisector.runner.request import Device, RunRequest
from bisector.store import Facts

_ABSOLUTE_PATH = re.compile(r"(?<![\w.~$}/])/[^\s:;,'\"<>|&()]+")


class Inputs:
    """What a repro reads from this machine, beside its build.

    Mounts are known beforehand, and are part of the key. Of other files the repro only names some and imports others,
    so they are remembered, and a change in any of them begins a new generation of keys.
    """

    def __init__(self, repro: Repro, device: Device, gpus: str, known: Facts) -> None:
        self.secrets = _read_secrets(repro)
        mounted = [list(_file_states(mount.source)) for mount in repro.mounts]
        self._mounted = digest(mounted) if mounted else ""
        self._conditions = digest(repro_digest(repro), device, gpus if device == "cuda" else "", self.secrets, mounted)
        self._known = known
        self._lock = threading.Lock()
        record = known.get(self._conditions) or {"generation": 0, "imported": {}, "named": {}}
        self._generation: int = record["generation"]
        self._imported: dict[str, str] = record["imported"]
        self._named = {path: _state(path) for path in _named_files(repro)}
        self.changed = [path for path, state in self._imported.items() if _state(path) != state]
        self.changed += [path for path, state in self._named.items() if record["named"].get(path, state) != state]
        if self.changed:
            self.discard_stored()

    @property
    def for_setup(self) -> str:
        return f"{self._mounted}{self._generation or ''}"

    def key(self, request: RunRequest) -> str:
        conditions = digest(self._conditions, self._generation) if self._generation else self._conditions
        pinned = {stage: lock.key for stage, lock in request.pinned.items()}
        # Experiments that were stored without a receipt have another key.
        patch = {"with a receipt": dict(request.patch)} if request.patch else {}
        modes = ["traced"] * request.terms.traced + ["offline"] * request.is_kept_offline
        return digest(conditions, request.lock.key, pinned, patch, *modes)

    def after_run(self, imported: Iterable[str]) -> None:
        with self._lock:
            self._imported = {path: _state(path) for path in imported} | self._imported
            # A file that changes during a run is the repro's output.
            self._named = {path: state for path, state in self._named.items() if _state(path) == state}
            self._save()

    def discard_stored(self) -> None:
        with self._lock:
            self._generation += 1
            self._imported = {path: _state(path) for path in self._imported}
            self._save()

    def _save(self) -> None:
        record = {"generation": self._generation, "imported": self._imported, "named": self._named}
        self._known.put(self._conditions, record)


def repro_digest(repro: Repro) -> str:
    """What the repro's file says that can change an outcome. Not `good`, `bad`, `expect`, `flaky` or descriptions."""
    return digest(
        # One node is not mentioned, so that the runs which earlier versions stored keep their keys.
        [dict(item for item in dataclasses.asdict(stage).items() if item != ("nnodes", 1)) for stage in repro.stages],
        dict(repro.files),
        sorted(repro.executables),
        [repro.requirements, repro.setup, dict(repro.env), repro.secrets, repro.mounts, repro.gpus],
        [repro.timeout, repro.shm_size, repro.memory, repro.network],
        *[repro.compare] * bool(repro.compare),
    )


def local_requirements_digest(repro: Repro) -> str:
    """A requirement with a file: URL can change while its line stays the same."""
    paths = filter(None, (local_path(Requirement(line).url or "") for line in repro.requirements))
    states = [list(_file_states(path)) for path in paths]
    return digest(states) if states else ""


def _read_secrets(repro: Repro) -> Mapping[str, str]:
    if missing := [name for name in repro.secrets if name not in os.environ]:
        raise UsageError(f"{repro.path}: `secrets` names {missing[0]}, which is not set. Export it, or remove it.")
    return {name: os.environ[name] for name in repro.secrets}


def _named_files(repro: Repro) -> list[str]:
    texts = [*repro.env.values(), *repro.setup]
    texts += [text for stage in repro.stages for text in (stage.command or "", *stage.args, *stage.env.values())]
    paths = {*texts, *_ABSOLUTE_PATH.findall("\n".join(texts))}
    return sorted(path for path in paths if path.startswith("/") and os.path.isfile(path))  # noqa: PTH113 (any text)


def _state(path: str) -> str:
    return digest(list(_file_states(Path(path))))


def _file_states(path: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, int, int]]:
    """Data can be large, so names, sizes and times stand for its content. Links are followed, and their aim counts."""
    try:
        if path.is_symlink():
            yield f"{path} -> {path.resolve()}", 0, 0
        if not path.is_dir():
            yield str(path), path.stat().st_size, path.stat().st_mtime_ns
        elif (real := path.resolve()) not in above:
            for child in sorted(path.iterdir(), key=lambda child: (child.is_dir(), child.name)):
                yield from _file_states(child, (*above, real))
    except (OSError, RuntimeError):  # it is missing, unreadable, or a loop of links
        return
