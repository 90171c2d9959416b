"""The template, and the writing of a new repro's folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from bisector.model.errors import UsageError

_TEMPLATE_YAML = """\
# Try one build with `bisect try repro.yaml latest`, and search with `bisect run repro.yaml`.
script: repro.py          # beside this file; or use `code`, `command` or `stages`
launcher: python          # or torchrun, for a script with ranks
# nproc: 2                # ranks, with torchrun
device: cpu               # cuda, or auto for cuda where there are enough GPUs

# A build is a release (2.5.1), a date (2024-11-20), a nightly (2.6.0.dev20241120), 30d ago, or latest.
# good: 2.5.1             # passes; without it, the search walks back
bad: latest               # fails

# expect: some text       # in the failure; or {regex: ...}, {signal: SIGSEGV}, {hang: true}
# timeout: 10m            # for one run
# flaky: true             # the bug shows only on some runs
# python: "3.11"
# variant: cu126
# requirements: [numpy]
# files: [helper.py]      # copied beside the script
# env: {OMP_NUM_THREADS: 1}
"""
_TEMPLATE_SCRIPT = '''\
"""Replace this with your own code. Exit 0 passes, exit 125 skips the build, and anything else fails."""

import torch

print("torch", torch.__version__)

# A wrong result must end in an error, or every build passes:
# assert torch.ones(3).sum().item() == 3, "the sum is wrong"
'''
TEMPLATE = {"repro.yaml": _TEMPLATE_YAML, "repro.py": _TEMPLATE_SCRIPT}


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write all the files or none, and never over an existing one."""
    for name in files:
        if os.path.lexists(folder / name):
            raise UsageError(f"{folder / name} already exists. Name another folder, or remove the file.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"{folder} cannot be a folder, because a file is in the way. Name another.") from None
    written: list[Path] = []
    try:
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except BaseException:
        for path in written:
            path.unlink()
        raise
