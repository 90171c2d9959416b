"""Each test runs against the stand-in and against a real Gitea. A new Tracker knows nothing, like a lost database."""

import pytest

from bisector.github import MissingError, Tracker, marker_for, read_issue, with_marker
from bisector.model.errors import MachineError

MARKER, OTHER = marker_for("one"), marker_for("other")


@pytest.fixture
def repo(forge):
    return forge.new_repo()


@pytest.fixture
def tracker(forge, repo):
    return lambda: Tracker(forge.client(repo))


def test_an_issue_is_opened_once_even_after_it_is_closed(forge, repo, tracker):
    first = tracker().open_once(MARKER, "Broken", "Text", ["Regression"])
    tracker().close(first.issue)
    again = tracker().open_once(MARKER, "Broken", "Text")
    assert (first.is_new, again.is_new, first.dropped_labels) == (True, False, ())
    assert [(issue["html_url"], issue["state"]) for issue in forge.issues(repo)] == [(again.issue.url, "closed")]
    assert tracker().find(OTHER) is None


def test_a_strangers_copy_of_the_marker_counts_for_nothing(forge, repo, tracker):
    copy = with_marker("Copied", MARKER)
    forge.call("person", "POST", f"/repos/{repo}/issues", title="Copy", body=copy)
    assert tracker().find(MARKER, number=1) is None
    issue = tracker().open_once(MARKER, "Broken", "Text").issue
    forge.call("person", "POST", f"/repos/{repo}/issues/2/comments", body=copy)
    tracker().comment_once(issue, MARKER, "Fixed")
    assert [comment["user"]["login"] for comment in forge.comments(repo, 2)] == ["person", "bot"]


def test_a_marker_quoted_in_a_body_is_no_marker(forge, repo, tracker):
    issue = tracker().open_once(MARKER, "Broken", with_marker("From a log", OTHER)).issue
    assert issue.body.count("<!-- torch-bisector") == 1
    assert tracker().find(OTHER) is None


def test_edits_are_sent_only_when_something_changed(forge, repo, tracker):
    tracker().open_once(MARKER, "Broken", "Night 1\r\nmore\n")
    issue = tracker().find(MARKER)
    assert tracker().edit(issue, "Night 1\r\nmore\n", "Broken") is issue
    tracker().edit(issue, "Night 2", "Still broken")
    [stored] = forge.issues(repo)
    assert (stored["title"], stored["body"]) == ("Still broken", with_marker("Night 2", MARKER))


def test_a_comment_is_added_once_and_then_kept_up_to_date(forge, repo, tracker):
    issue = tracker().open_once(MARKER, "Broken", "Text").issue
    urls = {tracker().comment_once(issue, OTHER, text) for text in ("Fixed", "Fixed", "Fixed, and how")}
    [comment] = forge.comments(repo, 1)
    assert urls == {comment["html_url"]}
    assert comment["body"].endswith("Fixed, and how")


def test_its_own_closing_is_recognised_also_after_an_edit(tracker):
    tracker().edit(tracker().close(tracker().open_once(MARKER, "Broken", "Text").issue), "New text")
    assert not tracker().closed_by_person(tracker().find(MARKER))
    tracker().reopen(tracker().find(MARKER))
    assert tracker().find(MARKER).is_open


@pytest.mark.parametrize("closer", ["person", "bot"])
def test_closing_by_hand_is_recognised_even_under_the_same_account(forge, repo, tracker, closer):
    tracker().reopen(tracker().close(tracker().open_once(MARKER, "Broken", "Text").issue))
    forge.call(closer, "PATCH", f"/repos/{repo}/issues/1", state="closed")
    assert tracker().closed_by_person(tracker().find(MARKER))


def test_a_person_who_reopens_and_closes_has_the_last_word(forge, repo, tracker):
    tracker().close(tracker().open_once(MARKER, "Broken", "Text").issue)
    for state in ("open", "closed"):
        forge.call("person", "PATCH", f"/repos/{repo}/issues/1", state=state)
    assert tracker().closed_by_person(tracker().find(MARKER))


def test_access_is_checked_and_the_token_is_never_posted(forge, repo, tracker):
    forge.client(repo).check_access()
    with pytest.raises(MissingError, match="Check the name"):
        forge.client("person/absent").check_access()
    with pytest.raises(MachineError, match="#7"):
        forge.client(repo).check_access(7)
    token = forge.tokens["bot"]
    tracker().open_once(MARKER, token, f"TOKEN={token}")
    assert token not in str(forge.issues(repo))


@pytest.mark.parametrize("token", ["", "an-expired-token"])
def test_an_issue_is_read_without_an_account(forge, repo, monkeypatch, token):
    forge.call("person", "POST", f"/repos/{repo}/issues", title="It crashes", body="One\r\nTwo")
    monkeypatch.setenv("GITHUB_API_URL", forge.api_url)
    monkeypatch.setenv("GH_TOKEN", token)
    assert read_issue(f"http://127.0.0.1/{repo}/issues/1#top") == "It crashes\n\nOne\nTwo\n"
