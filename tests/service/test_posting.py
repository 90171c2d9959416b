"""The posts, from made-up incidents: nothing is installed or run here."""

import pytest

from bisector.github import BODY_LIMIT
from bisector.model.errors import MachineError
from bisector.model.settings import load_settings
from bisector.repro import load_config
from bisector.service.ledger import Ledger
from bisector.service.memo import read_memo
from bisector.service.posting import Delivery, Outbox
from bisector.service.state import Standing
from bisector.service.threads import assign_markers
from bisector.service.watches import Watch
from bisector.store import Database
from tests.service.incidents import change, incident, nightly
from tests.support import github_standin as faults
from tests.support.results import saturated
from tests.support.world import BUG


class Office:
    def __init__(self, team, database):
        self.team, self.config = team, load_config(team.config)
        self.ledger = Ledger(database, self.config)

    def add(self, key, new):
        standing = self.ledger.standings.setdefault(key, Standing())
        standing.incidents.append(new)
        return new

    def send(self, keys=None):
        assign_markers(self.ledger.standings, self.team.repo)
        watches = [Watch(key, key, None) for key in keys or self.ledger.standings]
        delivery = Delivery()
        Outbox(self.ledger, watches, self.config.github).send(self.team.forge.client(self.team.repo), delivery)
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
    office.add("a", incident(9))
    office.send()
    assert len(team.forge.writes) == writes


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
    office.ledger.runs.save(saturated(text).model_copy(update={"id": "run"}), team.world.root)
    for number in range(200):
        office.add(f"@repro{number}|x", incident(5, text, run="run"))
    assert not office.send().errors
    (issue,) = team.issues
    assert len(issue["body"]) < BODY_LIMIT + 100
    assert "`@repro199\\|x`" in issue["body"] or "`@repro99\\|x`" in issue["body"]
    recalled = read_memo(issue["body"])
    assert len(recalled) == 200
    assert token not in issue["body"] + repr(recalled)


def test_what_an_outage_held_back_is_sent_on_a_night_with_nothing_new(team):
    team.world.repro()
    team.night(1)
    team.forge.inject(*[faults.SERVER_ERROR] * 4, method="GET")
    team.forge.inject(*[faults.primary_limit(3600)] * 2, method="POST")
    assert team.night(2, BUG) == (1, "broken")
    assert (team.check().exit_code, team.issues) == (3, [])
    tally = team.check()
    assert (tally.exit_code, tally.rows[0].was_run, team.states) == (0, False, [("open", 0)])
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
