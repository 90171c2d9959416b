"""A real bug of PyTorch Geometric, on its real nightlies and real torch."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.real_torch import real_world

CASE = Path(__file__).parents[2] / "benchmarks/stack/pyg-lazy-linear-load"


@pytest.mark.real_torch
def test_finds_the_night_and_the_file(tmp_path, request):
    world, expected = real_world(tmp_path), json.loads((CASE / "expected.json").read_text())
    request.addfinalizer(lambda: shutil.rmtree(world.home, ignore_errors=True))
    window = ("--good", "2023-10-05", "--bad", "2023-10-07")
    outcome = world.run(CASE / "repro.yaml", *window, "--depth", "commit", "--repository", "none")
    assert outcome.boundary == (expected["before"], expected["after"]), outcome.err
    assert (outcome.json["package"], outcome.json["cause"]["files"]) == ("pyg-nightly", expected["files"])
