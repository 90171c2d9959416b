"""The search among commits, through the real command, on stand-in wheels."""

import hashlib
import shutil

import pytest

from tests.support.commits import FAIL, NATIVE, Upstream, core, git
from tests.support.world import nightly_version

SWITCHES = {
    **core("from torch import a, b", f"if a.ON and b.ON: {FAIL}"),
    "torch/a.py": "ON = False\n",
    "torch/b.py": "ON = False\n",
}


@pytest.fixture
def upstream(world):
    upstream = Upstream(world)
    upstream.nightly(1)
    return upstream


def culprit(result):
    return result["culprit"] and result["culprit"]["commit"]


def suspects(result):
    return [each["commit"] for each in result["suspects"]]


def fingerprint(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_names_the_commit_from_a_url_and_repeats_without_runs_or_fetches(world):
    start = core("from torch import made, old", "old.check()") | {"torch/old.py": "def check(): pass\n"}
    upstream, generated = Upstream(world, start), {"torch/made.py": "BY = 'the build'\n"}
    old = upstream.nightly(1, generated)
    upstream.routine(3)
    renamed = {"torch/old.py": None, "torch/new.py": "def check(): pass\n"}
    upstream.land("Rename", renamed | core("from torch import made, new", "new.check()"))
    upstream.land("Vectorize", {NATIVE: "faster"})
    guilty = upstream.land(
        "Check more", {"torch/new.py": f"def check(): {FAIL}\n", "torch/idle.py": "", "test/t.py": ""}
    )
    upstream.routine(2)
    new = upstream.nightly(2, generated)

    result = upstream.bisect(source=upstream.url)
    assert (culprit(result), result["level"], result["cause"]["kind"]) == (guilty, "commit", "python")
    assert (result["culprit"]["pr"], result["culprit"]["author"]) == (107, "Test Author")
    assert (result["before"]["commit"], result["after"]["commit"]) == (old, new)
    assert result["cause"]["compare_url"].endswith(f"/compare/{old}...{new}")
    assert result["cause"]["files"] == ["torch/new.py"]
    assert f"+def check(): {FAIL}" in result["cause"]["diff"]
    assert suspects(result)[0] == guilty

    shutil.rmtree(upstream.folder)
    again = upstream.bisect(source=upstream.url)
    assert (again["culprit"], again["cause"]) == (result["culprit"], result["cause"])
    assert all(row["cached"] for row in again["probes"] + again["experiments"])


def test_a_fix_between_patch_releases_leaves_the_clone_and_the_cache_as_they_were(world):
    upstream = Upstream(world, core(FAIL))
    upstream.release("2.4.0")
    upstream.routine(2)
    fix = upstream.land("Mend it", core("pass"))
    upstream.land("Only tests", {"test/test_core.py": "pass"})
    upstream.release("2.4.1")
    untouched = fingerprint(upstream.folder)
    result = upstream.bisect(good="2.4.1", bad="2.4.0")
    assert (culprit(result), result["direction"]) == (fix, "fix")
    assert fingerprint(upstream.folder) == untouched
    installed = {path.read_text() for path in world.home.rglob("site-packages/torch/core.py")}
    assert installed == {*core(FAIL).values(), *core("pass").values()}


def test_a_native_cause_names_no_culprit(world):
    upstream = Upstream(world, core(f"if kernel == 'broken': {FAIL}"))
    old = upstream.nightly(1)
    upstream.land("Reword", core(f"if kernel == 'broken': {FAIL}", "return None"))
    native = upstream.land("Vectorize", {NATIVE: "broken"})
    upstream.land("Explain", {"docs/source/notes.rst": "words"})
    new = upstream.nightly(2)
    result = upstream.bisect()
    assert (result["cause"]["kind"], culprit(result), suspects(result)) == ("native", None, [native])
    assert result["cause"]["git_bisect"][0] == f"git bisect start {new} {old} -- aten"
    assert result["cause"]["changed_native"] == ["torch/lib/libtorch_cpu.so"]


def test_python_that_needs_a_later_native_commit_is_not_blamed(upstream):
    python = upstream.land("Use the kernel", core(f"if kernel == 'broken': {FAIL}"))
    native = upstream.land("Vectorize", {NATIVE: "broken"})
    upstream.nightly(2)
    result = upstream.bisect()
    assert (culprit(result), suspects(result)) == (None, [python, native])
    assert result["cause"]["git_bisect"]


@pytest.mark.parametrize(("line", "is_proven"), [(FAIL, True), (f"assert kernel == 'new'; {FAIL}", False)])
def test_a_commit_with_native_code_must_flip_on_both_wheels(upstream, line, is_proven):
    mixed = upstream.land("Both kinds", core(line) | {NATIVE: "new"})
    upstream.nightly(2)
    result = upstream.bisect()
    assert (culprit(result), suspects(result)) == (mixed if is_proven else None, [mixed])


def test_rule_10_the_older_binaries_serve_when_the_newer_cannot_run_both(world):
    upstream = Upstream(world, core("assert kernel == 'sound'"))
    upstream.nightly(1)
    guilty = upstream.land("Break it", core(FAIL))
    upstream.land("Drop the old call", {NATIVE: "new"})
    upstream.nightly(2)
    assert culprit(upstream.bisect()) == guilty


def test_of_two_commits_that_are_needed_together_the_later_flips(world):
    upstream = Upstream(world, SWITCHES)
    upstream.nightly(1)
    first = upstream.land("Turn a on", {"torch/a.py": "ON = True\n"})
    upstream.routine(2)
    second = upstream.land("Turn b on", {"torch/b.py": "ON = True\n"})
    upstream.nightly(2)
    result = upstream.bisect()
    assert (culprit(result), suspects(result)[:2]) == (second, [second, first])
    assert result["cause"]["files"] == ["torch/b.py"]
    assert f"not enough alone: it needs the change to torch/a.py ({first[:12]})" in result["cause"]["summary"]


@pytest.mark.parametrize(("second_night", "words"), [(2, "something else in {}"), (3, "From {} on, undoing")])
def test_a_second_cause_is_dated_to_the_night_that_it_came(world, second_night, words):
    upstream = Upstream(world, SWITCHES | core("from torch import a, b", f"if a.ON or b.ON: {FAIL}"))
    upstream.nightly(1)
    first = upstream.land("Turn a on", {"torch/a.py": "ON = True\n"})
    for night in (2, 3):
        upstream.land("Turn b on", {"torch/b.py": "ON = True\n"}) if night == second_night else upstream.routine()
        upstream.nightly(night)
    result = upstream.bisect(bad=3)
    assert culprit(result) == first
    assert words.format(nightly_version(second_night)) in " ".join(result["notes"])


def test_the_reland_is_named_and_not_the_landing_that_was_reverted(upstream):
    landed = upstream.land("Check more", core(FAIL))
    upstream.routine(5)
    upstream.revert(landed, core("pass"))
    relanded = upstream.land("Check more (#102)", core(FAIL), "Again.")
    upstream.nightly(2)
    result = upstream.bisect()
    assert culprit(result) == relanded
    assert "lands again" in result["suspects"][0]["why"]
    assert "was reverted" in result["suspects"][suspects(result).index(landed)]["why"]


@pytest.mark.parametrize("obstacle", ["import torch._not_built", "raise OSError('not resizable, says the disk')"])
def test_a_commit_that_gives_no_verdict_or_only_matches_expect_is_not_blamed(upstream, obstacle):
    upstream.routine()
    broken = upstream.land("Break the import", {"torch/core.py": obstacle})
    guilty = upstream.land("Mend the import", core(FAIL))
    upstream.routine()
    upstream.nightly(2)
    result = upstream.bisect(expect="not resizable")
    assert (culprit(result), set(suspects(result)[:2])) == (None, {broken, guilty})
    assert (result["cause"]["kind"], result["cause"]["files"]) == ("python", ["torch/core.py"])


def test_a_pass_by_luck_turns_to_the_flaky_search(upstream, world):
    """The bug shows every time on the newest commit, and on every other run before that."""
    count = world.root / "count"
    upstream.routine(2)
    lines = [
        f"with open({str(count)!r}, 'a') as file: file.write('.'); runs = file.tell()",
        f"if runs % 2 or pathlib.Path(__file__).with_name('last.py').exists(): {FAIL}",
    ]
    guilty = upstream.land("Race", core(*lines))
    upstream.routine(2)
    upstream.land("Last", {"torch/last.py": ""})
    upstream.nightly(2)
    result = upstream.bisect("--confirm", 3)
    assert culprit(result) == guilty
    assert any(note.startswith("The failure showed in") for note in result["notes"])


def test_an_empty_range_with_a_dependency_cause(world):
    for name in ("kernels", "idle"):
        world.package(name, "1.0"), world.package(name, "2.0")
    upstream = Upstream(world, core("import kernels", f"if kernels.__version__ == '2.0': {FAIL}"))
    head = upstream.nightly(1, requires=["kernels==1.0", "idle==1.0"])
    upstream.nightly(2, requires=["kernels==2.0", "idle==2.0"])
    result = upstream.bisect()
    assert (result["cause"]["kind"], culprit(result), suspects(result)) == ("dependency", None, [])
    assert result["cause"]["dependency"] == {"name": "kernels", "before": "1.0", "after": "2.0"}
    assert result["before"]["commit"] == result["after"]["commit"] == head
    assert any("No commit lies between" in note for note in result["notes"])


def test_a_partial_clone_of_the_users_gives_suspects_and_is_not_fetched_into(upstream, world):
    guilty = upstream.land("Break it", core(FAIL))
    upstream.routine(2)
    upstream.nightly(2)
    clone = world.root / "clone"
    git(world.root, "clone", "--quiet", "--filter=blob:none", "--no-checkout", upstream.url, clone)
    untouched = fingerprint(clone)
    result = upstream.bisect(source=clone)
    assert (culprit(result), suspects(result)[0], result["cause"]["files"]) == (None, guilty, ["torch/core.py"])
    assert fingerprint(clone) == untouched


def test_what_is_known_outlasts_the_budget(upstream):
    upstream.land("Wait for ever", core("import time; time.sleep(600)"))
    upstream.land("Break it", core(FAIL))
    new = upstream.nightly(2)
    upstream.bisect("--depth", "nightly")
    result = upstream.bisect("--budget", "3s")
    assert (culprit(result), len(suspects(result)), result["after"]["commit"]) == (None, 2, new)
    assert any("budget ran out" in note for note in result["notes"])
