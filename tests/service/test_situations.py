"""Several repros share each test's nightlies, since installing costs more than running."""

import shutil

import yaml

from bisector.model.settings import load_settings
from bisector.store import Database, Facts
from tests.service.team import brief, states
from tests.support.world import BUG, nightly_version


def test_failures_that_are_not_a_builds_doing_open_no_issue(team):
    team.repro("dataset", "assert not flag('gone'), 'the data is gone'")
    team.repro("disk", "if flag('gone'): raise OSError(28, 'No space left on device')")
    team.repro("never", "raise ValueError('always wrong')", good=1, bad=2)
    team.repro("once", "assert day != 2 or count() != 1, 'a stray error'")
    team.repro("shaky", "assert not flag('gone') or count() % 2 == 0, 'a race on every build'")
    team.repro("skips", "sys.exit(125 if day == 2 else 0)")
    team.repro("edited", "pass")
    team.repro("api", "if day > 1: torch.removed")
    team.repro("healthy", "pass")
    (team.world.root / "typo.yaml").write_text("scrpit: x.py")
    assert team.states_on(1)["typo"] == "invalid"

    (team.world.root / "gone").touch()
    team.repro("edited", "raise ValueError('a slip')")
    assert team.states_on(2) == {
        "api": "broken",
        "dataset": "machine",
        "disk": "machine",
        "edited": "never_passed",
        "healthy": "passing",
        "never": "never_passed",
        "once": "flaky",
        "shaky": "flaky",
        "skips": "unusable",
        "typo": "invalid",
    }
    assert team.issues == []

    (team.world.root / "typo.yaml").unlink()
    assert team.check().exit_code == 3
    (team.world.root / "gone").unlink()
    team.configure(github={"post_api_errors": True})
    result = team.check()
    assert {row.name for row in result.rows if row.was_run} == {"dataset", "disk"}
    assert (result.exit_code, states(result)["dataset"]) == (0, "passing")
    assert [issue["title"] for issue in team.issues] == [f"api: regression in torch {nightly_version(2)}"]


def test_at_first_sight_a_failure_is_walked_back_to_its_break_once(team):
    team.repro("always", "count()\nassert False, 'on every build'")
    team.repro("older", "assert day < 2, 'known for long'")
    team.repro("stray", "assert day != 4 or count() != 1, 'only once'")
    for number in (1, 2):
        team.world.nightly(number)
    assert team.states_on(4) == {"always": "never_passed", "older": "broken", "stray": "flaky"}
    assert [issue["title"] for issue in team.issues] == [f"older: regression in torch {nightly_version(2)}"]
    assert "the oldest that ran is of 2025-01-01" in team.check().rows[0].sentence and team.pin is None

    (team.world.root / "always.py.4").unlink()
    assert team.night(5) == (0, "never_passed", "broken", "passing")
    assert not (team.world.root / "always.py.4").exists()
    team.lose_database()
    team.repro("stray", "assert day < 6, 'on the night of the loss'")
    assert team.night(6) == (1, "never_passed", "broken", "broken")
    assert team.states == [("open", 0)] * 2


def test_only_a_proven_fix_closes_an_issue(team):
    team.repro("changes", "if day == 2: raise KeyError('first')\nif day == 3: raise TypeError('second')")
    team.repro("heals", "assert day == 1 or flag('healed'), 'only with old data'")
    team.repro("lucky", "assert day == 1 or (day == 3 and count() == 1), 'nearly always'")
    team.repro("rewritten", "assert day == 1, 'until it is edited'", expect="something from long ago")
    team.states_on(1)
    assert set(team.states_on(2).values()) == {"broken"}

    (team.world.root / "healed").touch()
    team.repro("rewritten", "pass")
    assert team.states_on(3) == {
        "changes": "changed",
        "heals": "unconfirmed",
        "lucky": "broken",
        "rewritten": "unconfirmed",
    }
    assert team.states == [("open", 0)] * 4
    bodies = [issue["body"] for issue in team.issues]
    assert "fails in another way" in bodies[0] and "no fix is proven" in bodies[1] and "was edited" in bodies[3]

    assert team.states_on(4) == {"changes": "fixed", "heals": "unconfirmed", "lucky": "broken", "rewritten": "passing"}
    assert team.states == [("closed", 1), ("open", 0), ("open", 0), ("open", 0)]


