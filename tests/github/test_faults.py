"""What only the stand-in can do on demand."""

import random
from types import SimpleNamespace

import pytest

from bisector.github import LockedError, Tracker, marker_for, with_marker
from bisector.model.errors import MachineError, UnreachableError
from tests.support.github_standin import (
    LATE_SERVER_ERROR,
    LOST_REPLY,
    LOST_REQUEST,
    SERVER_ERROR,
    Fault,
    primary_limit,
    running_standin,
    secondary_limit,
)
from tests.support.github_state import ACTIONS, Answer

MARKER = marker_for("one")
FAULTS = [LOST_REPLY, LOST_REQUEST, SERVER_ERROR, LATE_SERVER_ERROR, primary_limit(), secondary_limit()]


@pytest.fixture
def repo(standin):
    return standin.new_repo()


def announce(client):
    tracker = Tracker(client)
    issue = tracker.open_once(MARKER, "Broken", "Text").issue
    tracker.comment_once(issue, MARKER, "Fixed")
    tracker.close(issue)


def assert_announced_once(standin, repo):
    held = standin.state.repos[repo]
    assert [issue["state"] for issue in held.issues.values()] == ["closed"]
    assert len(held.comments[1]) == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_every_kind_of_request_gives_no_duplicate(standin, repo, fault):
    for method in ("GET", "POST", "PATCH"):
        for path in ("/user", "/issues", "/comments", "/issues/1"):
            standin.inject(fault, fault, method=method, path=path)
    announce(standin.client(repo))
    assert_announced_once(standin, repo)


@pytest.mark.parametrize("seed", range(12))
def test_what_an_outage_stopped_is_sent_next_time(standin, repo, seed):
    chance = random.Random(seed)
    for _ in range(25):
        method, path = chance.choice(["GET", "POST", "PATCH"]), chance.choice(["/issues", "/comments", "/1"])
        standin.inject(chance.choice(FAULTS), method=method, path=path)
    for _ in range(25):
        try:
            announce(standin.client(repo))
            break
        except MachineError:
            continue
    assert_announced_once(standin, repo)


@pytest.mark.parametrize(
    ("faults", "waits"),
    [([secondary_limit(7, status=429)], [7]), ([secondary_limit()] * 3, [60, 120, 240]), ([SERVER_ERROR] * 2, [1, 2])],
)
def test_it_waits_as_github_asks(standin, repo, faults, waits):
    slept = []
    standin.inject(*faults)
    standin.client(repo, sleep=slept.append).check_access()
    assert slept == waits


def test_the_reset_time_is_read_on_the_servers_clock(standin, repo, monkeypatch):
    slept = []
    standin.inject(primary_limit(300))
    monkeypatch.setattr("bisector.github.transport.time", SimpleNamespace(time=lambda: 0))
    standin.client(repo, sleep=slept.append).check_access()
    assert slept == [pytest.approx(300, abs=100)]


@pytest.mark.parametrize("faults", [[primary_limit(7200)], [secondary_limit()] * 20, [secondary_limit(0)] * 20])
def test_waiting_is_bounded(standin, repo, faults):
    slept = []
    standin.inject(*faults)
    with pytest.raises(UnreachableError, match=r"rate limit.*Try again in"):
        standin.client(repo, sleep=slept.append).check_access()
    assert sum(slept) <= 600


def test_later_pages_are_read_and_pull_requests_are_passed_over(standin, repo):
    standin.state.add_issue(repo, "bot", body=with_marker("Text", MARKER), state="closed")
    links = dict.fromkeys(("url", "html_url", "diff_url", "patch_url"))
    for _ in range(101):
        standin.state.add_issue(repo, "bot", body=with_marker("Text", MARKER), pull_request=links)
    standin.origin = "http://127.0.0.1:9"  # as behind a proxy, the links name another address
    assert Tracker(standin.client(repo)).find(MARKER).number == 1


@pytest.mark.parametrize("account", ["bot", ACTIONS, "other-app[bot]"])
@pytest.mark.parametrize("prefix", ["", "/api/v3"])
def test_every_kind_of_account_finds_its_own_posts(prefix, account):
    with running_standin(prefix) as standin:
        repo = standin.new_repo()
        for _ in range(2):
            standin.client(repo, account).check_access()
            announce(standin.client(repo, account))
        assert_announced_once(standin, repo)


def test_a_nameless_token_is_taken_for_a_workflows(standin, repo):
    standin.inject(Fault(Answer(404, "Not Found")), path="/graphql")
    assert standin.client(repo, ACTIONS).account == ACTIONS


def test_the_query_for_an_apps_name_is_repeated(standin, repo):
    standin.inject(SERVER_ERROR, LOST_REPLY, path="/graphql")
    assert standin.client(repo, "other-app[bot]").account == "other-app[bot]"


def test_a_transferred_issue_is_followed(standin, repo):
    elsewhere = standin.new_repo()
    standin.state.add_issue(elsewhere, "person")
    Tracker(standin.client(repo)).open_once(MARKER, "Broken", "Text")
    standin.state.transfer(repo, 1, elsewhere)
    tracker = Tracker(standin.client(repo))
    issue = tracker.open_once(MARKER, "Broken", "Text", number=1).issue
    for text in ("Fixed", "Fixed indeed"):
        tracker.comment_once(issue, MARKER, text)
    assert (tracker.close(issue).number, issue.url) == (1, f"https://git.example/{elsewhere}/issues/2")
    assert [comment["body"] for comment in standin.comments(elsewhere, 2)] == [with_marker("Fixed indeed", MARKER)]
    assert standin.issues(repo) == []


def test_a_redirected_post_stays_a_post(standin, repo):
    location = {"Location": f"{standin.api_url}/repos/{repo}/issues"}
    standin.inject(Fault(Answer(301, "Moved Permanently", location)), method="POST")
    announce(standin.client(repo))
    assert_announced_once(standin, repo)


def test_a_redirect_to_another_server_is_not_followed(standin, repo):
    with running_standin() as other:
        standin.inject(Fault(Answer(302, "Found", {"Location": f"{other.api_url}/user"})))
        with pytest.raises(MachineError, match="GITHUB_API_URL"):
            standin.client(repo).check_access()
        assert other.requests == []


def test_a_deleted_issue_is_opened_anew(standin, repo):
    Tracker(standin.client(repo)).open_once(MARKER, "Broken", "Text")
    standin.state.delete(repo, 1)
    assert Tracker(standin.client(repo)).open_once(MARKER, "Broken", "Text", number=1).issue.number == 2


def test_without_push_access_labels_are_dropped_and_a_lock_holds(standin, repo):
    standin.state.repos[repo].pushers.clear()
    tracker = Tracker(standin.client(repo))
    opened = tracker.open_once(MARKER, "Broken", "Text", ["regression"])
    assert opened.dropped_labels == ("regression",)
    standin.state.repos[repo].issues[1]["locked"] = True
    with pytest.raises(LockedError):
        standin.client(repo).check_access(1)
    with pytest.raises(LockedError, match="unlock"):
        tracker.comment_once(opened.issue, MARKER, "Fixed")


def test_a_refused_label_does_not_cost_the_issue(standin, repo):
    standin.inject(Fault(Answer(422, "You do not have permission to create labels")), method="POST")
    assert Tracker(standin.client(repo)).open_once(MARKER, "Broken", "Text", ["new"]).dropped_labels == ("new",)


def test_the_standin_notices_a_request_that_breaks_the_description():
    with pytest.raises(AssertionError, match="colour"), running_standin() as standin:
        standin.call("bot", "POST", f"/repos/{standin.new_repo()}/issues", title="Broken", colour="red")
