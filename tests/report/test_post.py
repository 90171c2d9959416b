import pytest

from bisector.github import PostTarget
from bisector.report import post_result
from tests.support.github_standin import LOST_REPLY, running_standin
from tests.support.results import ERROR, found, saturated


@pytest.fixture
def standin():
    with running_standin() as forge:
        yield forge


@pytest.fixture
def repo(standin):
    return standin.new_repo()


@pytest.fixture
def post(standin, repo):
    return lambda result, number=None, **more: post_result(
        result, PostTarget(repo, number), standin.client(repo), **more
    )


def test_a_finding_gets_one_issue_whichever_run_made_it(standin, repo, post):
    standin.inject(LOST_REPLY, method="POST")
    url = post(found(culprit=None), labels=["regression"])
    assert post(found(culprit=None)) == url
    assert len(standin.writes) == 1
    assert post(found(id="run-2", probes=[])) == url
    [issue] = standin.issues(repo)
    assert (issue["html_url"], issue["labels"]) == (url, [{"name": "regression"}])
    assert issue["title"] == "local_state_dict: regression in torch 2.0.0.dev20230114+cpu"
    assert "ab" * 20 in issue["body"]


def test_other_findings_get_their_own(post):
    other_failure = {"kind": "exception", "type": "KeyError", "message": "weight"}
    changes = [{}, {"repro": {"name": "b"}}, {"after": {"version": "2.1"}}, {"failure": other_failure}]
    changes += [{"status": "inconclusive", "reason": why, "before": None} for why in ("both_pass", "both_fail")]
    assert len({post(found(**change)) for change in changes}) == len(changes)


def test_an_existing_issue_gets_one_comment(standin, repo, post):
    standin.state.add_issue(repo, "person")
    urls = {post(found(id=run), number=1) for run in ("run-1", "run-2")}
    [comment] = standin.comments(repo, 1)
    assert urls == {comment["html_url"]}
    assert ERROR in comment["body"]


def test_a_dry_run_shows_what_is_then_sent(standin, repo, post):
    result = saturated("long text " * 400)
    text = post_result(result, PostTarget(repo), None, dry_run=True)
    assert standin.requests == []
    post(result)
    [issue] = standin.issues(repo)
    assert text == f"Issue in {repo}\nTitle: {issue['title']}\n\n{issue['body']}\n"


def test_dropped_labels_are_reported(standin, repo, post, caplog):
    standin.state.repos[repo].pushers.clear()
    post(found(), labels=["regression"])
    assert "not set: regression" in caplog.text
