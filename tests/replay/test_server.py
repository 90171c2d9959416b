import hashlib
import subprocess
import sys
from datetime import date

import pytest
import requests
from pypi_simple import ProjectPage

from tests.support import replay_server
from tests.support.replay_server import ReplayServer

UNLISTED = "cpu/torch-2.0.0.dev20230111%2Bcpu.replay-py3-none-any.whl"


@pytest.fixture
def server(replay):
    with ReplayServer(replay, listed=3) as running:
        yield running


@pytest.fixture
def content(replay):
    return b"".join(replay.wheel(date(2023, 1, 11)).chunks())


def test_only_the_newest_are_listed_with_links_to_a_second_host(server):
    links = ProjectPage.from_html("torch", requests.get(f"{server.url}/cpu/torch/").text).packages
    assert [link.version for link in links] == [f"2.0.0.dev202301{day}+cpu.replay" for day in (27, 28, 29)]
    assert "%2B" in links[0].url and not links[0].url.startswith(server.url)
    assert (
        hashlib.sha256(requests.get(links[0].metadata_url).content).hexdigest() == links[0].metadata_digests["sha256"]
    )


def test_an_unlisted_wheel_still_downloads(server, content):
    assert requests.head(f"{server.url}/{UNLISTED}").headers["Content-Length"] == str(len(content))
    assert not server.downloaded
    assert requests.get(f"{server.url}/{UNLISTED}").content == content
    assert server.downloaded == {"torch-2.0.0.dev20230111+cpu.replay-py3-none-any.whl"}


@pytest.mark.parametrize("path", [UNLISTED.replace("%2B", "+"), UNLISTED.replace("0111", "0125"), "cu126/torch/"])
def test_what_is_not_there_is_forbidden(server, path):
    assert requests.get(f"{server.url}/{path}").status_code == 403


@pytest.mark.parametrize(
    ("header", "status", "part"),
    [
        ("0-0", 206, slice(1)),
        ("77-3000", 206, slice(77, 3001)),
        ("500-", 206, slice(500, None)),
        ("-22", 206, slice(-22, None)),
        ("9999999-", 416, slice(0)),
    ],
)
def test_ranges(server, content, header, status, part):
    answer = requests.get(f"{server.files_url}/{UNLISTED}", headers={"Range": f"bytes={header}"})
    assert (answer.status_code, answer.content) == (status, content[part])


def test_the_bandwidth_limit_is_shared(monkeypatch):
    waits = []
    monkeypatch.setattr(replay_server, "time", type("Clock", (), {"monotonic": lambda: 100.0, "sleep": waits.append}))
    link = replay_server._Link(mbit_per_second=8)
    assert [len(b"".join(link.carry(bytes(500_000)))) for _ in range(2)] == [500_000] * 2
    assert waits[-1] == pytest.approx(1 - link.CATCH_UP)


def test_uv_installs_from_it(server, tmp_path):
    options = ["--no-config", "--no-cache", "--python", sys.executable, "--target", tmp_path, "--prerelease=allow"]
    install = [sys.executable, "-m", "uv", "pip", "install", *options, "--default-index", f"{server.url}/cpu", "torch"]
    subprocess.run(install, check=True, env={})
    assert "2.0.0.dev20230129+cpu.replay" in (tmp_path / "torch/version.py").read_text()
