"""What each command prints with `--json`, and the files that it writes."""

import json
import re
import signal
import sys
import time
import xml.etree.ElementTree as ET
from contextlib import closing
from pathlib import Path

import pytest
import requests

from tests.released.fields import BUILD, COMMIT, FAILURE, PROBE, RESULT, assert_fields
from tests.support.commits import FAIL, Upstream, core
from tests.support.nights import TODAY, YESTERDAY, write_config
from tests.support.world import BUG, World, day, finish, nightly_version

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
LOG = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    save()\nOSError: {}\n'


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A world, the result of its one search, and the guilty commit."""
    with closing(World(tmp_path_factory.mktemp("searched"))) as world:
        upstream = Upstream(world)
        upstream.nightly(1)
        guilty = upstream.land("Check the storage", core(FAIL))
        upstream.nightly(2)
        yield world, upstream.bisect("--out", world.root / "out"), guilty


def test_the_result_has_its_fields(searched):
    _, result, _ = searched
    assert_fields(result, RESULT)
    assert_fields(result["before"], BUILD)
    assert_fields(result["after"], BUILD)
    assert_fields(result["failure"], FAILURE)
    assert_fields(result["failure"]["frames"][0], "file line function code")
    assert_fields(result["cause"], "kind summary files diff dependency compare_url git_bisect")
    assert_fields(result["cause"], "changed_python changed_native changed_dependencies")
    assert_fields(result["culprit"], COMMIT)
    assert_fields(result["suspects"][0], f"{COMMIT} why")
    assert_fields(result["machine"], "runtime device variant python image collect_env")
    assert_fields(result["probes"][0], PROBE)
    assert_fields(result["experiments"][0], PROBE)
    assert_fields(result["repro"], "name description issue sources commands")


def test_the_result_says_what_was_found(searched):
    _, result, guilty = searched
    assert [result[name] for name in ("schema", "direction", "level", "reason")] == [1, "regression", "commit", None]
    assert [result["after"][name] for name in ("version", "date", "commit")] == [
        nightly_version(2),
        str(day(2)),
        guilty,
    ]
    assert (result["failure"]["kind"], result["failure"]["type"]) == ("exception", "RuntimeError")
    assert (result["cause"]["kind"], result["cause"]["files"]) == ("python", ["torch/core.py"])
    assert (result["culprit"]["commit"], result["culprit"]["pr"]) == (guilty, 102)
    assert [result["machine"][name] for name in ("runtime", "device", "python")] == ["local", "cpu", PYTHON]
    assert result["timeline"] == [nightly_version(1), nightly_version(2)]
    assert result["command"].startswith("bisect run ")


def test_out_holds_the_result_the_reports_and_the_logs(searched):
    world, result, _ = searched
    out = world.root / "out"
    assert json.loads((out / "result.json").read_text()) == result == world.bisect("report", "--json").json
    logs = next(probe["logs"] for probe in result["probes"] if probe["verdict"] == "fail")
    assert "not resizable" in "".join((out / path).read_text() for path in logs.values())
    for name in ("report.md", "report.html"):
        assert "not resizable" in (out / name).read_text()


def test_post_previews_opens_an_issue_and_comments(searched, standin):
    world, result, _ = searched
    repo, token = standin.new_repo(), standin.environment()
    preview = world.bisect("post", repo, "--dry-run", "--json", **token).json
    assert (preview["run"], "not resizable" in preview["text"], standin.writes) == (result["id"], True, [])
    posted = world.bisect("post", repo, "--run", result["id"], "--label", "regression", "--json", **token).json
    (issue,) = standin.issues(repo)
    assert (posted["run"], posted["url"], issue["labels"][0]["name"]) == (result["id"], issue["html_url"], "regression")
    assert world.bisect("post", f"{repo}#1", **token).code == 0
    assert len(standin.comments(repo, 1)) == 1


def test_a_metric_result(world):
    for number, milliseconds in ((1, 10), (2, 30)):
        world.nightly(number, f"print('REPRO_METRIC step_ms={milliseconds}')")
    result = world.run(world.repro(good=1, bad=2, metric={"name": "step_ms", "threshold": 20})).json
    assert [result["metric"][name] for name in ("name", "worse", "before", "after")] == ["step_ms", "higher", 10, 30]
    assert result["failure"]["kind"] == "metric"
    assert {probe["metric"] for probe in result["probes"]} == {10, 30}


def test_a_dry_run_shows_the_plan_for_the_variant_and_python_asked_for(world):
    for variant in ("cpu", "cu126"):
        world.nightlies(2, first_bad=2, variant=variant)
    plan = world.run(world.repro(good=1, bad=2), "--dry-run", "--variant", "cu126", "--python", PYTHON)
    assert_fields(plan.json, "direction builds machine downloads download_bytes notes")
    assert_fields(plan.json["machine"], "runtime device variant python")
    assert (plan.code, plan.json["builds"]) == (0, [nightly_version(number, variant="cu126") for number in (1, 2)])
    assert not list(world.home.glob("runs/*"))


def test_try_marks_each_change_and_exits_1_unless_all_pass(world):
    world.nightlies(2, first_bad=2)
    outcome = world.bisect("try", world.repro(), f"{day(1)}..{day(2)}", "--json")
    assert_fields(outcome.json, "probes folder notes")
    good, bad = outcome.json["probes"]
    assert_fields(bad, f"{PROBE} failure changed_from")
    assert_fields(bad["failure"], FAILURE)
    assert (outcome.code, good["verdict"], bad["verdict"], bad["changed_from"]) == (1, "pass", "fail", good["version"])
    assert world.bisect("try", world.repro(), day(1)).code == 0


def test_builds_lists_nightlies_releases_and_windows(world):
    world.nightlies(3, first_bad=2)
    world.release("2.6.0")

    def listed(*arguments, **variables):
        builds = world.bisect("builds", "--json", *arguments, **variables).json["builds"]
        assert_fields(builds[0], "version date python variant wheel cached")
        return [build["version"] for build in builds]

    nights = [nightly_version(number) for number in (1, 2, 3)]
    assert listed("--nightly-index", world.nightly_dir, BISECT_NIGHTLY_INDEX="none") == nights
    assert listed("--releases", "--release-index", world.release_dir, BISECT_RELEASE_INDEX="none") == ["2.6.0"]
    assert listed(f"{day(1)}..{day(2)}") == nights[:2]
    assert listed("--from", day(2), "--to", day(3)) == nights[1:]


def test_cache_keeps_a_boundary_until_all_is_pruned(world):
    world.nightlies(2, first_bad=2)
    world.run(world.repro(good=1, bad=2))
    kept = world.bisect("cache", "prune", "--to", "1k", "--json").json
    assert_fields(kept, "folder bytes limit freed builds")
    assert len(kept["builds"]) == 2
    assert_fields(kept["builds"][0], "wheel last_used kept_for")
    emptied = world.bisect("cache", "prune", "--all", "--json").json
    assert (emptied["builds"], emptied["freed"] > 0) == ([], True)


def test_doctor_lists_its_checks(world):
    outcome = world.bisect("doctor", "--json")
    assert_fields(outcome.json["checks"][0], "name state detail")
    states = {check["name"]: check["state"] for check in outcome.json["checks"]}
    assert_fields(states, "runtime GPUs disk database nightlies releases packages repository GitHub")
    assert (outcome.code, states["runtime"], states["database"]) == (0, "ok", "ok")


def test_explain_names_the_failure_and_a_fault_of_the_machine(world):
    (world.root / "run.log").write_text(LOG.format("[Errno 28] No space left on device"))
    outcome = world.bisect("explain", "run.log", "--json")
    (failure,) = outcome.json["failures"]
    assert_fields(failure, FAILURE)
    assert_fields(outcome.json["machine_fault"], "id advice")
    assert (outcome.code, failure["type"], failure["frames"][0]["file"]) == (0, "OSError", "train.py")


def test_init_writes_a_template_or_a_draft_and_overwrites_nothing(world):
    assert [world.bisect("init", "blank").code for _ in range(2)] == [0, 2]
    assert {"repro.yaml", "repro.py"} <= {path.name for path in (world.root / "blank").iterdir()}
    (world.root / "issue.md").write_text("It fails:\n\n```python\nimport torch\ntorch.save(1, 'x')\n```\n")
    assert world.bisect("init", "draft", "--from-issue", "issue.md").code == 0
    assert "torch.save(1, 'x')" in (world.root / "draft/repro.py").read_text()


def test_nightly_exits_1_once_for_a_regression(world, standin):
    repo, token = standin.new_repo(), standin.environment()
    config, junit = write_config(world, world.repro(stem="saving"), github={"repo": repo}), world.root / "junit.xml"
    world.nightly(YESTERDAY)
    green = world.bisect("nightly", config, "--json", **token)
    assert (green.code, green.json["repros"][0]["state"]) == (0, "passing")

    world.nightly(TODAY, BUG)
    preview = world.bisect("nightly", config, "--dry-run", "--junit", junit, "--json", **token)
    assert (preview.code, preview.json["posts"][0]["action"], standin.writes) == (1, "open", [])
    assert ET.parse(junit).find(".//testcase[@name='saving']/failure") is not None

    red = world.bisect("nightly", config, "--json", **token)
    assert_fields(red.json, "schema message exit_code repros posts notes errors site")
    (repro,), (post,), (issue,) = red.json["repros"], red.json["posts"], standin.issues(repo)
    assert_fields(repro, "name key state new ran version message last_good regression issue")
    assert_fields(repro["regression"], "before after exact run failure fingerprint api_error fix")
    assert_fields(repro["regression"]["after"], "version date python variant")
    assert_fields(repro["regression"]["failure"], "kind type message rank")
    assert_fields(post, "action title url text")
    assert (red.code, red.json["exit_code"], repro["state"], repro["new"]) == (1, 1, "broken", True)
    assert (repro["last_good"], repro["version"]) == (nightly_version(YESTERDAY), nightly_version(TODAY))
    assert (post["action"], post["url"], repro["issue"]) == ("opened", issue["html_url"], issue["html_url"])
    assert "saving" in Path(red.json["site"], "index.html").read_text()
    assert world.bisect("nightly", config, **token).code == 0


def test_serve_answers_on_its_routes_and_stops_with_0(world):
    world.nightly(TODAY)
    config = write_config(world, world.repro(stem="saving"))
    process = world.start("serve", config, "--host", "127.0.0.1", "--port", 0, "--retry", "1h")
    url = next(found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))
    while not (health := requests.get(url + "healthz", timeout=60).json())["last_check"]:
        time.sleep(0.1)
    assert_fields(health, "status checking last_check next_check")
    assert_fields(health["last_check"], "ended exit_code")
    assert requests.get(url + "health", timeout=60).json()["status"] == "ok"
    assert "saving" in requests.get(url, timeout=60).text
    process.send_signal(signal.SIGTERM)
    assert finish(process).code == 0
