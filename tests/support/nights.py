"""`bisect nightly` as a user calls it, on nightlies that are current by the real clock."""

import datetime as dt

import yaml

from tests.support.world import day

TODAY = (dt.datetime.now(dt.UTC).date() - day(0)).days  # as a number for `World.nightly`
YESTERDAY = TODAY - 1


def write_config(world, *repros, **keys):
    path = world.root / "nightly.yml"
    path.write_text(yaml.safe_dump({"repros": [repro.name for repro in repros], "depth": "nightly", **keys}))
    return path
