import base64
import csv
import hashlib
import io
import re
import subprocess
import sys
import tarfile
import zipfile
from datetime import date, timedelta

import pytest

from bisector.replay.folder import Replay
from bisector.replay.plan import FEWEST_NIGHTS, ReplayPlan, version_of

BAD = date(2023, 1, 14)
GOOD = date(2023, 1, 13)


def opened(replay, day):
    return zipfile.ZipFile(io.BytesIO(b"".join(replay.wheel(day).chunks())))


def python_of(git, commit):
    with tarfile.open(fileobj=io.BytesIO(git("archive", commit, "torch"))) as files:
        return {file.name: files.extractfile(file).read() for file in files if file.name.endswith(".py")}


def behaviour(folder):
    ran = subprocess.run([sys.executable, "-BSc", "import torch"], cwd=folder, capture_output=True, text=True)
    return "broken" if ran.returncode else ran.stdout.strip()


def test_missing_and_broken_days_stay_clear_of_the_boundary_and_the_ends():
    for nights in range(FEWEST_NIGHTS, 200):
        plan = ReplayPlan.of(nights)
        taken = {plan.days[0], plan.days[-1]} | {plan.first_bad + timedelta(step) for step in (-2, -1, 0, 1)}
        assert len({plan.missing, plan.broken} - taken) == 2
        assert len(plan.published) == nights - 1


def test_each_night_behaves_as_planted(replay, tmp_path):
    seen = {}
    for day in replay.listing.values():
        opened(replay, day).extractall(tmp_path / str(day))
        seen[day.day] = behaviour(tmp_path / str(day))
    assert seen == {day: "fine" if day < 14 else "bug" for day in range(11, 30) if day != 25} | {19: "broken"}


def test_only_the_planted_commit_changes_the_behaviour(replay, git, tmp_path):
    commits = git("rev-list", "--reverse", f"{replay.hashes.main[GOOD]}..{replay.hashes.main[BAD]}").decode().split()
    seen = []
    for commit in commits:
        for name, content in python_of(git, commit).items() | {("torch/version.py", b"")}:
            (tmp_path / commit / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / commit / name).write_bytes(content)
        seen.append(behaviour(tmp_path / commit))
    culprit = commits.index(replay.planted()["commit"])
    assert len(commits) >= 40
    assert seen == ["fine"] * culprit + ["bug"] * (len(commits) - culprit)


def test_a_wheel_holds_the_python_of_the_commit_that_it_names(replay, git):
    for day in replay.listing.values():
        wheel = opened(replay, day)
        python = {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".py")}
        stamp = {}
        exec(python.pop("torch/version.py"), stamp)
        subject = git("log", "-1", "--format=%s", stamp["git_version"]).decode().strip()
        main = re.fullmatch(rf"{day} nightly release \(([0-9a-f]{{40}})\)", subject)[1]
        assert stamp["__version__"] == f"2.0.0.dev{day:%Y%m%d}+cpu.replay"
        assert python == python_of(git, main) == python_of(git, stamp["git_version"])


def test_the_history_is_shaped_like_pytorchs(replay, git):
    night = f"{replay.hashes.main[GOOD]}..{replay.hashes.main[BAD]}"
    log = git("log", "--format=%B", night).decode()
    title, reverted = re.search(r'Revert "(.*)"\n\nThis reverts commit (\w{40})\.', log).groups()
    assert git("log", "-1", "--format=%s", reverted).decode().strip() == title
    assert log.splitlines().count(title) == 2
    assert log.count("Pull Request resolved: ") == int(git("rev-list", "--count", night)) - 1
    for path in ("torch/_utils.py", "torch/serialization.py", "aten", "torch/csrc"):
        assert git("log", "--oneline", night, "--", path)
    assert int(git("rev-list", "--count", "nightly")) == 19
    assert git("status", "--porcelain") == b""


def test_the_same_wheel_gives_the_same_replay_whatever_the_users_git_settings(replay, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    again = Replay(replay.source, replay.plan, tmp_path / "pytorch")
    assert again.planted() == replay.planted()
    assert list(again.wheel(BAD).chunks()) == list(replay.wheel(BAD).chunks())
    assert not (tmp_path / "elsewhere").exists()


def test_record_and_metadata_describe_the_new_wheel(replay):
    wheel = opened(replay, BAD)
    info = f"torch-{version_of(BAD)}.dist-info"
    rows = {row[0]: row[1:] for row in csv.reader(wheel.read(f"{info}/RECORD").decode().splitlines())}
    assert sorted(rows) == sorted(wheel.namelist())
    assert rows.pop(f"{info}/RECORD") == ["", ""]
    for name, row in rows.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode().rstrip("=")
        assert row == [f"sha256={digest}", str(len(wheel.read(name)))]
    metadata = wheel.read(f"{info}/METADATA").decode()
    assert f"\nVersion: {version_of(BAD)}\n" in metadata
    assert "triton" not in metadata and "Requires-Dist: optree" in metadata
    assert not any("2.13.0" in name for name in rows)


@pytest.mark.parametrize("installer", [["pip", "install"], ["uv", "pip", "install", "--python", sys.executable]])
def test_installers_accept_a_wheel(replay, tmp_path, installer):
    wheel = tmp_path / replay.source.filename(version_of(BAD))
    replay.wheel(BAD).write(wheel)
    options = ["--isolated", "--no-index", "--no-cache-dir", "--target", tmp_path / "site", wheel]
    subprocess.run([sys.executable, "-m", *installer, *options], check=True)
    assert behaviour(tmp_path / "site") == "bug"
    assert (tmp_path / "site/torch/bin/tool").stat().st_mode & 0o100
