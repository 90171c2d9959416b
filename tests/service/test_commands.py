import json
import re
import signal
import time
import xml.etree.ElementTree as ET

import psutil
import requests

from tests.support.nights import TODAY, YESTERDAY
from tests.support.world import BUG, day, finish, nightly_version


def test_nightly_from_a_dry_run_to_two_overlapping_runs(team):
    world, variables = team.world, {**team.forge.environment(), "API_KEY": "hunter2-hunter2"}
    team.repro("saving", "print(os.environ['API_KEY'], os.environ)\ntorch.work()", secrets=["API_KEY"])
    team.configure(depth="commit")
    world.nightly(YESTERDAY)
    without_token = world.bisect("nightly", team.config)
    assert without_token.code == 3 and "needs a token" in without_token.err
    assert world.bisect("nightly", team.config, **variables).code == 0

    world.nightly(TODAY, BUG)
    summary, junit = world.root / "summary.md", world.root / "out" / "junit.xml"
    dry = world.bisect("nightly", team.config, "--dry-run", "--junit", junit, GITHUB_STEP_SUMMARY=summary, **variables)
    assert dry.code == 1 and f"Would open: saving: regression in torch {nightly_version(TODAY)}" in dry.out
    assert team.forge.writes == []
    assert "not resizable" in ET.parse(junit).find(".//testcase[@name='saving']/failure").get("message")
    assert "| `saving` | broken (new) |" in summary.read_text()

    both = [world.start("nightly", team.config, "--json", **variables) for _ in range(2)]
    outcomes = sorted(map(finish, both), key=lambda outcome: outcome.code)
    assert [outcome.code for outcome in outcomes] == [0, 1]
    (repro,) = outcomes[1].json["repros"]
    assert (repro["state"], repro["regression"]["after"]["version"]) == ("broken", nightly_version(TODAY))
    assert [issue["html_url"] for issue in team.issues] == [repro["issue"]]
    assert "torch/core.py" in team.issues[0]["body"].partition("### Cause")[2]
    assert team.issues[0]["title"].endswith(", from torch.core.work")
    assert ">torch.core.work<" in (team.site / "index.html").read_text()
    written = [path for folder in (team.site, world.home / "runs") for path in folder.rglob("*") if path.is_file()]
    everything = json.dumps(team.issues) + "".join(path.read_text() for path in written)
    assert "hunter2" not in everything and variables["GITHUB_TOKEN"] not in everything


def until(condition):
    while not (result := condition()):  # the test's time limit ends a wait in vain
        time.sleep(0.05)
    return result


def test_serve_catches_up_picks_up_a_late_nightly_and_stops_cleanly_during_a_run(team):
    world = team.world
    team.repro("waits", f"import time\ncount()\ntime.sleep(600 if day == {day(TODAY).day} else 0)")
    team.configure(schedule="0 0 29 2 *")
    world.nightly(YESTERDAY)
    process = world.start("serve", team.config, "--port", 0, "--retry", "0.2s", **team.forge.environment())
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0]
        assert until(lambda: requests.get(url + "healthz", timeout=60).json()["last_check"])["exit_code"] == 0
        assert "1 passing" in requests.get(url, timeout=60).text
        world.nightly(TODAY)
        until((world.root / f"waits.py.{day(TODAY).day}").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert finish(process).code == 0
    finally:
        process.kill()
    assert children and not [each for each in children if each.is_running() and each.status() != "zombie"]
