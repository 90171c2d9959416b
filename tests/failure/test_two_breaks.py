"""The real command on three nights: one passes, one has an unrelated error, and the last has the bug."""

import pytest

from tests.support.world import BUG, OTHER_BUG, SCRIPT, nightly_version

ASSERT = """raise RuntimeError('false INTERNAL ASSERT FAILED at "../aten/%s.cpp":7, please report a bug to PyTorch.')"""
CATCHES = """
import torch
try:
    torch.work()
except Exception as error:
    print(error)
    print("FAILED")
    exit(1)
"""
NOISY = """
import atexit, torch
print("loading a shard\\n" * 4000)
atexit.register(print, "node:71:71 [0] NCCL INFO comm 0x5a rank 0 nranks 2 - Destroy COMPLETE\\n" * 4500)
torch.work()
"""


def elsewhere(statement):
    return {
        "work": "import torch.other; torch.other.work()",
        "files": {"torch/other.py": f"def work():\n    {statement}"},
    }


@pytest.mark.parametrize(
    ("script", "older", "newer", "kind"),
    [
        (SCRIPT, elsewhere("raise NotImplementedError"), "raise NotImplementedError", "NotImplementedError"),
        (SCRIPT, elsewhere("None.shape"), "None.shape", "AttributeError"),
        (SCRIPT, {"work": ASSERT % "Fill"}, ASSERT % "Copy", "RuntimeError"),
        (CATCHES, {"work": OTHER_BUG}, BUG, "exit 1"),
        (NOISY, {"work": OTHER_BUG}, BUG, "RuntimeError"),
    ],
    ids=["bare", "none", "internal-assert", "caught-and-printed", "buried-in-output"],
)
def test_an_unrelated_older_error_is_not_blamed(world, script, older, newer, kind):
    world.nightly(1)
    world.nightly(2, **older)
    world.nightly(3, newer)
    outcome = world.run(world.repro(script, good=1, bad=3))
    assert (outcome.json["status"], outcome.boundary) == ("range", (nightly_version(1), nightly_version(3)))
    assert outcome.json["failure"]["type"] == kind
