"""What the runs of the two builds say about which files matter. It orders guesses, and proves nothing. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clues:
    traceback: tuple[str, ...] = ()  # paths below site-packages, the innermost first
    loaded: frozenset[str] = frozenset()

    def likeliest_first(self, paths: Iterable[str]) -> list[str]:
        return sorted(paths, key=lambda path: (self.distance(path), path))

    def distance(self, path: str) -> int:
        """0 for a file of the traceback, 1 for a loaded one beside such a file, 2 for any loaded one, else 3."""
        if path in self.traceback:
            return 0
        if path not in self.loaded:
            return 3
        return 1 if _folder(path) in map(_folder, self.traceback) else 2


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
