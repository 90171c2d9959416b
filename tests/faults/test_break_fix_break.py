"""A break that was mended before the bad end is not the answer.

In each history night 2 breaks, night 4 mends and night 5 breaks again with the same message. So the middle night fails,
and plain halving ends at night 2.
"""

import pytest

from tests.support.commits import FAIL, NATIVE, Upstream, core
from tests.support.world import nightly_version

TODAYS_BREAK = (nightly_version(4), nightly_version(5))
CHECKS = {
    **core("from torch import load, save", "save.check(); load.check()"),
    "torch/save.py": "def check(): pass\n",
    "torch/load.py": "def check(): pass\n",
}
SWITCHES = {
    **core("from torch import first, guard, second", f"if (first.ON and not guard.ON) or second.ON: {FAIL}"),
    **{f"torch/{name}.py": "ON = False\n" for name in ("first", "guard", "second")},
}


def history(world, start, first, second, forward_fix=None):
    """Returns the repository, and the commits of the two breaks."""
    upstream = Upstream(world, start)
    upstream.nightly(1)
    undone = {path: upstream.files[path] for path in first}
    mended = upstream.land("The first break", first)
    upstream.nightly(2)
    upstream.routine()
    upstream.nightly(3)
    if forward_fix:
        upstream.land("Guard against it", forward_fix)
    else:
        upstream.revert(mended, undone)
    upstream.nightly(4)
    guilty = upstream.land("The second break", second)
    upstream.nightly(5)
    return upstream, mended, guilty


def boundary(result):
    return result["before"]["version"], result["after"]["version"]


@pytest.mark.parametrize("keys", [{}, {"expect": "not resizable"}], ids=["learned", "expected"])
def test_breaks_in_different_files_are_told_apart_without_a_repository(world, keys):
    history(world, CHECKS, {"torch/save.py": f"def check(): {FAIL}\n"}, {"torch/load.py": f"def check(): {FAIL}\n"})
    outcome = world.run(world.repro(good=1, bad=5, **keys))
    assert (outcome.code, outcome.json["status"], outcome.boundary) == (0, "found", TODAYS_BREAK)


def test_a_reverted_python_commit_is_not_the_culprit_of_a_break_in_the_same_place(world):
    upstream, _, guilty = history(
        world, SWITCHES, {"torch/first.py": "ON = True\n"}, {"torch/second.py": "ON = True\n"}
    )
    result = upstream.bisect(bad=5)
    assert (boundary(result), result["culprit"]["commit"]) == (TODAYS_BREAK, guilty)


def test_a_reverted_native_commit_is_no_suspect_of_a_break_in_the_same_place(world):
    start = core(f"if 'broken' in kernel: {FAIL}")
    upstream, mended, guilty = history(world, start, {NATIVE: "broken once"}, {NATIVE: "broken anew"})
    result = upstream.bisect(bad=5)
    suspects = [each["commit"] for each in result["suspects"]]
    assert (boundary(result), result["cause"]["kind"], result["culprit"]) == (TODAYS_BREAK, "native", None)
    assert suspects[0] == guilty and mended not in suspects


def test_a_cause_that_does_not_explain_the_bad_end_is_passed_over_without_a_repository(world):
    first, second, guard = ({f"torch/{name}.py": "ON = True\n"} for name in ("first", "second", "guard"))
    history(world, SWITCHES, first, second, forward_fix=guard)
    outcome = world.run(world.repro(good=1, bad=5), "--depth", "commit")
    assert (outcome.code, outcome.boundary, outcome.json["cause"]["files"]) == (0, TODAYS_BREAK, ["torch/second.py"])


def test_where_nothing_can_tell_a_note_names_the_later_builds_seen_failing(world):
    history(world, SWITCHES, {"torch/first.py": "ON = True\n"}, {"torch/second.py": "ON = True\n"})
    result = world.run(world.repro(good=1, bad=5)).json
    later = {row["version"] for row in result["probes"] if row["verdict"] == "fail"}
    later = {version.partition("+")[0] for version in later if version > result["after"]["version"]}
    is_told = any(all(version in note for version in later) for note in result["notes"])
    assert boundary(result) == TODAYS_BREAK or (later and is_told), result["notes"]
