"""The released commands and flags exist, and those of `run` and `try` mean what they meant."""

import re
import signal
import time

import pytest

from tests.released.fields import assert_fields
from tests.support.world import BUG, OTHER_BUG, day, finish, nightly_version

SETTINGS = "--home --nightly-index --release-index --pytorch-repo --runtime --image --cache-size"
OVERRIDES = "--nproc --launcher --expect --device --variant --python --timeout --flaky --no-flaky"
PLACES = "--jobs -j --ray"
FLAGS = {
    "run": f"--good --bad {OVERRIDES} --depth --confirm --budget --skip {PLACES} --prefetch --no-prefetch --out "
    f"--fresh --dry-run --json --post {SETTINGS}",
    "try": f"{OVERRIDES} --shell {PLACES} --out --fresh --json {SETTINGS}",
    "builds": f"--good --from --bad --to --releases --variant --python --json {SETTINGS}",
    "init": "--from-issue",
    "explain": "--json",
    "report": f"--format --json {SETTINGS}",
    "post": f"--run --label --dry-run --json {SETTINGS}",
    "nightly": f"{PLACES} --junit --dry-run --json {SETTINGS}",
    "serve": f"--host --port --retry {PLACES} {SETTINGS}",
    "replay": f"--wheel --nights {SETTINGS}",
    "doctor": f"--json {SETTINGS}",
    "cache": f"--to --all --json {SETTINGS}",
}
NIGHTS_1_AND_2 = (nightly_version(1), nightly_version(2))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(world, command):
    said = world.bisect(command, "--help")
    assert said.code == 0
    assert set(FLAGS[command].split()) <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", said.out))


def test_help_and_version(world):
    assert set(FLAGS) <= set(world.bisect("-h").out.split())
    assert re.search(r"\d+\.\d+", world.bisect("--version").out)


def test_good_and_bad_override_the_file_and_in_reverse_ask_for_the_fix(world):
    world.nightly(1, BUG)
    world.nightly(2)
    outcome = world.run(world.repro(good=1, bad=2), "--good", day(2), "--bad", day(1), "--no-flaky", "--no-prefetch")
    assert (outcome.code, outcome.json["direction"], outcome.boundary) == (0, "fix", NIGHTS_1_AND_2)


def test_skip_leaves_a_range_and_exits_1(world):
    world.nightlies(3, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=3), "--skip", day(2), "-j", 2)
    assert (outcome.code, outcome.json["status"], outcome.json["reason"]) == (1, "range", "untestable")
    assert outcome.boundary == (nightly_version(1), nightly_version(3))
    assert outcome.json["untestable"] == [nightly_version(2)]
    assert_fields(outcome.json["obstacles"][0], "versions verdict detail failure")


def test_expect_names_the_failure_and_another_is_inconclusive(world):
    world.nightly(1)
    world.nightly(2, OTHER_BUG)
    repro = world.repro(good=1, bad=2)
    outcome = world.run(repro, "--expect", "not resizable")
    assert (outcome.code, outcome.json["status"], outcome.json["reason"]) == (1, "inconclusive", "wrong_failure")
    assert world.run(repro, "--expect", "not resizable", "--expect", "something else").boundary == NIGHTS_1_AND_2


def test_depth_release_stops_short_of_the_nightlies(world):
    world.release("2.6.0")
    world.release("2.7.0", BUG)
    world.nightly(20)
    world.nightly(21, BUG)
    repro = world.repro(good="2.6.0", bad="2.7.0")
    releases = world.run(repro, "--depth", "release")
    assert (releases.json["level"], releases.boundary) == ("release", ("2.6.0", "2.7.0"))
    nights = world.run(repro)
    assert (nights.json["level"], nights.boundary) == ("nightly", (nightly_version(20), nightly_version(21)))
    assert [nights.json["coarser"][side]["version"] for side in ("before", "after")] == ["2.6.0", "2.7.0"]


