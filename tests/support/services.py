"""Find, or fetch once per user, the outside programs and files that tests need. Run it to fetch them all."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch-bisector-tests"
OPENAPI_VERSION = "24.0.0"
FROM_CONDA = ("gitea", "docker-compose", "actionlint", "apptainer")


class MissingProgramError(RuntimeError):
    pass


def program(name, purpose):
    path = shutil.which(name)
    if path is None:
        raise MissingProgramError(f"The tests need `{name}` on PATH, {purpose}. See .ci/install-services.")
    return Path(path)


def conda_program(name, package=None):
    """The one on PATH, or else conda-forge's package of that name."""
    if installed := shutil.which(name):
        return Path(installed)
    prefix = CACHE / name
    with _alone(name):
        if not (prefix / "bin" / name).exists():
            micromamba = program("micromamba", f"to fetch conda-forge's {name} (or put `{name}` itself there)")
            _run(
                micromamba,
                "create",
                "-y",
                "-q",
                "-p",
                prefix,
                "--override-channels",
                "-c",
                "conda-forge",
                package or name,
            )
    return prefix / "bin" / name


def gitea_program():
    return conda_program("gitea")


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


def _fetch_all():
    print(openapi_file())
    for name in FROM_CONDA:
        try:
            print(conda_program(name))
        except MissingProgramError:
            print(
                f"Not installed: {name}. The tests that use it will not pass until it is on PATH, or micromamba is "
                "and this is run again. The others do not need it.",
                file=sys.stderr,
            )


if __name__ == "__main__":
    _fetch_all()
