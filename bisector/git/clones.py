"""Where commits come from: the user's clone, which is only read, or a partial clone of our own."""

import base64
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import unquote, urlsplit

from bisector.git.command import Git, RepositoryError, find_git_dir
from bisector.model.cancel import Cancel
from bisector.model.digest import digest
from bisector.store.locks import file_lock

T = TypeVar("T")

_SETTINGS = {
    "gc.auto": "0",  # little here has a ref, so a collection would take the rest
    "maintenance.auto": "false",
    "fetch.negotiationAlgorithm": "noop",
    "protocol.version": "2",  # lets any commit or file be asked for by its hash
}
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none")


class Clone(Protocol):
    def read(self, reading: Callable[[Git], T], wanted: Collection[str], depths: tuple[int, ...] = (0,)) -> T:
        """If `reading` lacks something, a clone that may be written to fetches `wanted` and tries again.

        It does so once for each of `depths`: so many generations of commits with their trees, or 0 for files.
        """

    def update(self) -> Git:
        """With the main line and the tags as they now are, if it may be written to."""

    def ref(self, name: str) -> str | None:
        """The commit that a full name stands for now."""


def open_clone(source: str, clones: Path, cancel: Cancel) -> Clone:
    if Path(source).is_absolute():
        return _UsersClone(Path(source), cancel)
    return _ManagedClone(source, clones / digest(source)[:12], cancel)


class _UsersClone:
    def __init__(self, folder: Path, cancel: Cancel) -> None:
        self._git = Git(find_git_dir(folder), cancel)

    def read(self, reading: Callable[[Git], T], wanted: Collection[str], depths: tuple[int, ...] = (0,)) -> T:
        try:
            return reading(self._git)
        except RepositoryError as error:
            raise RepositoryError(
                f"{error}. Nothing is ever fetched into your clone: fetch its branches and tags in "
                "full, or give the repository's URL"
            ) from None

    def update(self) -> Git:
        return self._git

    def ref(self, name: str) -> str | None:
        return self._git.run("for-each-ref", "--format=%(objectname)", name).decode().strip() or None


class _ManagedClone:
    def __init__(self, url: str, folder: Path, cancel: Cancel) -> None:
        self._url = url
        self._folder = folder
        self._cancel = cancel
        self._git = Git(folder, cancel)

    def read(self, reading: Callable[[Git], T], wanted: Collection[str], depths: tuple[int, ...] = (0,)) -> T:
        with self._held():
            for depth in depths:
                with suppress(RepositoryError):
                    return reading(self._git)
                self._fetch(wanted, depth)
            return reading(self._git)

    def update(self) -> Git:
        with self._held():
            whole = ["--unshallow"] if (self._folder / "shallow").exists() else []
            refs = ("+HEAD:refs/remotes/origin/HEAD", "+refs/tags/*:refs/tags/*")
            # Here the server is told what the clone has, so that only new commits come.
            remote = remote_settings(self._url) | {"fetch.negotiationAlgorithm": "skipping"}
            self._git.run(*_FETCH, *whole, "origin", *refs, remote=remote)
        return self._git

    def ref(self, name: str) -> str | None:
        with self._held():
            return self._git.run("ls-remote", "origin", name, remote=remote_settings(self._url)).decode()[:40] or None

    @contextmanager
    def _held(self) -> Iterator[None]:
        with file_lock(self._folder.with_suffix(".lock"), self._cancel):
            if not (self._folder / "HEAD").exists():
                self._create()
            for leftover in [*self._folder.glob("*.lock"), *self._folder.glob("objects/pack/tmp_*")]:
                leftover.unlink(missing_ok=True)  # of a git that was killed
            yield

    def _create(self) -> None:
        draft = self._folder.with_suffix(".new")
        for folder in (draft, self._folder):
            shutil.rmtree(folder, ignore_errors=True)
        draft.mkdir()
        Git(draft, self._cancel).run("init", "--quiet", "--bare", "--template=")
        draft.rename(self._folder)

    def _fetch(self, wanted: Collection[str], depth: int) -> None:
        deepen = [f"--depth={depth}"] if depth else []
        self._git.run(*_FETCH, *deepen, "--stdin", "origin", lines=sorted(wanted), remote=remote_settings(self._url))


def remote_settings(url: str) -> dict[str, str]:
    """A login goes in a header, because git would put the URL on its helper's command line."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.username is None:
        return {**_SETTINGS, "remote.origin.url": url}
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    login = base64.b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()
    return {**_SETTINGS, "remote.origin.url": public, f"http.{public}.extraHeader": f"Authorization: Basic {login}"}
