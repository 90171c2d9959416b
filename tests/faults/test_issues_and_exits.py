"""One issue for each finding, one state for each project, and an exit code that does not depend on a reader."""

import json
import os
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing, suppress
from urllib.parse import quote

import pytest

from bisector.service.issues import read_hidden_state
from tests.support.commits import Upstream
from tests.support.nights import TODAY, YESTERDAY, write_config
from tests.support.world import BUG, nightly_version

GENERIC = "raise AssertionError('Tensor-likes are not close!')"


@pytest.fixture
def repo(world, standin):
    world.variables |= standin.environment()
    return standin.new_repo()


def night(world, number, work="pass", **options):
    world.nightly(number, work, **options)
    return world.bisect("nightly", world.root / "nightly.yml", "--json")


@pytest.mark.parametrize(("bug", "by_a_person"), [(GENERIC, True), (BUG, True), (GENERIC, False)])
def test_a_new_boundary_after_a_fix_is_a_new_finding(world, standin, repo, bug, by_a_person):
    write_config(world, world.repro(), github={"repo": repo})
    night(world, TODAY - 3)
    night(world, TODAY - 2, bug)
    if by_a_person:
        standin.call("person", "PATCH", f"/repos/{repo}/issues/1", state="closed")
    night(world, YESTERDAY)
    (before,) = standin.issues(repo)
    outcome = night(world, TODAY, bug)
    old, new = standin.issues(repo)
    assert (old, new["state"], outcome.code) == (before, "open", 1)
    assert new["title"].endswith(nightly_version(TODAY)) and outcome.json["repros"][0]["issue"] == new["html_url"]


def test_two_commits_of_one_night_with_one_generic_message_get_an_issue_each(world, standin, repo):
    names = ("add", "mul")
    upstream = Upstream(world, {f"torch/{name}.py": "VALUE = 1\n" for name in names})
    script = "import torch.{0}\nif torch.{0}.VALUE != 1:\n    " + GENERIC
    repros = [world.repro(script.format(name), stem=name) for name in names]
    config = write_config(world, *repros, depth="commit", github={"repo": repo})
    upstream.nightly(YESTERDAY)
    world.bisect("nightly", config)
    commits = [upstream.land(f"Change {name}", {f"torch/{name}.py": "VALUE = 2\n"})[:12] for name in names]
    upstream.nightly(TODAY)
    assert world.bisect("nightly", config, "--pytorch-repo", upstream.folder).code == 1
    named = [[commit for commit in commits if f"is commit {commit}" in each["body"]] for each in standin.issues(repo)]
    assert named == [commits[:1], commits[1:]]


def test_one_bug_has_one_issue_though_a_repro_has_no_verdict_on_the_night_before(world, standin, repo):
    skips = f"import sys, torch\nif torch.__version__ == {nightly_version(YESTERDAY)!r}: sys.exit(125)\ntorch.work()"
    write_config(world, world.repro(skips, stem="a"), world.repro(stem="b"), github={"repo": repo})
    night(world, TODAY - 2)
    night(world, YESTERDAY)
    assert night(world, TODAY, BUG).code == 1
    titles = [issue["title"] for issue in standin.issues(repo)]
    assert titles == [f"b and 1 more: regression in torch {nightly_version(TODAY)}"]


def project(world, name, code, repo):
    folder = world.root / name
    folder.mkdir()
    (folder / "repro.yaml").write_text(json.dumps({"code": code, "launcher": "python"}))
    (folder / "nightly.yml").write_text(json.dumps({"repros": "repro.yaml", "depth": "nightly", "github": repo}))
    return folder


def brief(world, folder):
    outcome = world.bisect("nightly", folder / "nightly.yml", "--json")
    return outcome.code, outcome.json["repros"][0]["state"]


