"""Reading histories, and the managed partial clone."""

import base64
import http.server
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bisector.git import command as git_runner
from bisector.git.command import RepositoryError
from bisector.git.repository import Repository
from bisector.model.cancel import Cancel
from bisector.model.errors import CancelledError
from bisector.store import Database
from tests.support.commits import Upstream, git
from tests.support.watching import processes_naming


@pytest.fixture
def upstream(world):
    return Upstream(world)


@pytest.fixture
def opened(world):
    with Database(world.root / "facts.sqlite") as database:
        yield lambda source, cancel=None: Repository(
            str(source), world.home / "pytorch", database, Cancel() if cancel is None else cancel
        )


@pytest.fixture
def silent_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/pytorch"


def managed_clone(world):
    (clone,) = (path.parent for path in world.home.glob("pytorch/*/HEAD"))
    return clone


def test_the_managed_clone_deepens_as_needed_and_takes_only_the_files_asked_for(world, upstream, opened):
    old = upstream.head
    upstream.routine(70)
    repository = opened(upstream.url)
    assert upstream.head in repository.message(upstream.cut(2))
    history = repository.history(old, upstream.head)
    assert (history.start, len(history.commits), history.commits[-1].pr) == (old, 70, 171)
    (edit,) = history.commits[-1].edits.values()
    assert repository.files([edit.new]) == {edit.new: b"LIMIT = 70\n"}
    kinds = git(managed_clone(world), "cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").split()
    assert kinds.count("blob") == 1


def test_the_managed_clone_outlives_a_killed_git_and_serves_several_at_once(world, upstream, opened):
    old = upstream.head
    opened(upstream.url).message(old)
    for name in ("shallow.lock", "config.lock"):
        (managed_clone(world) / name).touch()
    ends = [upstream.land("More", {"torch/more.py": str(number)}) for number in range(3)]
    with ThreadPoolExecutor() as pool:
        histories = list(pool.map(lambda new: opened(upstream.url).history(old, new), ends))
    assert [len(history.commits) for history in histories] == [1, 2, 3]


def test_builds_on_two_branches_start_from_the_merge_base(upstream, opened):
    base = upstream.head
    old = upstream.land("Only on the old branch", {"torch/picked.py": "1"})
    upstream.head = base
    new = upstream.land("Only on the new branch", {"torch/with space.py": "2"})
    history = opened(upstream.folder).history(old, new)
    assert (history.start, history.detour["torch/picked.py"].new) == (base, None)
    assert [list(commit.edits) for commit in history.commits] == [["torch/with space.py"]]


def test_a_shallow_clone_with_a_gap_gives_no_history(world, upstream, opened):
    old = upstream.head
    git(upstream.folder, "branch", "old")
    upstream.routine(3)
    git(world.root, "clone", "--quiet", "--depth=2", "--no-single-branch", upstream.url, "shallow")
    with pytest.raises(RepositoryError, match="no unbroken line of"):
        opened(world.root / "shallow").history(old, upstream.head)


def test_what_is_wrong_with_a_source_is_said(world, upstream, opened, monkeypatch):
    sources = {
        world.root / "absent": "no such folder",
        world.nightly_dir: "not a git repository",
        upstream.folder: "does not hold 111111111111",
        upstream.url: "not our ref",
    }
    for source, words in sources.items():
        with pytest.raises(RepositoryError, match=words):
            opened(source).message("1" * 40)
    monkeypatch.setenv("PATH", str(world.nightly_dir))
    with pytest.raises(RepositoryError, match="not installed"):
        opened(upstream.folder).message(upstream.head)


def test_a_silent_server_meets_the_time_limit(opened, silent_url, monkeypatch):
    monkeypatch.setattr(git_runner, "TIME_LIMIT", 1.0)
    with pytest.raises(RepositoryError, match="no answer in 1 s"):
        opened(silent_url).message("1" * 40)


def test_the_budget_ends_a_fetch(opened, silent_url):
    cancel = Cancel()
    threading.Timer(0.3, cancel.set).start()
    with pytest.raises(CancelledError):
        opened(silent_url, cancel).message("1" * 40)


def test_a_server_that_is_long_silent_before_its_pack_is_waited_for(upstream, opened):
    commit = upstream.land("The newest", {"torch/core.py": "pass\n"})
    pauses = [23]

    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, _, query = self.path.partition("?")
            request = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            request |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_PROTOCOL": "version=2"}
            served = {"GIT_PROJECT_ROOT": str(upstream.folder), "GIT_HTTP_EXPORT_ALL": "1", "PATH": os.environ["PATH"]}
            reply = subprocess.check_output(["git", "http-backend"], input=body, env=request | served)
            before, pack, rest = reply.partition(b"packfile\n")
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + before + pack)
            time.sleep(pauses.pop() if pack and pauses else 0)
            self.wfile.write(rest)

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        message = opened(f"http://127.0.0.1:{server.server_port}/.git").message(commit)
        server.shutdown()
    assert message.startswith("The newest") and not pauses


def test_nobody_is_asked_for_a_password(world, opened, monkeypatch):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    asker = world.root / "ask"
    asker.write_text(f"#!/bin/sh\ntouch {world.root}/asked\n")
    asker.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(asker))
    with http.server.HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(RepositoryError, match="prompts disabled"):
            opened(f"http://127.0.0.1:{server.server_port}/pytorch").message("1" * 40)
        server.shutdown()
    assert not (world.root / "asked").exists()


def test_a_token_reaches_the_server_and_no_command_line(opened):
    seen = []

    class Watching(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers["Authorization"], processes_naming("t0ps3cret")))
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Watching) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(RepositoryError) as raised:
            opened(f"http://me%40corp:t0ps3cret@127.0.0.1:{server.server_port}/pytorch").message("1" * 40)
        server.shutdown()
    assert seen == [("Basic " + base64.b64encode(b"me@corp:t0ps3cret").decode(), [])]
    assert "t0ps3cret" not in str(raised.value)
