"""Run git on one repository: with no prompt, a time limit, and no fetch that was not asked for."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from bisector.model.cancel import Cancel
from bisector.model.redaction import without_credentials

TIME_LIMIT = 180.0  # seconds for one command

_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# Reading a partial clone would fetch into it. Older gits know only the second way to stop that.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class RepositoryError(Exception):
    """The repository cannot give what is needed. The message is a clause that says why."""


class Git:
    def __init__(self, git_dir: Path, cancel: Cancel, time_limit: float | None = None) -> None:
        self._git_dir = git_dir
        self._time_limit = time_limit or TIME_LIMIT
        self._cancel = cancel

    def run(self, *arguments: str, lines: Iterable[str] = (), remote: Mapping[str, str] | None = None) -> bytes:
        """`lines` are its standard input. Only with `remote`, which holds settings, does it use the network."""
        self._cancel.check()
        variables = {
            **_NO_PROMPTS,
            **(_OFFLINE if remote is None else _as_variables(remote)),
            "GIT_DIR": str(self._git_dir),
            "GIT_NO_REPLACE_OBJECTS": "1",
            "LC_ALL": "C",
        }
        git = _gitpython().Git(self._git_dir)
        # In a session of its own it has no terminal to ask on, and its helpers can be ended with it.
        started = git.execute(
            [git.GIT_PYTHON_GIT_EXECUTABLE, *arguments],
            istream=subprocess.PIPE,
            as_process=True,
            env=variables,
            start_new_session=True,
        )
        output, complaint = self._finish(started.proc, "".join(f"{line}\n" for line in lines).encode())
        self._cancel.check()
        if started.proc.returncode:
            raise RepositoryError(_gist(complaint))
        return output

    def objects(self, names: Iterable[str]) -> dict[str, bytes]:
        """The content of each, in one call."""
        names = list(dict.fromkeys(names))
        output, at, found = self.run("cat-file", "--batch", lines=names), 0, {}
        for name in names:
            start = output.index(b"\n", at) + 1
            size = output[at:start].split()[-1]
            if not size.isdigit():
                raise RepositoryError(f"it does not hold {name[:12]}")
            found[name] = output[start : start + int(size)]
            at = start + int(size) + 1
        return found

    def _finish(self, process: "subprocess.Popen[bytes]", request: bytes) -> tuple[bytes, bytes]:
        def end() -> None:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

        try:
            with self._cancel.waking(end):
                return process.communicate(request, timeout=self._time_limit)
        except subprocess.TimeoutExpired:
            raise RepositoryError(f"git gave no answer in {self._time_limit:.0f} s") from None
        finally:
            end()


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """A URL may hold a token, and every user of the machine can read a command line."""
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def find_git_dir(folder: Path) -> Path:
    """Of a clone, a bare repository or a worktree."""
    git = _gitpython()
    try:
        with git.Repo(folder, expand_vars=False) as repository:
            return Path(repository.git_dir)
    except git.NoSuchPathError:
        raise RepositoryError("there is no such folder") from None
    except git.InvalidGitRepositoryError:
        raise RepositoryError("it is not a git repository") from None


def _gitpython() -> ModuleType:
    if not shutil.which(os.environ.get("GIT_PYTHON_GIT_EXECUTABLE", "git")):
        raise RepositoryError("the git program is not installed")
    try:
        import git
    except ImportError:
        raise RepositoryError("the git program does not work") from None
    return git


def _gist(complaint: bytes) -> str:
    lines = complaint.decode(errors="replace").splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return without_credentials(next(iter(errors or lines), "git failed"))[:300].rstrip(". ")
