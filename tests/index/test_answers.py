"""What an index may answer in place of a page or a wheel, and what is then said."""

import base64
import errno
import hashlib
import os
import shutil
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bisector.index.download import Download
from bisector.index.http import Http, without_credentials
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UnreachableError, UsageError
from bisector.model.events import ignore
from bisector.projects.torch.index import open_index
from bisector.replay.download import download_wheel

NAME = "torch-2.13.0+cpu-py3-none-any.whl"
PAGE = f'<a href="/{NAME}">x</a>'.encode()
CUT, DROPPED = "cut", "dropped"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """The server's answers are given in turn, and the last one from then on."""
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        self.server.logins.append(self.headers["Authorization"])
        if answer == DROPPED:
            return
        body = answer if isinstance(answer, bytes) else b"half"
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Length", str(len(body) * (2 if answer == CUT else 1)))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.logins, made.url = [], f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def http():
    with closing(Http()) as made:
        yield made


@pytest.mark.parametrize("kind", ["url", "pypi"])
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (403, "it answered HTTP 403"),
        (404, "it answered HTTP 404"),
        (401, "cannot be read: HTTP 401"),
        (b"<html><a href='/sso'>Log in</a></html>", "its page lists no wheel, as a login page would"),
        (b"", "its page lists no wheel, as a login page would"),
        (b'{"error": "log in"}', "its JSON is not a list of files"),
        (PAGE.replace(b"<a", b"<a data-yanked"), "every wheel on its page is yanked"),
    ],
)
def test_a_page_that_lists_nothing_says_why(server, http, monkeypatch, kind, answer, said):
    server.answers = [answer]
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    source, variant = (server.url, "cpu") if kind == "url" else ("pypi", "default")
    assert open_index(source, "--flag", http).listing_trouble("torch", variant).endswith(said)


def test_an_empty_folder_and_none_say_why(http, tmp_path):
    assert "no cpu wheel of torch" in open_index(str(tmp_path), "--flag", http).listing_trouble("torch", "cpu")
    assert "`none`" in open_index("none", "--flag", http).listing_trouble("torch", "cpu")


@pytest.mark.parametrize("first", [503, 429, CUT, DROPPED])
def test_a_passing_fault_is_no_trouble(server, http, first):
    server.answers = [first, PAGE]
    assert open_index(server.url, "--flag", http).listing_trouble("torch", "cpu") is None


@pytest.mark.parametrize("answer", [CUT, DROPPED])
def test_a_broken_connection_is_told_in_words(server, http, tmp_path, answer):
    server.answers = [answer]
    words = "the connection closed before the response was complete"
    with pytest.raises(UnreachableError, match=words):
        http.read(server.url)
    with pytest.raises(MachineError, match=words):
        Download(Wheel(NAME, server.url), tmp_path / "part", http, ignore, Cancel()).fetch([server.url])


@pytest.mark.parametrize(("number", "said"), [(errno.ENOSPC, "The disk is full"), (errno.EACCES, "Permission denied")])
def test_a_failed_copy_of_a_tree_is_told_by_its_cause(tmp_path, number, said):
    def refuse(source, target):
        raise OSError(number, os.strerror(number), source, None, target)

    with pytest.raises(shutil.Error) as caught:
        shutil.copytree(Path(__file__).parent, tmp_path / "copy", copy_function=refuse)
    message = str(MachineError.from_os_error(caught.value))
    assert said in message and str(tmp_path / "copy") in message and "[(" not in message


@pytest.mark.parametrize("login", ["me@corp.test:sesame", "me%40corp.test:sesame", "me:ses@me", "me@corp.test:ses@me"])
def test_a_login_may_hold_an_at_sign(server, http, login):
    server.answers = [PAGE]
    index = open_index(server.url.replace("//", f"//{login}@"), "--flag", http)
    (offer,) = index.wheels("torch", "cpu")
    assert (index.name, offer.wheel.url) == (server.url, f"{server.url}/{NAME.replace('+', '%2B')}")
    assert server.logins == ["Basic " + base64.b64encode(login.replace("%40", "@").encode()).decode()]
    assert without_credentials(f"at https://{login}@host/a@b, me@corp") == "at https://host/a@b, me@corp"


@pytest.mark.parametrize("mark", "/?#[")
def test_a_password_that_breaks_the_url_is_refused_and_not_shown(http, mark):
    with pytest.raises(UsageError, match=r"URL http://127\.0\.0\.1:9/whl is malformed.*percent-encode"):
        open_index(f"http://me@corp:open{mark}sesame@127.0.0.1:9/whl", "--flag", http)


def test_the_replay_takes_a_cpu_wheel_from_wherever_pip_looks(server, monkeypatch, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / NAME.replace("+cpu", "")).write_text("the larger build")
    server.answers = [PAGE, 503, b"the CPU build"]
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "empty").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.url)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    wheel = download_wheel("pypi", tmp_path, ignore)
    assert (wheel.name, wheel.read_text()) == (NAME, "the CPU build")


def test_the_replay_refuses_a_wheel_with_another_hash(server, tmp_path):
    server.answers = [PAGE.replace(b".whl", f".whl#sha256={hashlib.sha256(b'a').hexdigest()}".encode()), b"b"]
    with pytest.raises(MachineError, match="SHA-256"):
        download_wheel(server.url, tmp_path, ignore)
    assert list(tmp_path.iterdir()) == []