def test_confirm_adds_runs_and_fresh_ignores_the_stored_ones(world):
    world.nightlies(2, first_bad=2)
    repro = world.repro(good=1, bad=2)
    probes = world.run(repro, "--confirm", 4).json["probes"]
    assert sorted(probe["verdict"] for probe in probes) == ["fail"] * 5 + ["pass"] * 5
    assert {probe["cached"] for probe in world.run(repro, "--fresh").json["probes"]} == {False}
    for flags, cached in (((), True), (("--fresh",), False)):
        assert world.bisect("try", repro, day(1), "--json", *flags).json["probes"][0]["cached"] is cached


def test_flaky_gives_a_confidence(world):
    world.nightlies(2, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=2), "--flaky")
    assert outcome.boundary == NIGHTS_1_AND_2
    assert 0.9 < outcome.json["confidence"] <= 1


def test_budget_stops_in_the_middle_of_a_run(world):
    world.nightly(1)
    world.nightly(2, "import time; time.sleep(600)")
    outcome = world.run(world.repro(good=1, bad=2), "--budget", "1s")
    assert (outcome.code, outcome.json["reason"]) == (1, "budget")


def test_timeout_ends_a_run_as_a_hang(world):
    world.nightly(1, "import time; time.sleep(600)")
    outcome = world.bisect("try", world.repro(), day(1), "--timeout", "1s", "--json")
    assert (outcome.code, outcome.json["probes"][0]["failure"]["kind"]) == (1, "hang")


def test_nproc_launcher_and_device_reach_the_script(world):
    world.nightly(1)
    repro = world.repro("import os\nprint('rank', *map(os.getenv, ['RANK', 'WORLD_SIZE', 'REPRO_DEVICE']))")
    flags = ("--nproc", 2, "--launcher", "torchrun", "--device", "cpu", "--out", world.root / "out")
    assert world.bisect("try", repro, day(1), *flags).code == 0
    logs = "".join(path.read_text() for path in (world.root / "out").rglob("*.log"))
    assert "rank 0 2 cpu" in logs and "rank 1 2 cpu" in logs


def test_post_publishes_with_the_newest_verdict_and_a_refused_token_exits_3(world, standin):
    world.nightlies(3, first_bad=2)
    repro, repo = world.repro(good=1, bad=2), standin.new_repo()
    assert world.run(repro, "--post", repo, **standin.environment() | {"GITHUB_TOKEN": "expired"}).code == 3
    outcome = world.run(repro, "--post", repo, **standin.environment())
    assert (outcome.code, len(standin.issues(repo))) == (0, 1)
    assert (outcome.json["newest"]["version"], outcome.json["newest"]["verdict"]) == (nightly_version(3), "fail")


def test_a_setting_comes_from_the_flag_then_the_variable_then_the_file(world):
    file = world.root / "config/torch-bisector/config.toml"
    file.parent.mkdir(parents=True)
    file.write_text('cache-size = "1g"\n')
    assert world.bisect("cache", "--json").json["limit"] == 2**30
    assert world.bisect("cache", "--json", BISECT_CACHE_SIZE="2g").json["limit"] == 2 * 2**30
    shown = world.bisect("cache", "--json", "--cache-size", "3g", "--home", world.root / "mine", BISECT_CACHE_SIZE="2g")
    assert shown.json["limit"] == 3 * 2**30
    assert shown.json["folder"].startswith(str(world.root / "mine"))


@pytest.mark.parametrize(
    "arguments",
    [("run", "absent.yaml"), ("nightly", "absent.yaml"), ("report",), ("post", "person/repo", "--dry-run")],
    ids=lambda arguments: arguments[0],
)
def test_a_wrong_call_exits_2_with_an_error_document(world, arguments):
    outcome = world.bisect(*arguments, "--json")
    assert (outcome.code, outcome.json["exit_code"]) == (2, 2)
    assert outcome.json["error"]


def test_trouble_with_the_machine_exits_3(world):
    world.nightlies(2, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=2), "--device", "cuda")
    assert (outcome.code, outcome.json["status"], outcome.boundary) == (3, "environment", (None, None))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interruption_exits_130(world, number):
    started = world.root / "started"
    world.nightly(1, f"import time; open({str(started)!r}, 'w'); time.sleep(600)")
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    process = world.start("try", world.repro(), day(1))
    signal.signal(signal.SIGINT, inherited)
    while process.poll() is None and not started.exists():
        time.sleep(0.05)
    process.send_signal(number)
    assert finish(process).code == 130
