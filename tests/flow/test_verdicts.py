"""Crashes, hangs and the machine's own faults."""

from tests.support.world import BUG, day, nightly_version

SHM = "raise RuntimeError('unable to write to file </torch_1_2_0>: No space left on device (28)')"
OOM = "import os; os.kill(os.getpid(), 9)"
PORT = "raise OSError(98, 'Address already in use')"
ON_RANK_1 = "import os, time\nif os.environ['RANK'] == '1':\n    {}\n"


def test_a_segfault_on_one_rank_comes_with_its_stack(world):
    world.nightly(1)
    world.nightly(2, ON_RANK_1.format("import ctypes; ctypes.string_at(0)"))
    failure = world.run(world.repro(good=1, bad=2, nproc=2)).json["failure"]
    assert (failure["kind"], failure["type"], failure["rank"]) == ("signal", "SIGSEGV", 1)
    assert "in work" in failure["traceback"]


def test_a_hang_shows_where_each_rank_waits(world):
    world.nightly(1)
    world.nightly(2, ON_RANK_1.format("time.sleep(600)") + "def wait_for_peer(): time.sleep(600)\nwait_for_peer()")
    outcome = world.run(world.repro(good=1, bad=2, nproc=2, timeout=4), "--confirm", 0)
    failure = outcome.json["failure"]
    assert (outcome.code, failure["kind"]) == (0, "hang")
    assert "wait_for_peer" in failure["traceback"]
    assert "rank 0" in failure["traceback"].lower()
    assert "rank 1" in failure["traceback"].lower()


def test_a_timeout_beside_other_work_counts_only_once_seen_alone(world):
    once = (
        f"import os, time\nif not os.path.exists('{world.root}/slow'): open('{world.root}/slow', 'w'); time.sleep(600)"
    )
    world.nightly(1, once)
    world.nightly(2, f"import os, time\nwhile not os.path.exists('{world.root}/slow'): time.sleep(0.01)\n{BUG}")
    outcome = world.run(world.repro(good=1, bad=2, timeout=5), "--jobs", 2)
    assert outcome.json["status"] == "found"
    assert {probe["verdict"] for probe in outcome.json["probes"]} == {"pass", "fail"}


def test_a_fault_on_every_build_is_the_machines_and_is_not_remembered(world):
    flag = world.root / "full"
    for number, work in ((1, "pass"), (2, BUG)):
        world.nightly(number, f"import os\nif os.path.exists('{flag}'): {SHM}\n{work}")
    flag.touch()
    repro = world.repro(good=1, bad=2)
    outcome = world.run(repro)
    assert (outcome.code, outcome.json["status"], outcome.boundary) == (3, "environment", (None, None))
    assert "shm_size" in outcome.err
    assert outcome.json["probes"] == []
    flag.unlink()
    assert world.run(repro).boundary == (nightly_version(1), nightly_version(2))


def test_a_build_that_really_exhausts_memory_is_found_after_a_control_run(world):
    for number in range(1, 4):
        world.nightly(number, OOM if number == 3 else "pass")
    repro = world.repro(good=1, bad=3)
    outcome = world.run(repro)
    assert outcome.boundary == (nightly_version(2), nightly_version(3))
    assert outcome.json["probes"][0]["version"] == nightly_version(1)
    assert all(probe["cached"] for probe in world.run(repro).json["probes"])


def test_a_failure_that_expect_names_is_always_the_bug(world):
    world.nightly(1, SHM)
    world.nightly(2, SHM)
    assert world.run(world.repro(good=1, bad=2, expect="No space left")).json["reason"] == "both_fail"


def test_a_transient_fault_is_retried(world):
    world.nightly(1, f"import os\nif not os.path.exists('{world.root}/busy'): open('{world.root}/busy', 'w'); {PORT}")
    world.nightly(2, BUG)
    outcome = world.run(world.repro(good=1, bad=2))
    assert (outcome.json["status"], outcome.json["confidence"]) == ("found", None)


def test_stages_save_with_one_build_and_load_with_another(world):
    for version, reads in (("2.3.0", "'2.3'"), ("2.3.1", "'2.3'"), ("2.3.2", "'2.4'")):
        world.release(version, f"assert open('checkpoint').read().startswith({reads}), 'unknown format'")
    stages = [
        {"code": "import torch; open('checkpoint', 'w').write(torch.__version__)", "torch": "2.3.0"},
        {"code": "import torch; torch.work()", "launcher": "torchrun", "nproc": 2},
    ]
    outcome = world.run(world.repro(good="2.3.0", bad="2.3.2", stages=stages))
    assert outcome.boundary == ("2.3.1", "2.3.2")
    assert "stage1-output" in outcome.json["probes"][0]["logs"]


