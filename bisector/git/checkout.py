"""A work tree of our own, with its submodules. It is moved from commit to commit, and keeps what builds left in it."""

import posixpath
import re
import shutil
from contextlib import suppress
from pathlib import Path

from bisector.git.clones import remote_settings
from bisector.git.command import Git, RepositoryError, find_git_dir
from bisector.model.cancel import Cancel
from bisector.model.digest import digest

_PATIENCE = 3600.0  # PyTorch's history is over a gigabyte
_ON_A_SERVER = re.compile(r"(?:https?|ssh|git)://|[\w.-]+@[\w.-]+:")


class Checkout:
    """Git's own files lie in `git_dirs`, outside the tree, so that a build cannot make git run anything.

    The caller holds a lock on both. The source is only read.
    """

    def __init__(self, tree: Path, git_dirs: Path, cancel: Cancel) -> None:
        self._tree = tree
        self._git_dirs = git_dirs
        self._cancel = cancel

    def move_to(self, source: str, sha: str) -> None:
        """Only the files that differ are written, so the others keep their times."""
        self._move(self._tree, source, find_git_dir(Path(source)) if Path(source).is_absolute() else None, sha)

    def _move(self, folder: Path, url: str, users_copy: Path | None, sha: str) -> None:
        git_dir = self._git_dirs / digest(folder.relative_to(self._tree).as_posix())[:12]
        git = self._open(git_dir)
        self._fetch(git, url, users_copy, sha, whole=folder == self._tree)
        folder.mkdir(parents=True, exist_ok=True)
        git.run(f"--work-tree={folder}", "read-tree", "--reset", "-u", "--no-recurse-submodules", sha)
        git.run("update-ref", "--no-deref", "HEAD", sha)
        # Builds ask git for their version.
        shutil.rmtree(folder / ".git", ignore_errors=True)
        (folder / ".git").unlink(missing_ok=True)
        (folder / ".git").write_text(f"gitdir: {git_dir}\n")
        for name, path, written, commit in _submodules(git, sha):
            if not (folder / path).resolve().is_relative_to(folder.resolve()):
                raise RepositoryError(f"the submodule {path} leads outside the work tree")
            copy = users_copy / "modules" / name if users_copy and ".." not in name else None
            self._move(folder / path, _submodule_url(url, written), copy if copy and copy.is_dir() else None, commit)

    def _open(self, git_dir: Path) -> Git:
        git_dir.mkdir(parents=True, exist_ok=True)
        for leftover in git_dir.rglob("*.lock"):
            leftover.unlink()  # of a git that was killed
        git = Git(git_dir, self._cancel, _PATIENCE)
        git.run("init", "--quiet", "--bare", "--template=")
        git.run("config", "core.bare", "false")
        return git

    @staticmethod
    def _fetch(git: Git, url: str, users_copy: Path | None, sha: str, *, whole: bool) -> None:
        """`whole` brings the history and its tags, from which a build may take its version."""

        def fetch_from(source: str) -> None:
            remote = remote_settings(source) | {"fetch.negotiationAlgorithm": "consecutive"}
            options = ("--quiet", "--recurse-submodules=no", "--update-shallow" if whole else "--depth=1")
            git.run("fetch", *options, "origin", f"+{sha}:refs/fetched/{sha}", remote=remote)

        with suppress(RepositoryError):
            git.run("rev-list", "--quiet", "--objects", "--max-count=1", sha)
            return
        if users_copy and not whole:
            with suppress(RepositoryError):  # it may lack this commit of the submodule
                fetch_from(str(users_copy))
                return
        fetch_from(url)


def _submodules(git: Git, sha: str) -> list[tuple[str, str, str, str]]:
    """Of each: its name, its path, its URL and its commit."""
    entries = (
        each.partition("\t") for each in git.run("ls-tree", "-r", "-z", sha).decode(errors="replace").split("\0")
    )
    heads = {path: head.split() for head, _, path in entries if path}
    commits = {path: head[2] for path, head in heads.items() if head[1] == "commit"}
    if not commits or ".gitmodules" not in heads:
        return []
    listed = git.run("config", "--no-includes", "-z", "--list", "--blob", f"{sha}:.gitmodules").decode(errors="replace")
    settings = {key: value for key, _, value in (each.partition("\n") for each in listed.split("\0"))}
    sections = {key.removesuffix(".path"): path for key, path in settings.items() if key.endswith(".path")}
    return [
        (section.removeprefix("submodule."), path, settings.get(f"{section}.url", ""), commits[path])
        for section, path in sections.items()
        if path in commits and settings.get(f"{section}.update") != "none"
    ]


def _submodule_url(parent: str, written: str) -> str:
    if written.startswith(("./", "../")):
        host, path = re.findall(r"^(\w+://[^/]*|[\w.-]+@[\w.-]+:|)(.*)", parent)[0]
        return str(host) + posixpath.normpath(f"{path}/{written}")
    is_local = written.startswith(("/", "file://")) and not _ON_A_SERVER.match(parent)
    if not (is_local or _ON_A_SERVER.match(written)):
        raise RepositoryError(f"a submodule is to come from {written[:100]!r}, which is not a server")
    return written
