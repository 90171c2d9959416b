"""Write the nights as a git repository shaped like PyTorch's. The same nights always give the same hashes."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import IO

from bisector.model.errors import MachineError
from bisector.replay.changes import ReplayChange
from bisector.replay.plan import ReplayCommit, ReplayNight

AUTHOR = "torch-bisector replay <replay@example.invalid>"
_NIGHTLY_TIME = time(7, 30, tzinfo=UTC)
_ROOT_FILES = {
    "README.md": "This is a replay made by `bisect replay`, not PyTorch's history. Its commits are made up.\n",
    "version.txt": "2.0.0a0\n",
}


@dataclass
class Hashes:
    main: dict[date, str] = field(default_factory=dict)
    nightly: dict[date, str] = field(default_factory=dict)
    landed: dict[ReplayChange, str] = field(default_factory=dict)


def require_git() -> None:
    if not shutil.which("git"):
        raise MachineError("A replay has a git history, and git is not installed. Install git and try again.")


def write_repository(folder: Path, base: Mapping[str, str], nights: Sequence[ReplayNight]) -> Hashes:
    require_git()
    folder.mkdir(parents=True, exist_ok=True)
    _run(folder, "init", "--quiet", "--initial-branch=main")
    # As on GitHub, so that a partial clone of it works.
    _run(folder, "config", "uploadpack.allowFilter", "true")
    _run(folder, "config", "uploadpack.allowAnySHA1InWant", "true")
    with _git(folder, "-c", "core.compression=1", "fast-import", "--quiet") as pipes:
        hashes = _import(_Importer(*pipes), base, nights)
    _run(folder, "reset", "--quiet", "--hard")
    return hashes


@dataclass
class _Importer:
    """Speaks git's fast-import format."""

    requests: IO[bytes]
    answers: IO[bytes]

    def commit(self, branch: str, when: datetime, message: str, files: Mapping[str, str | None]) -> str:
        self._begin(branch, when, message)
        for path, text in files.items():
            if text is None:
                self._send(f"D {path}")
            else:
                self._send(f"M 100644 inline {path}")
                self._data(text)
        return self._finish()

    def snapshot(self, branch: str, when: datetime, message: str, commit: str) -> str:
        """Add a commit to `branch` that has the tree of `commit`."""
        tree = self._ask(f'ls {commit} ""').split()[2]
        self._begin(branch, when, message)
        self._send(f'M 040000 {tree} ""')
        return self._finish()

    def _begin(self, branch: str, when: datetime, message: str) -> None:
        self._send(f"commit refs/heads/{branch}\nmark :1\ncommitter {AUTHOR} {int(when.timestamp())} +0000")
        self._data(f"{message}\n")

    def _finish(self) -> str:
        return self._ask("\nget-mark :1")

    def _data(self, text: str) -> None:
        content = text.encode(errors="surrogateescape")
        self.requests.write(b"data %d\n%b\n" % (len(content), content))

    def _send(self, line: str) -> None:
        self.requests.write(f"{line}\n".encode())

    def _ask(self, line: str) -> str:
        self._send(line)
        self.requests.flush()
        if not (answer := self.answers.readline()):
            raise BrokenPipeError
        return answer.decode().strip()


def _import(importer: _Importer, base: Mapping[str, str], nights: Sequence[ReplayNight]) -> Hashes:
    hashes = Hashes()
    start = datetime.combine(nights[0].day - timedelta(2), _NIGHTLY_TIME)
    head = importer.commit("main", start, "Start the replay from a released wheel's Python", {**base, **_ROOT_FILES})
    for night in nights:
        cut = datetime.combine(night.day, _NIGHTLY_TIME)
        gap = timedelta(1) / (len(night.commits) + 1)
        for number, commit in enumerate(night.commits, start=1):
            head = importer.commit("main", cut - timedelta(1) + number * gap, _message(commit, hashes), commit.files)
            if not commit.reverts:
                hashes.landed[commit.change] = head
        hashes.main[night.day] = head
        hashes.nightly[night.day] = importer.snapshot("nightly", cut, f"{night.day} nightly release ({head})", head)
    return hashes


def _message(commit: ReplayCommit, hashes: Hashes) -> str:
    subject = f"{commit.change.title} (#{commit.pr})"
    link = f"https://github.com/pytorch/pytorch/pull/{commit.pr}"
    if commit.reverts:
        return (
            f'Revert "{subject}"\n\nThis reverts commit {hashes.landed[commit.change]}.\n\n'
            f"Reverted {link} on behalf of the replay due to a made-up test failure"
        )
    return f"{subject}\n\nA made-up commit of a replay.\n\nPull Request resolved: {link}"


def _run(folder: Path, *arguments: str) -> None:
    with _git(folder, *arguments):
        pass


@contextlib.contextmanager
def _git(folder: Path, *arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    # The user's hooks, line-ending rules and GIT_DIR must not reach this repository.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    pipe = subprocess.PIPE
    process = subprocess.Popen(["git", *arguments], cwd=folder, env=variables, stdin=pipe, stdout=pipe, stderr=pipe)
    assert process.stdin and process.stdout
    try:
        with contextlib.suppress(BrokenPipeError):  # git has given up, and says why below
            yield process.stdin, process.stdout
    finally:
        _, complaint = process.communicate()
    if process.returncode:
        raise MachineError(f"git could not write the history in {folder}: {complaint.decode(errors='replace').strip()}")
