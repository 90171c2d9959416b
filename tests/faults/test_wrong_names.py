"""Histories and repros in which an innocent commit, or the native code, is easily blamed."""

import pytest

from tests.support.commits import FAIL, NATIVE, Upstream, core, git
from tests.support.world import SCRIPT


def commits(result):
    """The culprit and the suspects."""
    return result["culprit"] and result["culprit"]["commit"], [each["commit"] for each in result["suspects"]]


@pytest.mark.parametrize("beside", [{}, {"torch/idle.py": ""}], ids=["native only", "with idle Python"])
def test_rule_10_python_between_the_native_commits_that_add_and_break_an_op_is_no_culprit(world, beside):
    upstream = Upstream(world)
    upstream.nightly(1)
    upstream.land("Add the op", {NATIVE: "op"})
    upstream.land(
        "Use the op", core("if 'op' not in kernel: raise AttributeError('op')", f"if 'fast' in kernel: {FAIL}")
    )
    guilty = upstream.land("Speed up the op", {NATIVE: "fast op", **beside})
    upstream.nightly(2)
    culprit, suspects = commits(upstream.bisect())
    assert culprit is None
    assert guilty in suspects


@pytest.mark.parametrize("command", ["PYTHONPATH=. python main.py", "python -I main.py"])
def test_rule_9_a_python_cause_is_found_when_the_command_drops_pythonpath(world, command):
    upstream = Upstream(world)
    upstream.nightly(1)
    upstream.land("Vectorize", {NATIVE: "faster"})
    guilty = upstream.land("Check the storage", core(FAIL))
    upstream.nightly(2)
    (world.root / "main.py").write_text(SCRIPT)
    result = upstream.bisect(command=command, files=["main.py"])
    assert (result["cause"]["kind"], commits(result)[0]) == ("python", guilty)


@pytest.mark.parametrize("name", ["limits.txt", "limits.pyi"])
def test_a_shipped_text_file_can_be_the_cause(world, name):
    reads_it = core(f"if 'strict' in pathlib.Path(__file__).with_name({name!r}).read_text(): {FAIL}")
    upstream = Upstream(world, reads_it | {f"torch/{name}": "lenient: bool\n"})
    upstream.nightly(1)
    upstream.land("Vectorize", {NATIVE: "faster"})
    guilty = upstream.land("Tighten the limits", {f"torch/{name}": "strict: bool\n"})
    upstream.nightly(2)
    result = upstream.bisect()
    assert result["cause"]["kind"] != "native"
    assert (result["cause"]["files"], commits(result)[0]) == ([f"torch/{name}"], guilty)


@pytest.mark.parametrize("source", ["folder", "url"])
def test_the_culprit_is_found_among_1100_commits_of_one_night(world, source):
    upstream = Upstream(world)
    upstream.nightly(1)
    stream = f"reset refs/heads/main\nfrom {upstream.head}\n\n"
    for number in range(1000, 2097):
        stream += f"commit refs/heads/main\ncommitter Test Author <author@example.invalid> {number} +0000\n"
        stream += f"data 7\nTidy up\nM 100644 inline torch/limit.py\ndata 9\nN = {number}\n\n"
    git(upstream.folder, "fast-import", "--quiet", stdin=stream)
    upstream.head = git(upstream.folder, "rev-parse", "main")
    upstream.land("Settle the limit", {"torch/limit.py": "N = 0\n"})
    guilty = upstream.land("Check the storage", core(FAIL))
    upstream.routine()
    upstream.nightly(2)
    result = upstream.bisect(source=getattr(upstream, source))
    assert commits(result)[0] == guilty, result["notes"]


def test_rule_9_an_experiment_without_a_receipt_proves_nothing(world):
    world.nightlies(2, first_bad=2, files={"torch/lib/libtorch_cpu.so": "same"})
    out_of_sight = "env -i PATH=\"$PATH\" sh -c 'python repro.py; exit $?'"
    repro = world.repro(good=1, bad=2, files=["repro.py"], command=out_of_sight)
    result = world.run(repro, "--depth", "commit").json
    assert (result["status"], result["cause"]["kind"]) == ("found", "unknown")
    assert {row["verdict"] for row in result["experiments"]} == {"unusable"}


def test_rule_9_a_run_on_another_torch_says_nothing_of_the_build(world):
    world.nightlies(1, first_bad=1)
    (world.root / "own/torch").mkdir(parents=True)
    (world.root / "own/torch/__init__.py").write_text("def work(): pass\n")
    outcome = world.bisect("try", world.repro(env={"PYTHONPATH": str(world.root / "own")}), "2025-01-01", "--json")
    (probe,) = outcome.json["probes"]
    assert (outcome.code, probe["verdict"]) == (1, "unusable") and "not from the build" in probe["detail"]
