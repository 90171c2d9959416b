"""An interpreter older than the tests' own."""

import os
from pathlib import Path

from tests.support.services import conda_program


def other_python(version):
    """pyenv's, one on PATH, or else conda-forge's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = next(pyenv.glob(f"versions/{version}.*/bin/python{version}"), None)
    return found or conda_program(f"python{version}", package=f"python={version}")
