import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from bisector.model.errors import MachineError
from bisector.projects.torch.index import PYTORCH_RELEASES
from bisector.replay.download import sources
from bisector.replay.folder import write_replay
from bisector.replay.plan import ReplayPlan

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def bisect_replay(tmp_path):
    def run(*arguments, cwd=CHECKOUT):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        variables |= {"BISECT_RELEASE_INDEX": "none", "PIP_CONFIG_FILE": os.devnull, "PYTHONPATH": str(CHECKOUT)}
        command = [sys.executable, "-m", "bisector", "replay", "--home", tmp_path / "home", *arguments]
        return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)

    return run


def test_it_writes_the_replay_and_prints_the_command(bisect_replay, make_wheel, tmp_path):
    folder = tmp_path / "my replay"
    ran = bisect_replay(folder, "--wheel", make_wheel())
    assert ran.returncode == 0
    assert shlex.split(ran.stdout) == [
        *("bisect", "run", "repros/local_state_dict.yaml"),
        *("--nightly-index", str(folder / "index"), "--pytorch-repo", str(folder / "pytorch")),
    ]
    assert "not PyTorch's history" in ran.stderr
    planted = json.loads((folder / "replay.json").read_text())
    assert (planted["day"], planted["broken"], planted["missing"]) == ("2023-01-14", "2023-01-19", "2023-01-25")
    names = [f"torch-2.0.0.dev202301{day}+cpu.replay-py3-none-any.whl" for day in range(11, 30) if day != 25]
    assert sorted(path.name for path in (folder / "index").iterdir()) == names


def test_it_replaces_an_earlier_replay_and_keeps_the_users_files(bisect_replay, make_wheel, tmp_path):
    folder = tmp_path / "replay"
    write_replay(folder, ReplayPlan.of(12), make_wheel())
    (folder / "notes.txt").write_text("mine")
    command = shlex.split(bisect_replay("replay", "--wheel", make_wheel(), "--nights", "9", cwd=tmp_path).stdout)
    assert command[-2:] == ["--bad", "2023-01-19"]
    assert len(list((folder / "index").iterdir())) == 8
    assert (folder / "notes.txt").read_text() == "mine"


def test_it_refuses_a_foreign_folder(bisect_replay, make_wheel, tmp_path):
    (tmp_path / "pytorch").mkdir()
    ran = bisect_replay(tmp_path, "--wheel", make_wheel())
    assert (ran.returncode, "not a replay's" in ran.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["pytorch"]


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"changes": {"torch/nn/parameter.py": "pass\n"}}, "torch/nn/parameter.py lacks the line"),
        ({"changes": {"torch/distributed/fsdp/_state_dict_utils.py": None}}, "_state_dict_utils.py lacks the line"),
        ({"changes": {"torch/version.py": None}}, "cannot be read as a wheel"),
        ({"name": "numpy-1.0-py3-none-any.whl"}, "another package"),
        ({"name": "torch.zip"}, "cannot be read as a wheel"),
    ],
)
def test_an_unfit_wheel_is_named_and_nothing_is_written(bisect_replay, make_wheel, tmp_path, how, words):
    ran = bisect_replay(tmp_path / "replay", "--wheel", make_wheel(**how))
    assert ran.returncode == 2
    assert words in ran.stderr and "2.13.0" in ran.stderr
    assert not (tmp_path / "replay").exists()


def test_too_few_nights(bisect_replay, tmp_path):
    ran = bisect_replay(tmp_path / "replay", "--nights", "3")
    assert (ran.returncode, "--nights" in ran.stderr) == (2, True)


def test_a_small_disk_is_noticed_first(make_wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2048))
    with pytest.raises(MachineError, match="has 2 kB free"):
        write_replay(tmp_path / "replay", ReplayPlan.of(), make_wheel())
    assert not (tmp_path / "replay").exists()


def test_it_downloads_from_the_release_index(bisect_replay, make_wheel, tmp_path):
    folder = tmp_path / "replay"
    failed = bisect_replay(folder, "--release-index", tmp_path)
    assert (failed.returncode, "--wheel" in failed.stderr) == (3, True)
    assert bisect_replay(folder, "--release-index", make_wheel().parent).returncode == 0
    assert {path.name for path in folder.iterdir()} == {".bisect-replay", "index", "pytorch", "replay.json"}


def test_the_cpu_index_comes_first_unless_the_package_index_is_asked_for():
    assert sources(None) == [PYTORCH_RELEASES, "pypi"]
    assert sources("pypi") == ["pypi"]
