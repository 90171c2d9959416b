"""The home and the issues that release c47e405 left in `home/`, and how to put them back in a world.

An observation's key holds the path and the build of the interpreter, so no stored key is valid on another machine.
`observation_key` is the release's formula, and gives each the key that the release would have given it here.
"""

import hashlib
import json
import os
import platform
import sqlite3
import sys
import zlib
from contextlib import closing
from pathlib import Path

from tests.support.commits import FAIL, Upstream, core
from tests.support.nights import write_config

FOLDER = Path(__file__).with_name("home")
ROOT = "@ROOT@"  # stands for the world's folder
REPO = "person/repo1"
_MACHINE_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_HOME", "ROCM_PATH", "OPENBLAS_CORETYPE")


class Story:
    """One repro that passes on day 1, and that a commit breaks for day 2."""

    def __init__(self, world):
        self.upstream = Upstream(world)
        self.repro = world.repro(stem="saving", good=1, bad=2)
        self.config = write_config(world, self.repro, github={"repo": REPO})
        self.upstream.nightly(1)

    def break_it(self):
        self.upstream.land("Check the storage", core(FAIL))
        self.upstream.nightly(2)


def read(name, world):
    return (FOLDER / name).read_text().replace(ROOT, str(world.root))


def restore_home(world):
    """The database and the run folders. The cache is empty, as after `bisect cache prune --all`."""
    for name, text in json.loads(read("run_folders.json", world)).items():
        (world.home / name).parent.mkdir(parents=True, exist_ok=True)
        (world.home / name).write_text(text)
    with closing(sqlite3.connect(world.home / "bisect.sqlite", isolation_level=None)) as database:
        database.create_function("compressed", 1, lambda text: zlib.compress(text.encode()))
        database.executescript(read("database.sql", world))
        for key, parts in json.loads(read("keys.json", world)).items():
            database.execute("UPDATE observations SET key = ? WHERE key = ?", (observation_key(world, **parts), key))


def restore_issues(world, standin):
    """Issue 1 is the nightly check's open incident. Issue 2 is the posted run."""
    assert standin.new_repo() == REPO
    for issue in json.loads(read("issues.json", world)):
        standin.state.add_issue(REPO, "bot", **issue)


def observation_key(world, conditions, wheel, lock):
    system = platform.system().lower()
    level = platform.mac_ver()[0] if system == "darwin" else os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    version = tuple(map(int, f"{level}.0".split(".")[:2]))
    where = f"Platform(system={system!r}, arch={platform.machine()!r}, version={version})"
    variables = sorted((name, world.variables[name]) for name in _MACHINE_VARIABLES if name in world.variables)
    interpreter = f"{os.path.realpath(sys._base_executable)} {sys.version} {where} local {variables}"
    sha256 = hashlib.sha256((world.nightly_dir / wheel).read_bytes()).hexdigest()
    return _digest(conditions, _digest(interpreter, [sha256], lock, "")[:20], {}, {})


def _digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