def test_two_projects_with_one_config_text_have_a_state_each_and_a_copy_starts_from_its_original(world, standin, repo):
    one, other = project(world, "one", "import torch; torch.work()", repo), project(world, "two", "import torch", repo)
    world.nightly(YESTERDAY)
    world.nightly(TODAY, BUG)
    assert brief(world, one) == (1, "broken")
    issues = standin.issues(repo)
    assert [brief(world, each) for each in (other, one)] == [(0, "passing"), (0, "broken")]
    copy = shutil.copytree(one, world.root / "copy")
    assert brief(world, copy) == (0, "broken")
    assert standin.issues(repo) == issues
    shutil.copy(other / "repro.yaml", copy)
    assert [brief(world, each) for each in (copy, one)] == [(0, "unconfirmed"), (0, "broken")]


@pytest.mark.parametrize("redirection", [">&-", ">&- 2>&-", "", "2>&1"], ids=["closed", "both", "pipe", "one pipe"])
def test_output_that_nobody_reads_changes_no_exit_code_and_costs_no_post(world, standin, repo, redirection):
    def unread(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *world.command, *map(str, arguments)]
        with open(writer, "wb") as pipe:  # noqa: PTH123 (a descriptor)
            return subprocess.run(command, env=world.variables, cwd=world.root, stdout=pipe, check=False).returncode

    repro = world.repro(good=YESTERDAY, bad=TODAY)
    world.nightly(YESTERDAY)
    assert unread("nightly", write_config(world, repro)) == 0
    world.nightly(TODAY, BUG)
    assert unread("run", repro, "--depth", "nightly", "--confirm", 0, "--post", repo) == 0
    assert len(standin.issues(repo)) == 1


def stored_text(path):
    texts = []
    with closing(sqlite3.connect(path)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for value in (value for row in database.execute(f"SELECT * FROM {table}") for value in row):
                with suppress(TypeError, zlib.error):
                    value = zlib.decompress(value)
                texts.append(str(value))
    return "\n".join(texts)


def test_nothing_that_the_check_stores_shows_or_posts_holds_a_password_or_a_secret(world, standin, repo):
    secret = "hunter2/'quoted'\\tail"
    world.variables["API_KEY"] = f" {secret}\n"
    leaks = f"""import json, os, sys, torch, urllib.parse
key = os.environ['API_KEY'].strip()
forms = [key, repr(key), json.dumps(key), urllib.parse.quote(key), key[:3] + '\\x1b[1m' + key[3:], *sys.argv[1:]]
text = ' '.join([*forms, 'http://me@corp:swordfish@127.0.0.1:9/simple'])
if torch.__version__ == {nightly_version(YESTERDAY)!r}: raise RuntimeError('the first way ' + text)
if torch.__version__ == {nightly_version(TODAY)!r}: raise TypeError('the second way ' + text)
"""
    wheel = "lib @ http://me:swordfish@127.0.0.1:9/lib-1.0-py3-none-any.whl"
    repros = [
        world.repro(leaks, stem="leaks", secrets=["API_KEY"], args=[secret]),
        world.repro(stem="uninstallable", requirements=[wheel]),
        world.repro(stem="unset", secrets=["API_KEY"], setup=[f"echo {quote(secret)}; exit 1"]),
        world.repro(stem="wrong", requirements=[f"{wheel} ; not a marker"]),
    ]
    world.package("pip", "24.0")
    write_config(world, *repros, github={"repo": repo}, site="out/site", junit="out/junit.xml")
    outcomes = [night(world, number) for number in (TODAY - 2, YESTERDAY, TODAY)]
    assert [outcome.json["repros"][0]["state"] for outcome in outcomes] == ["passing", "broken", "changed"]
    (issue,) = standin.issues(repo)
    files = [path for folder in (world.root / "out", world.home / "runs") for path in folder.rglob("*")]
    places = {
        "the issue": json.dumps(issue) + repr(read_hidden_state(issue["body"])),
        "the output": "".join(outcome.out + outcome.err for outcome in outcomes),
        "the database": stored_text(world.home / "bisect.sqlite"),
        **{str(path): path.read_text() for path in files if path.is_file()},
    }
    assert "the second way" in places["the issue"] and "the second way" in places["the database"]
    assert [place for place, text in places.items() if "hunter2" in text or "swordfish" in text] == []
