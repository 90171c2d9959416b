"""The posts, from made-up incidents: nothing is installed or run here."""

import pytest

from bisector.failure import place_of
from bisector.github import BODY_LIMIT
from bisector.model.errors import MachineError
from bisector.model.settings import load_settings
from bisector.repro import load_config
from bisector.service.issues import assign_markers, read_hidden_state
from bisector.service.posting import Delivery, IssuePoster
from bisector.service.state import ReproState, WatchedRepro
from bisector.service.store import ServiceStore
from bisector.store import Database
from tests.service.incidents import change, incident, nightly
from tests.support import github_standin as faults
from tests.support.results import saturated
from tests.support.simulation import failed
from tests.support.world import BUG


class Office:
    def __init__(self, team, database):
        self.team, self.config = team, load_config(team.config)
        self.store = ServiceStore(database, self.config, [])

    def add(self, key, new):
        state = self.store.states.setdefault(key, ReproState())
        state.incidents.append(new)
        return new

    def send(self, keys=None):
        assign_markers(self.store.states, self.team.repo)
        repros = [WatchedRepro(key, key, None) for key in keys or self.store.states]
        delivery = Delivery()
        IssuePoster(self.store, repros, self.config.github).send(self.team.forge.client(self.team.repo), delivery)
        return delivery


@pytest.fixture
def office(team):
    team.world.repro()
    with Database(load_settings().database) as database:
        yield Office(team, database)


def test_an_issue_that_a_person_closed_is_left_alone(team, office):
    first = office.add("a", incident(5))
    office.send()
    team.forge.call("person", "PATCH", f"/repos/{team.repo}/issues/1", state="closed")
    writes = len(team.forge.writes)
    first.last_bad = nightly(6)
    assert [post.action for post in office.send().posts] == ["left closed"]
    first.fix = change(7)
    office.send()
    assert len(team.forge.writes) == writes
    closed = team.issues[0]
    office.add("a", incident(9))
    office.add("b", incident(9))
    assert [post.action for post in office.send().posts] == ["opened", "left closed"]
    assert (team.issues[0], team.states[1:], office.send().posts) == (closed, [("open", 0)], [])


def test_a_failure_that_came_back_and_was_then_closed_by_a_person_gets_no_new_issue(team, office):
    office.add("a", incident(5, fix=7))
    office.send()
    again = office.add("a", incident(9))
    office.send()
    team.forge.call("person", "PATCH", f"/repos/{team.repo}/issues/1", state="closed")
    again.last_bad = nightly(10)
    office.send()
    assert team.states == [("closed", 1)]


def test_a_range_does_not_join_the_issues_of_two_nights(team, office):
    wide = incident(6)
    wide.broke = wide.broke.model_copy(update={"before": nightly(4), "exact": False})
    for key, each in {"a": incident(5), "b": wide, "c": incident(6)}.items():
        office.add(key, each)
        office.send()
    assert [issue["title"].partition(":")[0] for issue in team.issues] == ["a and 1 more", "c"]


@pytest.mark.parametrize(("second", "count"), [("a.py", 1), ("b.py", 2)])
def test_a_generic_message_is_one_finding_only_in_one_place(team, office, second, count):
    for key, file in {"a": "a.py", "b": second}.items():
        office.add(key, incident(5)).failure = failed(file, message="INTERNAL ASSERT FAILED").failures[0]
    office.send()
    assert len(team.issues) == count
    assert place_of(read_hidden_state(team.issues[0]["body"])[0][1].failure) == "torch/a.py, in work"


def test_a_finding_has_the_marker_that_the_first_release_gave_it(office):
    found = office.add("saving.yaml", incident(2))
    found.failure = failed().failures[0]
    office.send()
    assert found.marker == "07d9ffd9d8772fac8755858f"


def test_an_issue_that_a_person_reopened_stays_open(team, office):
    office.add("a", incident(5, fix=7))
    office.send()
    team.forge.call("person", "PATCH", f"/repos/{team.repo}/issues/1", state="open")
    office.send()
    assert team.states == [("open", 1)]


def test_a_transferred_issue_is_followed_and_a_deleted_one_replaced(team, office):
    moved, deleted = office.add("a", incident(5)), office.add("b", incident(6))
    office.send()
    elsewhere = team.forge.new_repo()
    team.forge.state.transfer(team.repo, 1, elsewhere)
    team.forge.state.delete(team.repo, 2)
    moved.fix, deleted.last_bad = change(7), nightly(7)
    office.send()
    assert [issue["state"] for issue in team.forge.issues(elsewhere)] == ["closed"]
    assert [issue["number"] for issue in team.issues] == [3]


def test_a_repro_that_left_the_config_does_not_hold_an_issue_open(team, office):
    stays, _ = office.add("a", incident(5)), office.add("b", incident(5))
    office.send()
    stays.fix = change(7)
    office.send(["a"])
    assert team.states == [("closed", 1)]
    assert "no longer checked" in team.issues[0]["body"]


@pytest.mark.parametrize("was_reopened", [False, True])
def test_a_failure_found_again_before_the_issues_are_read_goes_to_its_old_issue(team, office, tmp_path, was_reopened):
    office.add("a", incident(5, fix=7))
    if was_reopened:
        office.send()
        office.add("a", incident(9))
    office.send()
    with Database(tmp_path / "new.sqlite") as database:
        successor = Office(team, database)
        successor.add("a", incident(9, run="lost"))
        successor.send()
    assert [issue["state"] for issue in team.issues] == ["open"]


def test_dropped_labels_are_reported(team, office):
    team.forge.state.repos[team.repo].pushers.remove("bot")
    office.add("a", incident(5))
    assert "regression" in office.send().notes[0]


def test_a_huge_finding_fits_and_its_text_stays_text(team, office):
    token = team.forge.tokens["bot"]
    text = f"@someone ``` <img src=x>\n<!-- report -->\n<!-- nightly-state:AAAA -->\n{token}\n" * 300
    office.store.runs.save(saturated(text).model_copy(update={"id": "run"}), team.world.root)
    for number in range(200):
        office.add(f"@repro{number}|x", incident(5, text, run="run"))
    assert not office.send().errors
    (issue,) = team.issues
    assert len(issue["body"]) < BODY_LIMIT + 100
    assert "`@repro199\\|x`" in issue["body"] or "`@repro99\\|x`" in issue["body"]
    recalled = read_hidden_state(issue["body"])
    assert len(recalled) == 200
    assert token not in issue["body"] + repr(recalled)


def test_what_an_outage_held_back_is_sent_on_a_night_with_nothing_new(team):
    team.world.repro()
    team.night(1)
    team.forge.inject(*[faults.SERVER_ERROR] * 4, method="GET")
    team.forge.inject(*[faults.primary_limit(3600)] * 2, method="POST")
    assert team.night(2, BUG) == (1, "broken")
    assert (team.check().exit_code, team.issues) == (3, [])
    result = team.check()
    assert (result.exit_code, result.rows[0].was_run, team.states) == (0, False, [("open", 0)])
    requests = len(team.forge.requests)
    team.check()
    assert len(team.forge.requests) == requests


def test_a_wrong_token_stops_the_check_before_anything_is_installed(team):
    team.world.repro()
    team.world.nightly(1)
    client = team.forge.client(team.repo)
    team.forge.tokens["bot"] = "another-token"
    with pytest.raises(MachineError, match="token is wrong"):
        team.check(client=client)
    assert not list(team.world.home.glob("cache/**/*.whl"))