def test_a_pinned_first_stage_that_fails_blames_no_build(world):
    world.release("2.3.0", BUG)
    world.release("2.3.1")
    world.release("2.3.2")
    stages = [{"code": "import torch; torch.work()", "torch": "2.3.0"}, {"code": "pass"}]
    outcome = world.run(world.repro(good="2.3.1", bad="2.3.2", stages=stages))
    assert outcome.json["reason"] == "end_unusable"
    assert "pinned" in outcome.json["message"]


def test_try_scans_a_stretch_and_shows_each_change(world):
    for number, work in enumerate(("pass", BUG, "raise KeyError('other')", "pass"), 1):
        world.nightly(number, work)
    repro = world.repro()
    outcome = world.bisect("try", repro, f"{day(1)}..{day(4)}")
    assert outcome.code == 1
    assert f"* {nightly_version(1)} -> {nightly_version(2)}: pass -> fail" in outcome.out
    assert f"* {nightly_version(2)} -> {nightly_version(3)}: another failure" in outcome.out
    assert f"* {nightly_version(3)} -> {nightly_version(4)}: fail -> pass" in outcome.out
    passing = world.bisect("try", repro, day(1), "latest", "--json")
    assert (passing.code, [probe["cached"] for probe in passing.json["probes"]]) == (0, [True, True])


def test_try_uses_a_later_build_as_the_control(world):
    world.nightly(1, OOM)
    world.nightly(2)
    repro = world.repro()
    assert world.bisect("try", repro, day(1)).code == 3
    assert [each["verdict"] for each in world.bisect("try", repro, day(1), day(2), "--json").json["probes"]] == [
        "fail",
        "pass",
    ]


def test_expect_names_a_failed_import_only_if_the_bad_end_fails_there(world):
    crash = "import ctypes; ctypes.string_at(0)"
    world.nightly(1)
    world.nightly(2, files={"torch/__init__.py": crash})
    world.nightly(3)
    world.nightly(4, crash)
    repro = world.repro(good=1, bad=4, expect={"signal": "SIGSEGV"})
    assert world.run(repro).boundary == (nightly_version(3), nightly_version(4))
    assert world.run(repro, "--bad", day(2)).boundary == (nightly_version(1), nightly_version(2))


def test_a_hang_in_another_call_is_another_failure(world):
    sleep = "import time; time.sleep(600)"
    for number, prepare, work in ((1, "pass", "pass"), (2, sleep, "pass"), (3, "pass", sleep)):
        world.nightly(number, work, files={"torch/other.py": f"def prepare():\n    {prepare}\n"})
    repro = world.repro("import torch.other\ntorch.other.prepare()\ntorch.work()\n", good=1, bad=3, timeout=2)
    assert world.run(repro, "--confirm", 0).json["untestable"] == [nightly_version(2)]


def test_a_failed_import_is_tried_again_by_a_later_command(world):
    flag = world.root / "trouble"
    world.nightlies(3, first_bad=3)
    world.nightly(2, files={"torch/core.py": f"import os\nassert not os.path.exists('{flag}')\ndef work(): pass\n"})
    flag.touch()
    assert world.run(world.repro(good=1, bad=3)).json["status"] == "range"
    flag.unlink()
    assert world.run(world.repro(good=1, bad=3)).json["status"] == "found"


def test_a_good_end_that_lacks_its_own_library_is_not_the_machines_fault(world):
    lacking = "raise ImportError('libtorch_cpu.so: cannot open shared object file: No such file or directory')"
    world.nightly(1, files={"torch/__init__.py": lacking})
    world.nightly(2, BUG)
    assert world.run(world.repro(good=1, bad=2)).json["reason"] == "end_unusable"


def test_without_a_good_end_the_walk_back_finds_the_control(world):
    for number in range(1, 4):
        world.nightly(number, "raise MemoryError" if number > 1 else "pass")
    assert world.run(world.repro()).boundary == (nightly_version(1), nightly_version(2))


def test_a_slow_first_import_is_no_hang(world):
    for number in (1, 2):
        mark = world.root / f"imported-{number}"
        slow = (
            f"import os, time\nif not os.path.exists('{mark}'): time.sleep(3); open('{mark}', 'w')\ndef work(): pass\n"
        )
        world.nightly(number, files={"torch/core.py": slow})
    repro = world.repro(timeout=2)
    assert [world.bisect("try", repro, day(number)).code for number in (1, 2)] == [0, 0]
