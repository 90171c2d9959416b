import pytest

from tests.service.team import brief
from tests.support import github_standin as faults
from tests.support.webhook import running_webhook
from tests.support.world import BROKEN, BUG, OTHER_BUG, day, nightly_version


@pytest.fixture
def hook():
    with running_webhook() as server:
        yield server


@pytest.mark.parametrize("name", ["standin", pytest.param("gitea", marks=pytest.mark.gitea)])
def test_a_month_ends_with_exactly_the_right_issues_comments_messages_and_pins(team, hook, name, request):
    team.use(request.getfixturevalue(name))
    world = team.world
    world.repro(stem="saving")

    team.configure(notify=hook.url)

    def news(verb, number):
        return f"saving {verb} in torch {nightly_version(number)}"

    def inject(*some, **where):
        if name == "standin":
            team.forge.inject(*some, **where)

    def unchecked(numbers, work="pass"):
        for number in numbers:
            world.nightly(number, work)

    assert team.night(1) == (0, "passing")
    inject(faults.primary_limit(), faults.SERVER_ERROR)
    assert team.night(2) == (0, "passing")
    assert team.night(3, files=BROKEN) == (0, "unusable")
    assert (team.issues, hook.take_titles(), team.pin) == ([], [], nightly_version(2))

    unchecked([4, 5])
    unchecked([6, 7], BUG)
    inject(faults.secondary_limit(), faults.LOST_REPLY, method="POST")
    assert team.night(8, BUG) == (1, "broken")
    (issue,) = team.issues
    assert issue["title"] == f"saving: regression in torch {nightly_version(6)}"
    assert nightly_version(5) in issue["body"] and "the storage is not resizable" in issue["body"]
    assert [label["name"] for label in issue["labels"]] == ["regression"]
    assert issue["html_url"] in hook.received[0]["message"]
    assert (hook.take_titles(), team.pin) == ([news("broke", 6)], nightly_version(5))

    assert brief(team.check()) == (0, "broken")
    inject(faults.LATE_SERVER_ERROR, method="PATCH")
    assert team.night(9, BUG) == (0, "broken")
    team.lose_database()
    assert team.night(11, BUG) == (0, "broken")
    assert team.states == [("open", 0)]
    assert f"still fails on `{nightly_version(11)}`" in team.issues[0]["body"]
    assert "Traceback" in team.issues[0]["body"]
    assert (hook.take_titles(), team.pin) == ([], nightly_version(5))

    unchecked([12], BUG)
    unchecked([13, 14])
    inject(faults.LATE_SERVER_ERROR, method="POST")
    inject(faults.LOST_REPLY, method="PATCH")
    assert team.night(15) == (0, "fixed")
    assert team.states == [("closed", 1)]
    assert f"`{nightly_version(13)}` of 2025-01-13 is the first good nightly" in team.comments(1)[0]
    assert (hook.take_titles(), team.pin) == ([news("is fixed", 13)], nightly_version(15))

    team.lose_database()
    unchecked([16, 17, 18])
    assert team.night(19) == (0, "passing")
    inject(faults.LOST_REQUEST, faults.secondary_limit(5, 429), method="PATCH")
    hook.status = 503
    assert team.night(20, BUG) == (1, "broken")
    assert (brief(team.check()), team.pin) == ((3, "broken"), nightly_version(19))
    hook.status = 200
    assert team.states == [("open", 1)]
    assert team.issues[0]["title"].endswith(nightly_version(20))
    unchecked([21, 22, 23], BUG)
    assert team.night(24) == (0, "fixed")
    assert hook.take_titles() == [news("broke", 20), news("is fixed", 24)]

    # A break that is over before its mute ends is never announced; one that outlasts it is announced then.
    team.configure(notify=hook.url, mute=[{"repro": "saving", "until": day(29), "reason": "being ported"}])
    assert team.night(25, "raise OSError('for one night')") == (0, "broken")
    assert team.night(26) == (0, "fixed")
    unchecked([27, 28])
    assert team.night(29, OTHER_BUG) == (0, "broken")
    assert "Muted until 2025-01-29: being ported" in (team.site / "index.html").read_text()
    assert (team.states, hook.take_titles(), team.pin) == ([("closed", 2)], [], nightly_version(28))
    assert team.night(30, OTHER_BUG) == (1, "broken")
    assert team.night(31, OTHER_BUG) == (0, "broken")
    assert (hook.take_titles(), team.pin) == ([news("broke", 29)], nightly_version(28))
    assert team.states == [("closed", 2), ("open", 0)]
    assert nightly_version(24) in team.comments(1)[1]
    assert "something else" in team.issues[1]["body"]
