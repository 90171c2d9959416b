import pytest

from bisector.github import Tracker, marker_for

pytestmark = pytest.mark.gitea


def test_labels_become_ids_and_unknown_ones_are_reported(gitea):
    opened = Tracker(gitea.client(gitea.new_repo())).open_once(marker_for(1), "Broken", "Text", ["regression", "new"])
    assert (opened.issue.labels, opened.dropped_labels) == (("regression",), ("new",))


def test_long_listings_are_read_to_their_end(gitea):
    repo = gitea.new_repo()
    tracker = Tracker(gitea.client(repo))
    oldest = tracker.open_once(marker_for(0), "Broken", "Text").issue
    for number in range(51):
        gitea.call("bot", "POST", f"/repos/{repo}/issues", title=f"Issue {number}")
        gitea.call("person", "POST", f"/repos/{repo}/issues/1/comments", body="Me too")
    assert tracker.comment_once(oldest, marker_for(1), "Fixed") == tracker.comment_once(oldest, marker_for(1), "Fixed")
    tracker.close(oldest)
    for state in ("open", "closed"):
        gitea.call("person", "PATCH", f"/repos/{repo}/issues/1", state=state)
    assert tracker.closed_by_person(Tracker(gitea.client(repo)).find(marker_for(0)))
