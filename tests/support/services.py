"""Find, or fetch once per user, the outside programs and files that tests need. Run it to fetch them all."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch-bisector-tests"
OPENAPI_VERSION = "24.0.0"


def program(name, purpose):
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"The tests need `{name}` on PATH, {purpose}. See .ci/install-services.")
    return Path(path)


def gitea_program():
    if installed := shutil.which("gitea"):
        return Path(installed)
    prefix = CACHE / "gitea"
    with _alone("gitea"):
        if not (prefix / "bin/gitea").exists():
            micromamba = program("micromamba", "to fetch conda-forge's gitea (or put `gitea` itself there)")
            _run(micromamba, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "gitea")
    return prefix / "bin/gitea"


def openapi_file():
    path = CACHE / f"github-openapi-{OPENAPI_VERSION}.json"
    with _alone("openapi"):
        if not path.exists():
            npm = program("npm", "to fetch GitHub's OpenAPI description")
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _run(npm, "pack", "--pack-destination", scratch, f"@octokit/openapi@{OPENAPI_VERSION}")
                draft = Path(scratch, "description.json")
                with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
                    draft.write_bytes(archive.extractfile("package/generated/api.github.com.json").read())
                draft.replace(path)
    return path


@contextlib.contextmanager
def _alone(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed, and the tests need it:\n{done.stderr[-2000:]}")


if __name__ == "__main__":
    print(gitea_program(), openapi_file(), sep="\n")
