"""The status, the pin, notifications and mutes. Most of these start from made-up state, and run nothing."""

import json

import pytest

from bisector.model.errors import MachineError, UsageError
from bisector.model.events import ignore
from bisector.model.settings import load_settings
from bisector.report.terminal import TextWriter
from bisector.repro import Mute, load_config
from bisector.service.mutes import hold_back
from bisector.service.nightly import check_nightly, read_status
from bisector.service.pin import find_pins
from bisector.service.posting import Delivery
from bisector.service.result import NightlyResult
from bisector.service.rows import ReproRow, count_outcomes
from bisector.service.state import ReproState
from bisector.service.status import Status
from bisector.service.store import ServiceStore
from bisector.service.watched import load_watched
from bisector.store import Database
from tests.service.incidents import incident, nightly, write_history
from tests.support.results import found
from tests.support.webhook import running_webhook
from tests.support.world import BUG, day, nightly_version

TOKEN = "T0123-hook-token-9876"


def state(passes, fails=(), variant="cpu", base="2.7.0", now_on=None, **fields):
    tested = {day(number): nightly_version(number, base, variant) for number in passes}
    checked = nightly(9).model_copy(update={"variant": now_on or variant})
    return ReproState(tested=tested | dict.fromkeys(map(day, fails)), checked=checked, **fields)


@pytest.mark.parametrize(
    ("states", "version"),
    [
        ([state([1, 2, 3]), state([1, 2], [3])], nightly_version(2)),
        ([state([1, 3], [2]), state([1, 2], [3])], nightly_version(1)),
        ([state([1, 3]), state([1, 2], [3])], nightly_version(1)),  # the first never ran on night 2
        ([state([1, 2]), state([], [2])], None),
        ([state([1, 2, 3], incidents=[incident(2, fix=4)])], nightly_version(1)),  # lucky passes
        ([state([1]), state([1], variant="cu130")], "2.7.0.dev20250101"),
        ([state([1]), state([1], variant="cu130", base="2.8.0")], None),  # two builds of one day
        ([state([1], now_on="cu130"), state([1], variant="cu130")], None),  # the first never passed on cu130
        ([ReproState(passed=[nightly(4)], passed_digest="a", digest="a")], nightly_version(4)),  # the first release's
        ([ReproState(passed=[nightly(4)], passed_digest="a", digest="b")], None),
    ],
)
def test_the_pin_is_the_newest_nightly_that_every_repro_was_seen_to_pass(states, version):
    pin = find_pins(states)["torch"]
    assert (pin and pin.version) == version


def test_each_package_has_its_own_pin():
    pins = find_pins([state([1], package="other"), state([2])])
    assert [(name, pin.date) for name, pin in pins.items()] == [("torch", day(2)), ("other", day(1))]


def test_the_pin_is_installed_from_the_index_of_its_own_variant():
    moved = state([1], [2], pip_options=["--index-url", "/cpu"])
    moved.begin_night(nightly(2).model_copy(update={"variant": "cu130"}), ["--index-url", "/cu130"])
    assert find_pins([moved])["torch"].installs == (f"pip install torch=={nightly_version(1)} --index-url /cpu",)


def test_the_status_shows_what_a_pass_leaves_open():
    row = ReproRow("a", "a", ReproState(outcome="passing", detail="Nothing was compared."))
    assert "Nothing was compared." in TextWriter().write(Status([row]).sections())


def test_an_untestable_nightly_leaves_an_open_regression_in_the_headline():
    row = ReproRow("a", "a", ReproState(outcome="unusable", detail="no import", incidents=[incident(2)]))
    assert (count_outcomes([row]), row.words) == ("1 broken", "broken (now: not testable)")
    assert row.sentence == f"Broke in {nightly_version(2)}; now: no import"


