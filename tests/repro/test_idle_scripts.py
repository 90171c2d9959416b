"""A script that would exit 0 without running anything is run with pytest, or refused."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bisector.model.errors import UsageError
from bisector.repro import Stage, load_repro

TEST = "def test_x():\n    assert False, 'it ran'\n"
CASE = "import unittest\nclass Case(unittest.TestCase):\n    def test_x(self):\n        assert False, 'it ran'\n"
SOURCES = {
    "a bare script": None,
    "script": "script: bug.py",
    "code": "code: |\n{indented}",
    "a stage": "stages:\n- code: pass\n- script: bug.py",
}


@pytest.fixture
def load(tmp_path):
    def load(code, yaml=None, name="bug.py", **flags):
        (tmp_path / name).write_text(code)
        if yaml is None:
            return load_repro(tmp_path / name, flags)
        (tmp_path / "repro.yaml").write_text(yaml.format(indented="  " + code.replace("\n", "\n  ")))
        return load_repro(tmp_path, flags)

    return load


@pytest.mark.parametrize("yaml", SOURCES.values(), ids=SOURCES)
def test_the_tests_really_run(load, tmp_path, yaml):
    repro = load(TEST, yaml)
    (scratch := tmp_path / "scratch").mkdir()
    for name in repro.extra_files:
        (scratch / name).write_bytes(repro.files[name])
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(repro.stages[-1].command, shell=True, cwd=scratch, env=env, capture_output=True, text=True)
    assert (run.returncode, "AssertionError: it ran" in run.stdout) == (1, True)


@pytest.mark.parametrize(
    "code",
    [
        CASE,
        "class TestX:\n    def test_x(self): ...",
        "async def test_x(): ...",
        "import torch\ntorch.manual_seed(0)\ndef test_x(tmp_path): ...",
        "import pytest\nSIZES = list(range(3))\n@pytest.mark.parametrize('n', SIZES)\ndef test_x(n): ...",
        f"{CASE}instantiate_device_type_tests(Case, globals())",
        f"{CASE}def main():\n    unittest.main()",
        f"{TEST}if __name__ == '__main__':\n    print('Use pytest.')",
        "from base import Checks, TestCase\nclass Case(Checks, TestCase): ...",
        "if True:\n    def test_x(): ...",
    ],
)
def test_tests_that_nothing_calls_go_to_pytest(load, code):
    assert load(code).stages == (Stage(command="python -m pytest bug.py", launcher="python"),)


@pytest.mark.parametrize(
    "code",
    [
        "import torch",
        f"{TEST}test_x()",
        f"{TEST}def go():\n    test_x()\ngo()",
        f"{TEST}mp.spawn(test_x)",
        f"{TEST}for name, test in list(globals().items()):\n    test()",
        f"{CASE}unittest.main()",
        f"{CASE}Case().test_x()",
        f"{CASE}if __name__ == '__main__':\n    launch()",
        "def test(model, loader): ...\ntrain()",
        "class TestModel(nn.Module):\n    def test_step(self): ...\nTestModel()(1)",
        "@torch.jit.script\ndef f(x): ...",
        "def f(): ...\nassert torch.has_it",
        "def f(:",
    ],
)
def test_a_script_that_runs_something_stays_a_script(load, code):
    assert load(code).stages == (Stage(script="bug.py"),)


@pytest.mark.parametrize("yaml", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize(
    "code",
    [
        "import torch\nSIZE = 3\ndef main():\n    torch.ones(SIZE)",
        "@torch.compile(fullgraph=True)\ndef f(): ...",
        "class Model(nn.Module):\n    def forward(self): ...",
        "def main(): ...\nif __name__ == '__main__':\n    main",
    ],
)
def test_functions_that_nothing_calls_are_refused(load, code, yaml):
    with pytest.raises(UsageError, match=r"only defines functions.*Call one"):
        load(code, yaml)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"nproc": 2}, "not on 2 ranks"), ({"args": ["-v"]}, "not with `args`"), ({"name": "bug.2.py"}, "Rename")],
)
def test_tests_are_refused_where_pytest_would_be_wrong(load, options, words):
    with pytest.raises(UsageError, match=f"defines tests and runs none.*{words}"):
        load(TEST, **options)
