"""The commits between two builds, as plain data."""

import re
from functools import cached_property

from pydantic import BaseModel

from bisector.projects.torch.paths import is_native_source

_PR_LINK = re.compile(r"^(?:Pull Request resolved:|Reverted) https://\S+/pull/(\d{1,9})", re.MULTILINE)
_PR_IN_TITLE = re.compile(r"\(#(\d{1,9})\)")
_REVERT = re.compile(r"^This reverts commit ([0-9a-f]{7,40})", re.MULTILINE)


class Edit(BaseModel):
    """One path's blob before and after. None where there is no ordinary file, as for a link or a submodule."""

    old: str | None
    new: str | None
    is_submodule: bool = False


class Landing(BaseModel):
    """One commit. A pull request that is reverted may land several times."""

    sha: str
    author: str
    message: str
    edits: dict[str, Edit]

    @property
    def title(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def pr(self) -> int | None:
        # A cherry-pick's title ends with its own number, after that of the original.
        numbers = _PR_LINK.findall(self.message) or _PR_IN_TITLE.findall(self.title)
        return int(numbers[-1]) if numbers else None

    @cached_property
    def native_paths(self) -> list[str]:
        return [path for path, edit in self.edits.items() if edit.is_submodule or is_native_source(path)]

    def reverts(self, other: "Landing") -> bool:
        return other.sha.startswith(tuple(_REVERT.findall(self.message))) or self.title == f'Revert "{other.title}"'


class History(BaseModel):
    ends: tuple[str, str]  # the commits of the two builds
    start: str  # the parent of the first landing: the older end, or the merge base if the two have parted
    detour: dict[str, Edit]  # from the older end to `start`
    landings: list[Landing]  # the oldest first, along first parents

    def revert_of(self, landing: Landing) -> Landing | None:
        later = self.landings[self.position(landing.sha) + 1 :]
        return next((each for each in later if each.reverts(landing)), None)

    def reverted_by(self, revert: Landing) -> Landing | None:
        return next(filter(revert.reverts, reversed(self.landings[: self.position(revert.sha)])), None)

    def is_reland(self, landing: Landing) -> bool:
        earlier = self.landings[: self.position(landing.sha)]
        same = [each for each in earlier if each.title == landing.title or (each.pr and each.pr == landing.pr)]
        return not self.reverted_by(landing) and any(map(self.revert_of, same))

    def position(self, sha: str) -> int:
        return [each.sha for each in self.landings].index(sha)
