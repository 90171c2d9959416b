"""A home and issues that release c47e405 made go on working."""

import json
import xml.etree.ElementTree as ET

import pytest

from tests.released.fields import missing_values
from tests.released.old_home import REPO, Story, read, restore_home, restore_issues
from tests.support.commits import core
from tests.support.nights import TODAY, YESTERDAY
from tests.support.world import day, nightly_version

BOUNDARY = (nightly_version(1), nightly_version(2))


@pytest.fixture
def results(world, story):
    """The result.json of the nightly check's bisection, and that of the later `bisect run`."""
    restore_home(world)
    files = json.loads(read("run_folders.json", world))
    stored = [json.loads(text) for name, text in files.items() if name.endswith("result.json")]
    return sorted(stored, key=lambda result: result["culprit"] is not None)


@pytest.fixture
def story(world):
    made = Story(world)
    made.break_it()
    return made


def test_a_finished_run_keeps_every_value(world, results):
    nightly, latest = results
    assert missing_values(world.bisect("report", "--json").json, latest) == []
    assert missing_values(world.bisect("report", nightly["id"], "--format", "json").json, nightly) == []


@pytest.mark.parametrize("style", ["terminal", "markdown", "html"])
def test_a_finished_run_is_reported(world, results, style):
    report = world.bisect("report", "--format", style)
    assert report.code == 0
    for text in (*BOUNDARY, "not resizable", results[1]["culprit"]["commit"][:7], "torch/core.py"):
        assert text in report.out


def test_a_finished_run_is_reported_as_junit(world, results):
    failure = ET.fromstring(world.bisect("report", "--format", "junit").out).find(".//testcase/failure")
    assert BOUNDARY[1] in ET.tostring(failure, encoding="unicode")


def test_a_finished_run_is_posted(world, results, standin):
    repo = standin.new_repo()
    assert world.bisect("post", repo, **standin.environment()).code == 0
    (issue,) = standin.issues(repo)
    assert results[1]["culprit"]["commit"][:7] in issue["body"]


def test_a_run_that_was_posted_finds_its_issue_again(world, results, standin):
    restore_issues(world, standin)
    posted = world.bisect("post", REPO, "--json", **standin.environment())
    assert [issue["html_url"] for issue in standin.issues(REPO)][1:] == [posted.json["url"]]


def test_stored_observations_are_reused(world, story, results):
    # The home knows its wheels by their place and time, which differ here. Another repro introduces them.
    assert world.bisect("try", world.repro("import torch", stem="other"), day(1), day(2)).code == 0
    probes = world.bisect("try", story.repro, day(1), day(2), "--json").json["probes"]
    assert [(probe["verdict"], probe["cached"]) for probe in probes] == [("pass", True), ("fail", True)]
    assert probes[1]["failure"]["message"] == "the storage is not resizable"
    search = world.run(story.repro)
    assert (search.json["status"], search.boundary) == ("found", BOUNDARY)
    assert {probe["version"] for probe in search.json["probes"] if probe["cached"]} == set(BOUNDARY)


@pytest.mark.parametrize("has_database", [True, False], ids=["with the database", "from the issue alone"])
def test_an_open_incident_is_continued_and_then_closed_by_a_fix(world, story, standin, has_database):
    restore_issues(world, standin)
    if has_database:
        restore_home(world)

    story.upstream.nightly(YESTERDAY)
    check = world.bisect("nightly", story.config, "--json", **standin.environment())
    (repro,), (incident, _) = check.json["repros"], standin.issues(REPO)
    assert (check.code, repro["state"], repro["new"], repro["issue"]) == (0, "broken", False, incident["html_url"])
    assert tuple(repro["regression"][side]["version"] for side in ("before", "after")) == BOUNDARY
    assert incident["state"] == "open"
    assert nightly_version(YESTERDAY) in incident["body"] and "not resizable" in incident["body"]

    story.upstream.land("Mend the check", core("pass"))
    story.upstream.nightly(TODAY)
    check = world.bisect("nightly", story.config, "--json", **standin.environment())
    assert (check.code, check.json["repros"][0]["state"]) == (0, "fixed")
    assert [issue["state"] for issue in standin.issues(REPO)] == ["closed", "open"]
    (comment,) = standin.comments(REPO, 1)
    assert nightly_version(TODAY) in comment["body"]
