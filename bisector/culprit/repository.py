"""Read PyTorch's repository. What a hash stands for never changes, so all but the files' text is remembered."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from bisector.culprit.clones import Clone, open_clone
from bisector.culprit.git import Git, RepositoryError
from bisector.culprit.history import Edit, History, Landing
from bisector.model.cancel import Cancel
from bisector.model.settings import Settings
from bisector.store import Database, Facts

_NIGHTLY_SUBJECT = re.compile(r"\d{4}-\d\d-\d\d nightly release \(([0-9a-f]{40})\)")
_MOST_COMMITS = 1000
_DEPTHS = (64, 256, _MOST_COMMITS + 1)  # a night has about 40 commits
_FILE_MODES, _SUBMODULE_MODE = ("100644", "100755"), "160000"


class Repository:
    """Any method may raise RepositoryError."""

    def __init__(self, settings: Settings, database: Database, cancel: Cancel) -> None:
        self._settings = settings
        self._cancel = cancel
        self._main_commits = Facts(database, "main commit")
        self._histories = Facts(database, "history")

    def main_commits(self, git_versions: Sequence[str]) -> list[str]:
        """A nightly's `git_version` is on the nightly branch, and its subject names the commit on main."""
        if unknown := [sha for sha in git_versions if not self._main_commits.get(sha)]:
            for sha, raw in self._clone.read(lambda git: git.objects(unknown), unknown, depths=(1,)).items():
                named = _NIGHTLY_SUBJECT.match(_author_and_message(raw)[1])
                self._main_commits.put(sha, named[1] if named else sha)
        return [self._main_commits.get(sha) for sha in git_versions]

    def history(self, old: str, new: str) -> History:
        if old == new:
            return History(ends=(old, new), start=old, detour={}, landings=[])
        if known := self._histories.get(f"{old}..{new}"):
            return History.model_validate(known)
        history = self._clone.read(lambda git: _read_history(git, old, new), [old, new], _DEPTHS)
        self._histories.put(f"{old}..{new}", history.model_dump())
        return history

    def files(self, blobs: Collection[str]) -> dict[str, bytes]:
        return self._clone.read(lambda git: git.objects(blobs), blobs) if blobs else {}

    @cached_property
    def _clone(self) -> Clone:
        return open_clone(self._settings.pytorch_repo, self._settings.cache_dir, self._cancel)


def _read_history(git: Git, old: str, new: str) -> History:
    git.objects([old, new])
    lines = git.run("rev-list", "--first-parent", "--reverse", "--parents", f"{old}..{new}").decode().splitlines()
    pairs = [line.split()[:2] for line in lines]
    if any(len(pair) < 2 for pair in pairs) or len(pairs) > _MOST_COMMITS:  # a shallow clone's last has no parent
        raise RepositoryError(f"it holds no line of up to {_MOST_COMMITS} commits from {old[:12]} to {new[:12]}")
    start = pairs[0][1] if pairs else new
    commits = git.objects(sha for sha, _ in pairs)
    edits = dict(_read_edits(git, [[start, old], *pairs]))
    landings = []
    for sha, raw in commits.items():
        author, message = _author_and_message(raw)
        landings.append(Landing(sha=sha, author=author, message=message, edits=edits[sha]))
    return History(ends=(old, new), start=start, detour=edits[start], landings=landings)


def _read_edits(git: Git, pairs: Sequence[Sequence[str]]) -> Iterator[tuple[str, dict[str, Edit]]]:
    """For each commit and the one to compare it with. A rename is a deletion and an addition, and needs no blob."""
    options = ("-r", "-z", "--raw", "--always", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    output = git.run("diff-tree", "--stdin", *options, lines=map(" ".join, pairs))
    words = output.decode(errors="replace").split("\0")[-2::-1]
    while words:
        sha, edits = words.pop(), {}
        while words and words[-1].startswith(":"):
            old_mode, new_mode, old, new, _ = words.pop()[1:].split()
            edits[words.pop()] = Edit(
                old=old if old_mode in _FILE_MODES else None,
                new=new if new_mode in _FILE_MODES else None,
                is_submodule=_SUBMODULE_MODE in (old_mode, new_mode),
            )
        yield sha, edits


def _author_and_message(raw: bytes) -> tuple[str, str]:
    headers, _, message = raw.decode(errors="replace").partition("\n\n")
    author = re.search(r"^author ([^<\n]*)", headers, re.MULTILINE)
    return author[1].strip() if author else "", message