@pytest.fixture
def hook(team, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", TOKEN)
    with running_webhook() as server:
        team.configure(notify=server.url + "${HOOK_TOKEN}")
        yield server


def remember(team, *incidents, outcome="broken"):
    """State for each repro, up to night 9, which is then the newest."""
    team.world.nightly(9)
    config = load_config(team.config)
    with Database(load_settings().database) as database:
        store = ServiceStore(database, config, load_watched(config))
        store.runs.save(found(), team.world.home)
        for watched in load_watched(config):
            write_history(store, watched, {1: "passing", 9: outcome}, [each.model_copy() for each in incidents])


def test_a_message_is_owed_until_it_arrives_and_holds_no_secret_and_no_mention(team, hook, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-hunter2")
    for name in ("a", "b"):
        team.world.repro(stem=name, secrets=["API_KEY"])
    old = incident(2, "long ago", fix=3, run="run-1")
    remember(team, old, incident(5, f"@everyone <!channel> hunter2-hunter2 {TOKEN} is not resizable", run="run-1"))
    hook.status = 500
    failed = team.check()
    assert failed.exit_code == 3 and "notify entry 1 was not told" in failed.errors[0] and "500" in failed.errors[0]
    hook.status = 200
    assert [team.check().exit_code for _ in range(2)] == [0, 0]
    (message,) = hook.received
    assert (message["title"], message["path"]) == (f"a and 1 more broke in torch {nightly_version(5)}", f"/{TOKEN}")
    assert "is not resizable" in message["message"] and team.issues[-1]["html_url"] in message["message"]
    assert [text for text in ("hunter2", TOKEN, "@everyone", "<!channel") if text in message["message"]] == []
    assert TOKEN not in json.dumps(failed.errors)


def test_days_without_a_test_are_told_once_whatever_stops_the_check(team, hook):
    team.world.repro()
    remember(team, outcome="passing")
    assert team.check(today=day(16)).exit_code == 0
    assert [team.check(today=day(number)).exit_code for number in (17, 18)] == [3, 3]
    assert "more than 7 days old" in hook.received[0]["message"]
    assert hook.take_titles() == ["repro could not be tested since 2025-01-09"]

    team.night(18)
    team.world.nightly(19)
    refused = team.forge.client("nobody/nothing")
    for number, titles in ((19, []), (21, ["repro could not be tested since 2025-01-18"]), (22, [])):
        with pytest.raises(MachineError):
            team.check(client=refused, today=day(number))
        assert hook.take_titles() == titles
    assert "The last check was stopped" in (team.site / "status.json").read_text()


@pytest.mark.parametrize("missing", ["GITHUB_TOKEN", "OTHER_HOOK"])
def test_a_variable_that_has_gone_is_told_to_the_addresses_that_work(team, hook, missing):
    team.world.repro()
    team.configure(notify=["${OTHER_HOOK}"] * (missing == "OTHER_HOOK") + [hook.url])
    remember(team, outcome="passing")
    with pytest.raises(MachineError, match=missing):
        check_nightly(load_config(team.config), load_settings(), ignore, None, today=day(12))
    assert missing in hook.received[0]["message"]
    assert hook.take_titles() == ["repro could not be tested since 2025-01-09"]


@pytest.mark.parametrize("edit", ["code: import torch", "cod: a slip"])
def test_an_edit_withdraws_the_pin_even_where_the_repro_cannot_be_run(team, edit):
    team.world.repro()
    remember(team, outcome="passing")
    assert team.check().exit_code == 0 and team.pin == nightly_version(9)
    (team.world.root / "repro.yaml").write_text(edit)
    status = read_status(load_config(team.config), load_settings(), day(9)).data()
    assert status["pin"] is None and "not tested" in status["message"]
    team.configure(notify="${NOT_SET}")
    with pytest.raises(MachineError):
        team.check()
    assert team.pin is None


def test_a_break_that_no_longer_shows_is_no_news_after_its_mute_or_to_a_new_address(team, hook):
    team.world.repro()
    gone = incident(5, run="run-1").model_copy(update={"doubt": "It passes now."})
    remember(team, gone, outcome="unconfirmed")
    assert (team.check().exit_code, hook.take_titles()) == (0, [])
    gone.muted = True
    assert not hold_back(ReproState(incidents=[gone]), is_muted=False)


@pytest.mark.parametrize(
    ("url", "error", "words"),
    [
        ("json://127.0.0.1:9/${NOT_SET}", MachineError, "NOT_SET, which is not set"),
        (f"slak://{TOKEN}", UsageError, "notify entry 1 is not a URL that Apprise can use"),
        (TOKEN, UsageError, r"nightly.yml:\d+: notify: this is not a URL"),
    ],
)
def test_a_wrong_address_stops_the_check_at_once_and_is_not_repeated(team, url, error, words):
    team.world.repro()
    team.configure(notify=url)
    with pytest.raises(error, match=words) as raised:
        team.check()
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize("until", ["2025-01-31", "'31 Jan 2025'", "2025/01/31", "2025-01-31T00:00:00Z"])
def test_a_mute_is_read_as_people_write_it(team, until):
    team.world.repro()
    team.config.write_bytes(f"\ufeffrepros: '*.yaml'\r\nmute:\r\n  repro: repro\r\n  until: {until}\r\n".encode())
    assert load_config(team.config).mute == (Mute("repro", day(31)),)


@pytest.mark.parametrize(
    ("entry", "words"), [("{repro: a}", "`until` is missing"), ("{repro: a, until: 7d}", "no day")]
)
def test_a_mute_needs_an_end_date(team, entry, words):
    team.config.write_text(f"repros: '*.yaml'\nmute: [{entry}]")
    with pytest.raises(UsageError, match=words):
        load_config(team.config)


def test_a_mute_that_names_no_repro_is_an_error_until_it_ends(team):
    team.world.repro(stem="saving")
    team.configure(mute=[{"repro": "savng", "until": "2025-01-09"}])
    remember(team, outcome="passing")
    result = team.check()
    assert result.exit_code == 2 and "Did you mean 'saving'?" in result.errors[0]
    assert read_status(load_config(team.config), load_settings(), day(9)).data()["errors"] == result.errors
    assert team.check(today=day(10)).exit_code == 0


@pytest.mark.parametrize(
    ("name", "muted"),
    [
        ("saving", ["saving [cpu]", "saving [xpu]"]),
        ("saving [xpu]", ["saving [xpu]"]),
        ("gpu/saving.yaml", ["sharded [cpu]", "sharded [xpu]"]),
    ],
)
def test_a_mute_silences_the_repro_of_that_name_and_not_one_whose_file_is_called_so(team, name, muted):
    (team.world.root / "gpu").mkdir()
    (team.world.root / "gpu" / "saving.yaml").write_text("{name: sharded, code: import torch}")
    team.world.repro(stem="saving")
    mute = [{"repro": name, "until": day(9)}]
    team.configure(repros=["*.yaml", "gpu"], matrix={"variant": ["cpu", "xpu"]}, mute=mute)
    assert [
        row.name for row in read_status(load_config(team.config), load_settings(), day(9)).rows if row.mute
    ] == muted


def test_a_muted_repro_without_a_current_nightly_changes_no_exit_code(tmp_path):
    row = ReproRow("a", "a", ReproState(outcome="passing", not_current="Too old."), mute=Mute("a", day(9)))
    result = NightlyResult("", [row], Delivery(), tmp_path)
    assert (result.exit_code, result.errors) == (0, ["Too old."])


def test_state_follows_an_id_and_the_status_says_when_it_is_out_of_date(team):
    def status(today=9):
        return read_status(load_config(team.config), load_settings(), day(today))

    team.world.repro()
    remember(team, incident(5))
    team.configure(id="ours")
    assert status().headline == "1 broken."
    team.config = team.config.rename(team.config.with_name("renamed.yml"))
    assert status().headline == "1 broken."
    assert "whether `bisect nightly` still runs" in status(30).data()["errors"][0]
    team.world.repro("import torch")
    assert "was edited" in status().data()["errors"][0]
    team.configure(id="theirs")
    assert status().headline == "1 not checked yet."


def test_at_first_sight_the_budget_ends_the_walk_back(team):
    team.repro("old", "import time\ntime.sleep(0 if day == 9 else 600)\nassert False, 'always'")
    team.configure(budget="2s")
    team.world.nightly(8)
    assert team.night(9) == (0, "never_passed")
    assert "The budget ran out before an older nightly passed" in team.check().rows[0].sentence


def test_status_and_runs_after_a_first_check_that_walks_back(team):
    world = team.world
    assert world.bisect("runs", "--json").json == {"runs": []}
    world.repro(stem="saving")
    world.repro("import torch", stem="sound")
    for number in range(1, 7):
        world.nightly(number, BUG if number >= 3 else "pass")
    assert team.check().exit_code == 1

    status = world.bisect("status", team.config, "--json", BISECT_NIGHTLY_INDEX="none").json
    install = f"pip install torch=={nightly_version(2)} --find-links {world.nightly_dir}"
    assert (status["pin"], status["pip"]) == (nightly_version(2), install)
    assert [(each["name"], each["state"]) for each in status["repros"]] == [("saving", "broken"), ("sound", "passing")]
    (run,) = world.bisect("runs", "--json").json["runs"]
    assert run["id"] == status["repros"][0]["regression"]["run"] and nightly_version(3) in run["message"]
    text = world.bisect("status", team.config).out
    assert all(words in text for words in (install, f"in {nightly_version(3)}", f"bisect report {run['id']}"))
    assert "2025-01-05: broken" in (team.site / "index.html").read_text()  # a night that only the search ran
