"""Files that were moved or renamed between two versions."""

from collections import defaultdict
from collections.abc import Collection
from posixpath import basename

from bisector.cause.grafts.sources import Sources


def moved_files(old: Sources, new: Sources, old_paths: Collection[str], new_paths: Collection[str]) -> dict[str, str]:
    """Of files that ran on one side only, each new path with the old one that held most of the same definitions."""
    left = [path for path in old_paths if path not in new_paths]
    homes = defaultdict(list)
    for path in left:
        for name in _names(old, path) - _names(new, path):
            homes[name].append(path)
    found: dict[str, str] = {}
    for path in sorted(each for each in new_paths if old.read(each) is None):
        names = _names(new, path)
        votes = [home for name in sorted(names) for home in homes[name] if home not in found.values()]
        best = max(votes, key=lambda home: (votes.count(home), basename(home) == basename(path)), default=None)
        if best and 2 * votes.count(best) > max(len(names), len(_names(old, best))):
            found[path] = best
    return found


def _names(sources: Sources, path: str) -> set[str]:
    return {each.address.name for each in sources.definitions(path) if each.kind in ("function", "class")}
