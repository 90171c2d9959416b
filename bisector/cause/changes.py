"""What differs between two builds, and what is known of which difference matters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from bisector.cause.grafts.definitions import Address
from bisector.index.contents import WheelFiles
from bisector.model.result import CauseKind, DependencyChange
from bisector.projects import Layout

FileChanges = dict[str, tuple[bytes | None, bytes | None]]  # each path's content before and after

_INSTALLED_ELSEWHERE = re.compile(r"[^/]+\.data/.*\.py|[^/]+\.pth")


class Side(IntEnum):
    """An index into any pair that is in order of time."""

    BEFORE = 0
    AFTER = 1

    @property
    def other(self) -> "Side":
        return Side(1 - self)


class Changes:
    """Wheels are read as zip files, since runs may happen on another machine."""

    def __init__(
        self, wheels: tuple[WheelFiles, WheelFiles], packages: tuple[Mapping[str, str], ...], layout: Layout
    ) -> None:
        differing = _differing(wheels[0].checksums, wheels[1].checksums)
        self.wheels = wheels
        self.layout = layout
        self.python = list(filter(layout.is_swappable, differing))
        self.native = sorted(filter(layout.is_binary, differing), key=lambda path: "/lib/" not in path)
        self.unswappable = list(filter(_INSTALLED_ELSEWHERE.fullmatch, differing))  # Python, all the same
        self.dependencies = {
            name: DependencyChange(name=name, before=packages[0].get(name), after=packages[1].get(name))
            for name in _differing(*packages)
        }

    def swappable(self, side: Side, path: str) -> bytes | None:
        """A module that must stay as it is reads the same on both sides, so imports can be followed through it."""
        if self.layout.is_swappable(path):
            return self.wheels[side].get(path)
        return self.wheels[Side.AFTER].get(path) if path.endswith(".py") else None


@dataclass
class Explanation:
    """Each step writes here at once, so a budget that runs out loses nothing."""

    kind: CauseKind = "unknown"
    summary: str = "No experiment was finished."
    files: FileChanges = field(default_factory=dict)
    functions: list[Address] = field(default_factory=list)
    is_workaround: bool = False  # the failing build passed with `files` as the passing side has them
    changed_functions: dict[Address, FileChanges] = field(default_factory=dict)  # these ran, and prove nothing
    dependency: DependencyChange | None = None
    remarks: list[str] = field(default_factory=list)  # sentences that hold whatever the cause turns out to be
    culprit: str | None = None
    partners: list[str] = field(default_factory=list)  # earlier commits that the culprit needs
    flipping: list[str] = field(default_factory=list)  # the commits among which the Python flips, short of proof
    touching: list[str] = field(default_factory=list)  # the commits that change the deciding definitions
    binaries_matter: bool = False  # or may, since no experiment could rule them out

    def conclude(
        self,
        kind: CauseKind,
        summary: str,
        files: FileChanges | None = None,
        dependency: DependencyChange | None = None,
    ) -> None:
        self.kind, self.summary, self.files, self.dependency = kind, summary, files or {}, dependency
        self.functions, self.is_workaround = [], False


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
