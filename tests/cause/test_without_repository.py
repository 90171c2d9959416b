"""What the two wheels alone can tell, through the real command."""

import pytest

from tests.support.commits import FAIL, NATIVE, Upstream, core


def test_an_unknown_git_version_still_gives_the_fewest_files(world):
    start = core("from torch import a, b", f"if a.ON and not hasattr(b, 'guard'): {FAIL}")
    guard = {"torch/b/__init__.py": "try: import torch.b.guard\nexcept ImportError: pass\n", "torch/b/guard.py": ""}
    upstream = Upstream(world, start | guard | {"torch/a.py": "ON = False\n"})
    upstream.nightly(1)
    upstream.routine(3)
    upstream.land("Break it", {"torch/a.py": "ON = True\n", "torch/b/guard.py": None})
    upstream.nightly(2, git_version="Unknown")
    result = upstream.bisect()
    cause = result["cause"]
    assert (cause["kind"], sorted(cause["files"])) == ("python", ["torch/a.py", "torch/b/guard.py"])
    assert "-ON = False\n+ON = True" in cause["diff"] and "--- a/torch/b/guard.py\n+++ /dev/null" in cause["diff"]
    assert (result["culprit"], result["level"], cause["changed_python"]) == (None, "nightly", 5)
    assert any("does not record its commit" in note for note in result["notes"])


def test_a_repository_out_of_reach_costs_only_the_commit(world):
    upstream = Upstream(world)
    upstream.nightly(1)
    upstream.land("Break it", core(FAIL))
    upstream.nightly(2)
    result = upstream.bisect(source="http://user:hunter2@127.0.0.1:9/pytorch")
    assert (result["culprit"], result["cause"]["files"]) == (None, ["torch/core.py"])
    (note,) = [note for note in result["notes"] if "http://127.0.0.1:9/pytorch cannot be used" in note]
    assert "hunter2" not in note


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("assert kernel == 'sound'", f"assert kernel == 'new'; {FAIL}", "cannot be mixed"),
        (*[f"import torch\n    if '0102' in torch.__version__: {FAIL}"] * 2, "follows torch/version.py"),
    ],
)
def test_no_kind_is_claimed_that_no_experiment_showed(world, old, new, words):
    upstream = Upstream(world, core(old))
    upstream.nightly(1)
    upstream.land("Change both", core(new) | {NATIVE: "new"})
    upstream.nightly(2)
    cause = upstream.bisect(source="none")["cause"]
    assert (cause["kind"], cause["files"]) == ("unknown", [])
    assert words in cause["summary"]
