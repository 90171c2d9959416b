"""Print torch's own account of the machine. It would ask pip for the packages, and these environments have none."""

from __future__ import annotations

import glob
import importlib
import os
import sysconfig
from typing import Any


def packages(*_: object, **__: object) -> tuple[str, str]:
    folders = glob.glob(os.path.join(glob.escape(sysconfig.get_paths()["purelib"]), "*.dist-info"))
    names = (os.path.splitext(os.path.basename(folder))[0] for folder in folders)
    return "uv", "\n".join(sorted(name.replace("-", "==", 1) for name in names))


if __name__ == "__main__":
    collect_env: Any = importlib.import_module("torch.utils.collect_env")
    collect_env.get_pip_packages = packages
    collect_env.get_conda_packages = lambda *_, **__: ""  # the host's, which the repro never sees
    getattr(collect_env, "main", print)()