def test_a_broken_repro_that_loses_its_data_is_machine_trouble_and_no_new_symptom(team):
    team.repro("reads", "if flag('gone'): raise LookupError('the data is gone')\ntorch.work()")
    team.night(1)
    team.night(2, BUG)
    writes = len(team.forge.writes)
    (team.world.root / "gone").touch()
    assert (team.night(3), len(team.forge.writes)) == ((3, "machine"), writes)
    (team.world.root / "gone").unlink()
    assert brief(team.check()) == (0, "fixed")


def test_repros_share_an_issue_which_closes_with_the_last_of_them(team):
    team.repro("load", "if day == 2: torch.work()")
    team.repro("save", "def save():\n    return [torch.work()]\nif day < 4: save()")
    team.night(1)
    assert team.night(2, BUG) == (1, "broken", "broken")
    assert [issue["title"] for issue in team.issues] == [f"load and 1 more: regression in torch {nightly_version(2)}"]
    assert team.night(3, BUG) == (0, "fixed", "broken")
    assert team.states == [("open", 0)]
    team.lose_database()
    team.forge.state.repos[team.repo].issues[1]["locked"] = True
    team.forge.state.repos[team.repo].pushers.remove("bot")
    assert team.night(4) == (0, "passing", "fixed")
    assert team.states == [("closed", 0)]


def test_a_metric_is_compared_with_the_last_good_build_measured_now(team):
    slow = "(2 if day == 3 else 1) * (3 if flag('busy') else 1)"
    metric = {"name": "step_ms", "worse": "higher"}
    team.repro("step", f'print(f"REPRO_METRIC step_ms={{10 * {slow} + count() % 3 / 10}}")', metric=metric)
    assert team.night(1) == (0, "passing")
    (team.world.root / "busy").touch()
    assert team.night(2) == (0, "passing")
    assert team.night(3) == (1, "broken")
    assert "step_ms" in team.issues[0]["body"]
    assert team.night(4) == (0, "fixed")
    assert team.states == [("closed", 1)]
    assert (team.site / "index.html").read_text().count('class="point') == 4


def test_a_dependency_that_moved_is_not_blamed_on_the_nightly(team):
    team.world.package("helper", "1.0")
    team.repro("uses", "import helper\nassert helper.__version__ == '1.0', 'too new'")
    team.night(1, requires=["helper"])
    team.world.package("helper", "2.0")
    with Database(load_settings().database) as database:
        Facts(database, "pins").clear()  # otherwise the first choice of a version is kept
    assert team.night(2, requires=["helper>=0.1"]) == (3, "unclear")
    assert team.issues == []


def test_kept_wheels_outlast_the_index_and_state_outlasts_a_move(team, monkeypatch):
    monkeypatch.setenv("BISECT_CACHE_SIZE", "1k")
    world = team.world
    for name in ("a", "b"):
        (world.root / "old" / name).mkdir(parents=True)
        (world.root / "old" / name / "repro.yaml").write_text("{code: 'import torch; torch.work()', launcher: python}")
    team.config = world.root / "old" / "nightly.yml"
    team.config.write_text(yaml.safe_dump({"repros": ["a", "b"], "depth": "nightly", "matrix": {"variant": "cpu"}}))
    for number in (1, 2):
        world.nightly(number)
        team.check()
    assert [wheel.name.split("-")[1] for wheel in world.home.glob("cache/**/torch*.whl")] == [nightly_version(2)]

    shutil.rmtree(world.nightly_dir)
    team.config = (world.root / "old").rename(world.root / "new") / "nightly.yml"
    world.nightly(3, BUG)
    result = team.check()
    assert (states(result), brief(result)[0]) == ({"a [cpu]": "broken", "b [cpu]": "broken"}, 1)
    assert result.rows[0].incident.broke.before.version == nightly_version(2)


def test_an_empty_index_gets_advice_that_suits_a_nightly_check(team):
    team.repro("healthy", "pass")
    result = team.check()
    assert (states(result), brief(result)[0]) == ({"healthy": "machine"}, 3)
    assert result.rows[0].state.detail.endswith("Give a mirror or a folder of wheels with --nightly-index.")
