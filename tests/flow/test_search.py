"""`bisect run` from the outside: the answer, its status and its exit code."""

import json

import pytest

from tests.support.world import BROKEN, BUG, OTHER_BUG, day, nightly_version


def test_finds_the_first_failing_nightly_under_torchrun_and_reports_it(world):
    world.nightlies(10, first_bad=6)
    outcome = world.bisect("run", world.repro(good=1, bad=10, nproc=2), "--out", "out", "--depth", "nightly")
    assert outcome.code == 0
    assert f"{nightly_version(6)} is the first failing nightly" in outcome.out
    result = json.loads((world.root / "out/result.json").read_text())
    assert (result["schema"], result["status"], result["level"]) == (1, "found", "nightly")
    assert (result["before"]["date"], result["after"]["date"]) == (str(day(5)), str(day(6)))
    assert (result["failure"]["type"], result["failure"]["message"]) == ("RuntimeError", "the storage is not resizable")
    runs = [probe["version"] for probe in result["probes"]]
    assert (runs.count(nightly_version(5)), runs.count(nightly_version(6))) == (1 + 3, 1 + 2)
    last_failure = [probe for probe in result["probes"] if probe["version"] == nightly_version(6)][-1]
    log = (world.root / "out" / last_failure["logs"][f"rank{result['failure']['rank']}"]).read_text()
    assert 'File "/venv/lib/' in log
    report = (world.root / "out/report.md").read_text()
    for part in ("PyTorch version:", "torch.work()", "pip install", "torchrun --nproc_per_node=2", "bisect run"):
        assert part in report
    assert world.bisect("report", "--format", "markdown").out.strip() == report.strip()
    assert world.bisect("report", result["id"][:12], "--json").json == result


def test_a_repeat_runs_and_installs_nothing_even_after_pruning(world):
    world.nightlies(8, first_bad=4)
    repro = world.repro(good=1, bad=8)
    first = world.run(repro)
    assert world.bisect("cache", "prune", "--to", "1k").code == 0
    kept = sorted((world.home / "cache/builds").iterdir())
    again = world.run(repro)
    assert again.boundary == first.boundary
    assert all(probe["cached"] for probe in again.json["probes"])
    assert sorted((world.home / "cache/builds").iterdir()) == kept
    assert len(kept) == 2
    assert not any(probe["cached"] for probe in world.run(repro, "--fresh").json["probes"])


def test_observations_survive_a_new_expect_but_not_an_edited_script(world):
    world.nightlies(2, first_bad=2)
    world.run(world.repro(good=1, bad=2))
    assert all(each["cached"] for each in world.run(world.repro(good=1, bad=2, expect="resizable")).json["probes"])
    edited = world.repro("import torch\n\ntorch.work()\n", good=1, bad=2)
    assert not any(each["cached"] for each in world.run(edited).json["probes"])


def test_finds_a_fix(world):
    for number in range(1, 7):
        world.nightly(number, BUG if number < 4 else "pass")
    outcome = world.run(world.repro(good=6, bad=1))
    assert outcome.json["direction"] == "fix"
    assert outcome.boundary == (nightly_version(3), nightly_version(4))


def test_steps_round_broken_and_differently_failing_builds(world):
    world.nightlies(9, first_bad=8)
    world.nightly(5, files=BROKEN)
    world.nightly(4, OTHER_BUG)
    world.nightly(6, "import sys; sys.exit(125)")
    outcome = world.run(world.repro(good=1, bad=9))
    assert (outcome.code, outcome.boundary) == (0, (nightly_version(7), nightly_version(8)))


def test_a_hidden_boundary_is_a_range_that_shows_what_hides_it(world):
    world.nightlies(7, first_bad=6)
    world.nightly(3, OTHER_BUG)
    world.nightly(4, OTHER_BUG)
    world.nightly(5, files={"torch/version.py": "__version__ = '9.9'\n"})
    outcome = world.run(world.repro(good=1, bad=7))
    assert (outcome.code, outcome.json["status"], outcome.json["reason"]) == (1, "range", "untestable")
    assert outcome.boundary == (nightly_version(2), nightly_version(6))
    assert outcome.json["untestable"] == [nightly_version(number) for number in (3, 4, 5)]
    other, mislabelled = outcome.json["obstacles"]
    assert (len(other["versions"]), other["failure"]["type"]) == (2, "KeyError")
    assert "torch.__version__ is '9.9'" in mislabelled["detail"]


def test_missing_days_move_an_end_outward_and_are_listed_at_the_boundary(world):
    for number in (1, 4, 7, 9):
        world.nightly(number, BUG if number > 5 else "pass")
    outcome = world.run(world.repro(good=3, bad=8))
    assert (outcome.code, outcome.json["unavailable"]) == (0, [str(day(5)), str(day(6))])
    assert f"There is no nightly of {day(3)}, so that end moved to {day(1)}." in outcome.json["notes"]
    assert outcome.json["timeline"][-1] == nightly_version(9)


