"""An interpreter older than the tests' own."""

import os
import shutil
import subprocess
from pathlib import Path

import filelock
import platformdirs


def installed_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*pyenv.glob(f"versions/{version}.*/bin/python{version}"), shutil.which(f"python{version}")]
    return next((Path(path) for path in found if path), None)


def other_python(version):
    """One that is installed, or else conda-forge's."""
    if found := installed_python(version):
        return found
    prefix = platformdirs.user_cache_path("torch-bisector-tests", ensure_exists=True) / f"python{version}"
    with filelock.FileLock(f"{prefix}.lock"):
        if not (prefix / "bin/python").exists():
            argv = ["micromamba", "create", "--yes", "--quiet", "-p", prefix, "-c", "conda-forge", f"python={version}"]
            subprocess.run(argv, check=True)
    return prefix / f"bin/python{version}"
