"""Read a repository. What a hash stands for never changes, so all but the files' text is remembered."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from bisector.git.clones import Clone, open_clone
from bisector.git.command import Git, RepositoryError
from bisector.git.history import Commit, Edit, History
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.store import Database, Facts

_DEPTHS = (64, 512, 4096, 2**31 - 1)  # a night of PyTorch has about 40 commits, and a release 4,000
T = TypeVar("T")
_MAIN_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "HEAD")
_FILE_MODES, _SUBMODULE_MODE = ("100644", "100755"), "160000"


class Repository:
    """Any method may raise RepositoryError."""

    def __init__(self, source: str, clones: Path, database: Database, cancel: Cancel) -> None:
        self.source = source
        self._clones = clones
        self._cancel = cancel
        self._known = Facts(database, "git")

    def message(self, sha: str) -> str:
        if self._known.get(sha) is None:
            raw = self._clone.read(lambda git: git.objects([sha]), [sha], depths=(1,))[sha]
            self._known.put(sha, _commit(sha, raw, {}).message)
        return str(self._known.get(sha))

    def history(self, old: str, new: str, *, with_edits: bool = True) -> History:
        if old == new:
            return History(ends=(old, new), start=old, detour={}, commits=[])
        key = f"{old}..{new}" + ("" if with_edits else " messages")
        if known := self._known.get(key):
            return History.model_validate(known)
        history = self._clone.read(lambda git: _read_history(git, old, new, with_edits), [old, new], _DEPTHS)
        self._known.put(key, history.model_dump())
        return history

    def edits_of_commit(self, name: str) -> dict[str, Edit]:
        """Against its first parent. `name` may be a short hash, a tag or a branch."""
        found = [name] if re.fullmatch("[0-9a-f]{40}", name) else self.resolve([name])
        if not found:
            raise RepositoryError(f"it has no commit {name}")
        return self._edits(found[0], f"{found[0]}^")

    def edits_of_pull(self, number: int) -> dict[str, Edit]:
        """GitHub's test merge knows the base even of a stacked pull request, and so does the commit that landed."""
        if merge := self._clone.ref(f"refs/pull/{number}/merge"):
            return self._edits(merge, f"{merge}^")
        main = next(iter(self.resolve(_MAIN_BRANCHES)), "HEAD")
        named = self._current.run("rev-list", "--first-parent", "-E", f"--grep=(#|/pull/){number}([^0-9]|$)", main)
        for sha, raw in self._current.objects(named.decode().split()).items():
            if (commit := _commit(sha, raw, {})).pr == number and not commit.title.startswith("Revert "):
                return self._edits(sha, f"{sha}^")
        head = self._clone.ref(f"refs/pull/{number}/head")
        if head is None:
            raise RepositoryError(f"it has neither refs/pull/{number}/head nor a commit of that pull request")
        base = self._clone.read(lambda git: git.run("merge-base", head, main), [head], _DEPTHS)
        return self._edits(head, base.decode().strip())

    def _edits(self, sha: str, base: str) -> dict[str, Edit]:
        def read(git: Git) -> dict[str, Edit]:
            git.objects([sha])
            return dict(_read_edits(git, [[sha, git.run("rev-parse", "--verify", base).decode().strip()]]))[sha]

        return self._clone.read(read, [sha], depths=(2,))

    def files(self, blobs: Collection[str]) -> dict[str, bytes]:
        return self._clone.read(lambda git: git.objects(blobs), blobs) if blobs else {}

    def remembered(self, key: str, work_out: Callable[[], T | None]) -> T | None:
        """For what is costly to tell. A None is not kept, since the repository may yet gain what it lacks."""
        key = f"{digest(self.source)} {key}"
        answer: T | None = self._known.get(key) or work_out()
        if answer:
            self._known.put(key, answer)
        return answer

    def resolve(self, names: Sequence[str]) -> list[str]:
        """The commits of those tags, branches or short hashes that exist."""
        lines = self._current.run("cat-file", "--batch-check", lines=[f"{name}^{{commit}}" for name in names])
        return [line.split()[0] for line in lines.decode(errors="replace").splitlines() if " commit " in line]

    def tree(self, sha: str) -> dict[str, str]:
        """Each file's blob."""
        entries = self._clone.read(lambda git: git.run("ls-tree", "-r", "-z", sha), [sha], depths=(1,))
        pairs = (entry.partition("\t") for entry in entries.decode(errors="replace").split("\0") if entry)
        return {path: head.split()[2] for head, _, path in pairs if head.startswith(_FILE_MODES)}

    def main_lines(self) -> Iterator[list[Commit]]:
        """The first parents of each branch that may be the main one, the newest first, without messages."""
        for tip in dict.fromkeys(self.resolve(_MAIN_BRANCHES)):
            rows = (
                self._current.run("rev-list", "--first-parent", "--parents", "--timestamp", tip).decode().splitlines()
            )
            words = [row.split() for row in rows]
            edits = dict(_read_edits(self._current, [each[1:3] for each in words if len(each) > 2]))
            yield [
                Commit(sha=sha, author="", message="", time=int(time), edits=edits.get(sha, {}))
                for time, sha, *_ in words
            ]

    @cached_property
    def _current(self) -> Git:
        return self._clone.update()

    @cached_property
    def _clone(self) -> Clone:
        return open_clone(self.source, self._clones, self._cancel)


def github_home(source: str) -> str | None:
    found = re.search(r"[/@]github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", source)
    return f"https://github.com/{found[1]}" if found else None


def _read_history(git: Git, old: str, new: str, with_edits: bool) -> History:
    git.objects([old, new])
    lines = git.run("rev-list", "--first-parent", "--reverse", "--parents", f"{old}..{new}").decode().splitlines()
    pairs = [line.split()[:2] for line in lines]
    if any(len(pair) < 2 for pair in pairs):  # a shallow clone's last commit has no parent
        raise RepositoryError(f"it holds no unbroken line of commits from {old[:12]} to {new[:12]}")
    start = pairs[0][1] if pairs else new
    edits = dict(_read_edits(git, [[start, old], *pairs])) if with_edits else {}
    commits = [_commit(sha, raw, edits.get(sha, {})) for sha, raw in git.objects(sha for sha, _ in pairs).items()]
    return History(ends=(old, new), start=start, detour=edits.get(start, {}), commits=commits)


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


def _commit(sha: str, raw: bytes, edits: dict[str, Edit]) -> Commit:
    headers, _, message = raw.decode(errors="replace").partition("\n\n")
    author = re.search(r"^author ([^<\n]*)", headers, re.MULTILINE)
    time = re.search(r"^committer .*> (\d+)", headers, re.MULTILINE)
    name = author[1].strip() if author else ""
    is_merge = headers.count("\nparent ") > 1
    return Commit(
        sha=sha, author=name, message=message, time=int(time[1]) if time else 0, is_merge=is_merge, edits=edits
    )
