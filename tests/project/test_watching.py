"""A run's output on request, a sign of life, and advice that fits."""

from bisector.model.events import Note, Probed, Step
from bisector.report.heartbeat import Heartbeat
from bisector.runner.agent.capture import Echo
from tests.support.projects import write_project

WAITS_TO_BE_SEEN = """
import os, sys, time, torch
print("token", os.environ["TOKEN"], "in", os.getcwd())
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
print("10%\\r100%", end="")
"""


def test_output_is_shown_while_the_run_goes_on_and_without_secrets(world):
    world.release("2.6.0")
    repro = world.repro(WAITS_TO_BE_SEEN, args=[str(world.root / "seen")], secrets=["TOKEN"], nproc=2)
    process = world.start("try", repro, "2.6", "--show-output", TOKEN="hf_abcdefghij")
    first = next(line for line in process.stderr if " | " in line)
    (world.root / "seen").touch()
    rest = process.stderr.read()
    assert first in [f"  2.6.0 | [rank {rank}] token *** in /scratch\n" for rank in (0, 1)]
    assert "  2.6.0 | [rank 1] 100%\n" in rest and "10%" not in rest
    assert process.wait() == 0


def test_a_secret_that_comes_in_two_pieces_is_not_written_down(tmp_path):
    echo = Echo(str(tmp_path / "echo"), [b"hf_abcdefghij"])
    for chunk in (b"key hf_abc", b"defghij\r\nlast"):
        echo.add("main", chunk)
    echo.finish()
    assert (tmp_path / "echo").read_bytes() == b"key ***\nlast\n"


def test_plain_output_is_never_silent_for_more_than_half_a_minute():
    seen, second = [], 0
    heartbeat = Heartbeat(seen.append, lambda: second)
    events = {10: [Step("2.7.0", "running")], 70: [Step("2.7.0", ""), Probed("2.7.0", "pass", 60)]}
    for second in range(110):
        for event in events.get(second, ()):
            heartbeat(event)
        heartbeat.beat()
    lines = [event.text.strip() for event in seen if isinstance(event, Note)]
    assert lines == ["2.7.0: still running (20 s)", "2.7.0: still running (50 s)", "still working (1 min 40 s)"]


def two_ends(world, *words):
    world.release("2.6.0")
    world.release("2.7.0")
    return world.bisect("run", "--json", "--good", "2.6", "--bad", "2.7", *words, VIRTUAL_ENV=None, CONDA_PREFIX=None)


def test_a_script_that_names_cuda_is_not_told_to_update_the_driver(world):
    script = "import torch\nraise RuntimeError('Found no NVIDIA driver on your system.')"
    message = two_ends(world, world.repro(script), "--device", "cpu").json["message"]
    assert "asks for CUDA itself" in message and "Update" not in message


def test_a_file_that_git_ignores_is_named_when_both_ends_lack_it(world):
    files = {".gitignore": "data", "data/a.csv": "", "train.py": "import torch\nopen('data/a.csv')"}
    world.root = write_project(world.root / "shop", files)
    result = two_ends(world, "--", "python", "train.py").json
    assert result["reason"] == "both_fail"
    assert any(note.startswith("data/a.csv is not in the copy of the project") for note in result["notes"])