def test_skipped_builds_are_never_run(world):
    world.nightlies(3, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=3), "--skip", day(2))
    assert (outcome.json["status"], outcome.json["untestable"]) == ("range", [nightly_version(2)])
    assert nightly_version(2) not in [probe["version"] for probe in outcome.json["probes"]]


@pytest.mark.parametrize(
    ("older", "newer", "reason", "said"),
    [
        ("pass", "pass", "both_pass", "bisect try"),
        (BUG, BUG, "both_fail", "both fail"),
        (BUG, "pass", "ends_swapped", "swap them"),
        ("pass", OTHER_BUG, "wrong_failure", "KeyError: 'something else'"),
        ("print('no FSDP on CPU'); raise SystemExit(125)", BUG, "end_unusable", "no FSDP on CPU"),
    ],
)
def test_ends_that_are_not_as_said_blame_nothing(world, older, newer, reason, said):
    world.nightly(1, older)
    world.nightly(2, newer)
    outcome = world.run(world.repro(good=1, bad=2, expect="not resizable"))
    assert (outcome.code, outcome.json["status"], outcome.json["reason"]) == (1, "inconclusive", reason)
    assert outcome.boundary == (None, None)
    assert said in outcome.json["message"]


def test_a_cpu_run_does_not_claim_that_there_is_no_bug_on_gpus(world):
    world.nightlies(2, first_bad=3)
    assert world.run(world.repro(good=1, bad=2)).json["message"].startswith("No GPU is visible")


def test_the_budget_ends_with_the_range_so_far(world):
    world.nightlies(9, first_bad=9)
    for number in range(2, 9):
        world.nightly(number, "import time; time.sleep(600)")
    repro = world.repro(good=1, bad=9)
    world.bisect("try", repro, day(9), day(1))
    outcome = world.run(repro, "--budget", "2s")
    assert (outcome.code, outcome.json["status"], outcome.json["reason"]) == (1, "range", "budget")
    assert outcome.boundary == (nightly_version(1), nightly_version(9))


def test_an_undeclared_flaky_bug_is_noticed(world):
    counter = world.root / "count"
    every_other_run = f"f = open({str(counter)!r}, 'a'); f.write('.'); f.flush()\nif f.tell() % 3 != 1: {BUG}"
    for number in range(1, 5):
        world.nightly(number, every_other_run if number >= 3 else "pass")
    outcome = world.run(world.repro(good=1, bad=4))
    assert outcome.boundary == (nightly_version(2), nightly_version(3))
    assert outcome.json["confidence"] >= 0.995


def test_jobs_probe_side_by_side(world):
    # Neither end finishes until the other has begun.
    meet = "import os, time\nopen('{0}/{1}', 'w')\nwhile not os.path.exists('{0}/{2}'): time.sleep(0.01)\n"
    world.nightlies(12, first_bad=7)
    world.nightly(1, meet.format(world.root, "old", "new"))
    world.nightly(12, meet.format(world.root, "new", "old") + BUG)
    outcome = world.run(world.repro(good=1, bad=12, timeout=60), "--jobs", 3)
    assert outcome.boundary == (nightly_version(6), nightly_version(7))


def test_a_metric_finds_the_step(world):
    for number in range(1, 5):
        world.nightly(number, f"print('REPRO_METRIC step_ms={15 if number >= 3 else 10}')")
    repro = world.repro(good=1, bad=4, metric={"name": "step_ms", "worse": "higher"})
    outcome = world.run(repro)
    assert outcome.boundary == (nightly_version(2), nightly_version(3))
    assert (outcome.json["failure"]["kind"], outcome.json["metric"]["after"]) == ("metric", 15)
    assert {probe["verdict"] for probe in outcome.json["probes"] if probe["metric"] == 15} == {"fail"}
    assert not any(probe["cached"] for probe in world.run(repro).json["probes"])


def test_peak_memory_is_built_in(world):
    world.nightly(1)
    world.nightly(2, "hog = b'x' * 150_000_000")
    metric = world.run(world.repro(good=1, bad=2, metric="peak_rss_mb")).json["metric"]
    assert metric["after"] - metric["before"] > 120


def test_the_python_api_returns_the_same_result(world, monkeypatch):
    import bisector

    world.nightlies(3, first_bad=3)
    monkeypatch.setattr("os.environ", world.variables)
    events = []
    result = bisector.run(world.repro(good=1), bad=str(day(3)), depth="nightly", confirm=0, on_event=events.append)
    assert isinstance(result, bisector.Result)
    assert (result.status, result.after.date) == ("found", day(3))
    assert events
    with pytest.raises(bisector.UsageError, match="duration"):
        bisector.run(world.repro(good=1), budget="soon")
