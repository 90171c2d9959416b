"""What counts as the failure where a report shows no error, and the lines that are added for it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from bisector.draft import draft_from_report, render_files, write_folder
from bisector.model.errors import MachineError
from bisector.repro import load_repro
from bisector.timelines.targets import choose_device

TORCH = "__version__ = '2.4.0'\ndef manual_seed(seed): print('seeded')\ndef rand(size): return [0.5] * size\n"


def drafted(prose, code):
    return draft_from_report(f"{prose}\n\n```python\n{code}\n```\n")


def output_of(draft, folder):
    """With a stand-in for torch."""
    write_folder(folder, render_files(draft) | {"torch.py": TORCH})
    return subprocess.run([sys.executable, "repro.py"], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("prose", "code", "criterion"),
    [
        ("The sum is off.", "print(torch.rand(1))", {"compare": "stdout"}),
        ("The sum is off.", "torch.rand(1)  # tensor([2.])", {"compare": "stdout"}),
        ("# Wrong sum\n\nThe workaround is slower.", "print(torch.rand(1))", {"compare": "stdout"}),
        ("I am stuck with this sum.", "print(torch.rand(1))", {"compare": "stdout"}),
        ("It says ValueError: no rows", "try:\n  torch.f()\nexcept Exception as e:\n  print(e)", {"compare": "stdout"}),
        ("It is much slower now.", "print(torch.rand(1))", {"metric": "script_seconds"}),
        ("# Importing is slower", "import torch", {"metric": "seconds"}),
        ("There is a memory leak.", "torch.rand(1)", {"metric": "peak_rss_mb"}),
        ("There is a memory leak.", "torch.rand(1).cuda()", {"metric": "peak_gpu_mb"}),
        ("The result is different.", "x = torch.rand(1)", {"compare": "stdout"}),
        ("The sum is off.", "assert torch.rand(1)", {}),
        ("# rand cannot be used with a list", "torch.rand([1])", {}),
        ("I get this warning:\n\nUserWarning: rand is noisy today", "torch.rand(1)", {"expect": "rand is noisy today"}),
        (
            "# Wrong sum\n\nI get a warning too:\n\nUserWarning: rand is noisy",
            "print(torch.rand(1))",
            {"compare": "stdout"},
        ),
        (
            "# Sum\n\nIt gives no warning. I want UserWarning: rand is noisy",
            "print(torch.rand(1))",
            {"compare": "stdout"},
        ),
        ("This raises now.", "torch.rand(1)", {}),
        ("Traceback (most recent call last):\n  File (cut off)", "print(torch.rand(1))", {}),
    ],
)
def test_the_criterion_follows_from_the_symptom(prose, code, criterion):
    draft = drafted(prose, code)
    assert {key: value for key in ("expect", "compare", "metric") if (value := draft.value(key))} == criterion
    assert not [what for what in draft.missing if what.startswith("the failure")]


def test_compared_output_is_seeded_and_names_no_version(tmp_path):
    code = "import torch\nif torch.__version__ > '2':\n  print(f'on {torch.__version__}:', torch.rand(1))"
    assert output_of(drafted("It is off.", code), tmp_path) == "seeded\non : [0.5]\n"


def test_values_at_a_prompt_are_printed(tmp_path):
    code = ">>> torch.manual_seed(1)\n>>> 'é'; torch.rand(1)  # one\n[2.]\n>>> torch.rand(\n...   2)\n[2., 2.]"
    assert output_of(drafted("It is off.", code), tmp_path) == "seeded\n[0.5]\n[0.5, 0.5]\n"


@pytest.mark.parametrize(
    ("prose", "code"),
    [
        (
            "It says ValueError: no rows (at all)",
            "def repro():\n  torch.rand(1)\n  raise ValueError('no rows (at all)')",
        ),
        (
            "It says ValueError: no rows (at all)",
            "import traceback\ntry:\n  torch.rand(1)\n  raise ValueError('no rows (at all)')\n"
            "except ValueError:\n  traceback.print_exc()",
        ),
        (
            "# A new warning\n\nIt says `UserWarning: 3 no rows (at all)`.",
            "torch.rand(1)\nwarnings.warn('another')\nwarnings.warn('4 no rows (at all)')",
        ),
    ],
)
def test_a_script_that_would_exit_0_on_its_bug_is_made_to_fail(tmp_path, prose, code):
    draft = drafted(prose, code)
    with pytest.raises(subprocess.CalledProcessError) as ended:
        output_of(draft, tmp_path)
    assert draft.value("expect") == "no rows (at all)"
    assert ended.value.stderr.splitlines()[-1].endswith("no rows (at all)")


def test_a_script_that_exits_still_prints_its_time(tmp_path):
    draft = drafted("It is slower.", "from __future__ import annotations\ntorch.rand(1)\nsys.exit(0)")
    name, _, value = output_of(draft, tmp_path).partition("=")
    assert (name, float(value) >= 0) == ("REPRO_METRIC script_seconds", True)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ('torch.ones(1, device="cuda")', "edit it, or use REPRO_DEVICE"),
        ("torch.cuda.synchronize()  # or x.cuda()", "Or pass --device cpu"),
    ],
)
def test_without_a_gpu_the_advice_fits_the_script(tmp_path, code, advice):
    write_folder(tmp_path, render_files(drafted("It fails.", code)))
    no_gpus = SimpleNamespace(accelerators=SimpleNamespace(trouble=None, gpus=()), is_cluster=False)
    with pytest.raises(MachineError, match=advice):
        choose_device(load_repro(tmp_path), no_gpus)


@pytest.mark.parametrize(
    ("top", "title"),
    [
        ("acme/widgets, open\ntags: bug\n# The sum is off\n\nSee below.", "The sum is off"),
        ("acme/widgets, open\n# The sum is off", "The sum is off"),
        ("The sum is off\n# make a tensor\nx = torch.ones(1)", "The sum is off"),
        ("# The sum is off\n# Details\n\nSee below.", "The sum is off"),
        ("import torch\n# make a tensor\n\nx = torch.ones(1)", None),
    ],
)
def test_the_title_may_stand_below_the_top_of_a_copied_page(top, title):
    assert drafted(top, "torch.rand(1)").value("description") == title


def test_a_python_that_the_title_names_is_kept():
    prose = "acme/widgets, open\n# Fails on Python 3.12\n\nPyTorch version: 2.5.0\nPython version: 3.12.1"
    assert drafted(prose, "torch.rand(1)").value("python") == "3.12"


def test_code_that_is_said_not_to_show_the_bug_is_left_out():
    first = "```python\nimport torch\nx = torch.rand(1)\nprint(x)\n```"
    assert "double" not in drafted(f"{first}\n\nIt does not happen with this:", "x.double()").script
    assert "double" in drafted(f"{first}\n\nIt does not happen yet. Now do this:", "x.double()").script
