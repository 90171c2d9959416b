"""The commits between two builds, as plain data."""

import re
from collections.abc import Sequence
from functools import cached_property

from pydantic import BaseModel

_PR_LINK = re.compile(
    r"(?:^(?:Pull Request resolved:|Reverted) https://\S+/pull/|\AMerge pull request #)(\d{1,9})", re.MULTILINE
)
_PR_IN_TITLE = re.compile(r"(?:\((?=#\d+\))|^Merge pull request )#(\d{1,9})\b")
_REVERTED_HASH = re.compile(r"^This reverts commit ([0-9a-f]{7,40})", re.MULTILINE)
_REVERTED_TITLE = re.compile(r'Revert "(.*)"(?: \(#\d+\))?')


class Edit(BaseModel):
    """One path's blob before and after. None where there is no ordinary file, as for a link or a submodule."""

    old: str | None
    new: str | None
    is_submodule: bool = False


class Commit(BaseModel):
    sha: str
    author: str
    message: str
    time: int = 0  # of committing, in seconds since 1970
    is_merge: bool = False
    edits: dict[str, Edit] = {}

    @property
    def title(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def pr(self) -> int | None:
        # A cherry-pick's title ends with its own number, after that of the original.
        numbers = _PR_LINK.findall(self.message) or _PR_IN_TITLE.findall(self.title)
        return int(numbers[-1]) if numbers else None


class Reverts:
    """Which commits of a line undo which, found in one pass. A pull request that is reverted may land again."""

    def __init__(self, commits: Sequence[Commit]) -> None:
        self.revert_of: dict[str, Commit] = {}
        self.reverted_by: dict[str, Commit] = {}
        self.relands: set[str] = set()
        by_hash: dict[str, Commit] = {}
        by_title: dict[str, Commit] = {}
        undone: set[object] = set()
        for commit in commits:
            hashes, title = _REVERTED_HASH.findall(commit.message), _REVERTED_TITLE.fullmatch(commit.title)
            named = [each for sha in hashes if (each := by_hash.get(sha[:7])) and each.sha.startswith(sha)]
            targets = named or ([by_title[title[1]]] if title and title[1] in by_title else [])
            for target in targets:
                self.revert_of.setdefault(target.sha, commit)
                self.reverted_by[commit.sha] = target
                undone |= {target.title, target.pr} - {None}
            if not targets and undone & {commit.title, commit.pr}:
                self.relands.add(commit.sha)
            by_hash[commit.sha[:7]] = by_title[commit.title] = commit


class History(BaseModel):
    ends: tuple[str, str]  # the commits of the two builds
    start: str  # the parent of the first commit: the older end, or the merge base if the two have parted
    detour: dict[str, Edit]  # from the older end to `start`
    commits: list[Commit]  # the oldest first, along first parents

    @cached_property
    def reverts(self) -> Reverts:
        return Reverts(self.commits)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {commit.sha: at for at, commit in enumerate(self.commits)}
