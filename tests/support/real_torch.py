"""The replay, made from a real wheel once for all the tests that use it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from tests.support.world import World

REPROS = Path(__file__).parents[2] / "repros"


@dataclass
class RealReplay:
    folder: Path
    planted: dict

    def world(self, root):
        """One whose nightlies are the replay's, and whose packages come from the real package index."""
        world = real_world(root)
        world.variables["BISECT_NIGHTLY_INDEX"] = str(self.folder / "index")
        world.variables["BISECT_PYTORCH_REPO"] = str(self.folder / "pytorch")
        return world


def real_world(root):
    world = World(root)
    del world.variables["PIP_CONFIG_FILE"], world.variables["PIP_INDEX_URL"]
    world.variables |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    world.variables |= {"BISECT_RELEASE_INDEX": "pypi", "BISECT_NIGHTLY_INDEX": "none"}
    return world


def make_replay(root):
    outcome = real_world(root).bisect("replay", root / "replay")
    assert outcome.code == 0, outcome.err
    return RealReplay(root / "replay", json.loads((root / "replay/replay.json").read_text()))
