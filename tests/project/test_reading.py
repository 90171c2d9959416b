"""What is taken from a project's folder. Nothing is run."""

import json
import subprocess

import pytest

from bisector.model.errors import UsageError
from bisector.repro import load_repro
from bisector.repro.loader import load_command
from bisector.repro.project.command import implied_command
from bisector.repro.project.written import as_yaml
from tests.support.commits import git
from tests.support.projects import write_project, write_venv

TEST = "def test_step():\n    pass\n"
PACKAGE = '[build-system]\nrequires = ["hatchling"]\n[project]\nname = "shop"\n'
INSTALL = "python -m pip install --no-deps --ignore-requires-python -e ."


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into the current folder, and reads the project for a command."""
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)

    def read(files, *words, repository=True, **flags):
        write_project(tmp_path, files, repository=repository)
        return load_command(words or ["pytest"], flags)[0]

    return read


def versions(repro):
    return {name: version for name, _, version in repro.held}


@pytest.mark.parametrize("repository", [True, False])
def test_it_takes_what_git_does_not_ignore_and_no_environment(project, repository):
    ignored = ["runs/a.pt", "src/b.log", "env/pyvenv.cfg", "env/lib/x.py", "src/__pycache__/a.pyc", "repro.yaml"]
    reports = ["out/result.json", "out/report.md", "out/report.html"]
    files = {".gitignore": "runs/\n", "src/.gitignore": "*.log\n", "src/a.py": "", "b é.log": ""}
    repro = project(files | dict.fromkeys([*ignored, *reports], ""), repository=repository)
    assert sorted(repro.files) == sorted(files)


def test_tracked_files_submodules_and_ignored_paths_that_the_command_names_are_taken(project, tmp_path):
    write_project(tmp_path, dict.fromkeys(["kept.pt", "deleted.py", "other.pt", "data/a.csv", "local.yaml"], ""))
    git(tmp_path, "add", "kept.pt", "deleted.py")
    (tmp_path / "deleted.py").unlink()
    write_project(tmp_path / "vendor", {"lib.py": "", "junk.o": "", ".gitignore": "*.o"})
    repro = project({".gitignore": "*.pt\ndata\nlocal.yaml"}, "make", "--data=data", "local.yaml")
    assert set(repro.files) == {
        ".gitignore",
        "kept.pt",
        "data/a.csv",
        "local.yaml",
        "vendor/lib.py",
        "vendor/.gitignore",
    }


def test_a_large_file_is_left_out_unless_the_command_names_it(project, monkeypatch):
    monkeypatch.setattr("bisector.repro.bundle.MAX_BYTES", 10)
    repro = project({"old.bin": "x" * 11, "model.bin": "x" * 11}, "cat", "model.bin")
    assert (list(repro.files), repro.project.left_out) == (["model.bin"], ("old.bin",))


def test_the_whole_folder_under_files_leaves_out_the_venv_and_shows_no_source(tmp_path):
    files = {"repro.yaml": "command: pytest\nfiles: [., data]", ".gitignore": "data\nruns", "a.py": "secret = 1"}
    write_project(tmp_path, files | dict.fromkeys([".venv/pyvenv.cfg", ".venv/b.py", "runs/c", "data/d"], ""))
    repro = load_repro(tmp_path)
    assert (sorted(repro.files), repro.shown_files) == ([".gitignore", "a.py", "data/d", "repro.yaml"], ())
    assert load_repro(tmp_path, {"include_source": True}).shown_files == ("a.py",)


PYPROJECT = f"""{PACKAGE}dependencies = ["torch>=2.6", "transformers>=4.40", "torchvision==0.21.0"]
[project.optional-dependencies]
Test = ["pytest", "shop[audio]"]
audio = ["soundfile"]
plots = ["matplotlib"]
docs = ["sphinx"]
[dependency-groups]
tests = [{{include-group = "cover"}}]
cover = ["coverage"]
dev = ["ruff"]
"""
POETRY = """[tool.poetry]
name = "shop"
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
torch = {version = "2.6.0", source = "pytorch"}
transformers = {version = "^4.40", extras = ["sentencepiece"]}
peft = "^0.11.1"
timm = "~1.0.3"
einops = "*"
rich = {version = "13.7.1", optional = true}
lib = {git = "https://git.example/lib.git", tag = "v1"}
[tool.poetry.group.dev.dependencies]
pytest = ">=8, <9"
"""
FROZEN = """--extra-index-url https://index.example/cu124
torch==2.6.0+cu124
triton==3.2.0
nvidia-cudnn-cu12==9.1.0.70
nvidia-ml-py==12.0
sympy==1.13.1
transformers==4.51.3 \\
    --hash=sha256:00  # via shop
six @ file:///croot/six_1644875935023/work
-e git+https://git.example/lib.git@abc#egg=lib
-r more/base.txt
"""
SETUP_PY = """from setuptools import setup
NEEDS = ["torch", "einops>=0.7"]
setup(name="shop", version=find_version(), install_requires=NEEDS, extras_require={"testing": ["pytest"]})
"""
SETUP_CFG = "[options]\ninstall_requires =\n  einops>=0.7\n[options.extras_require]\ntest = pytest\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PYPROJECT}, "coverage pytest soundfile torchvision transformers>=4.40"),
        (
            {"pyproject.toml": POETRY},
            "einops lib@git+https://git.example/lib.git@v1 peft<0.12,>=0.11.1 pytest<9,>=8 timm<1.1,>=1.0.3 "
            "transformers[sentencepiece]<5,>=4.40",
        ),
        (
            {
                "requirements.txt": FROZEN,
                "more/base.txt": "tqdm",
                "requirements-dev.txt": "pytest\n-r requirements.txt",
            },
            "lib@git+https://git.example/lib.git@abc#egg=lib nvidia-ml-py==12.0 pytest six sympy "
            "tqdm transformers==4.51.3",
        ),
        ({"requirements.txt": "tqdm\r\nTorch\r\n".encode("utf-16"), "requirements-docs.txt": "sphinx"}, "tqdm"),
        ({"pyproject.toml": b'\xef\xbb\xbf[project]\r\nname = "a"\r\ndependencies = ["tqdm"]\r\n'}, "tqdm"),
        ({"setup.py": SETUP_PY}, "einops>=0.7 pytest"),
        ({"setup.cfg": SETUP_CFG}, "einops>=0.7 pytest"),
        ({"train.py": ""}, ""),
    ],
)
def test_requirements_are_those_of_the_project_and_its_tests_less_what_torch_brings(project, files, expected):
    assert sorted(line.replace(" ", "") for line in project(files).requirements) == expected.split()


UV_LOCK = """version = 1
[[package]]
name = "shop"
source = {editable = "."}
dependencies = [{name = "transformers"}, {name = "torch"}]
[[package]]
name = "transformers"
version = "4.45.0"
[[package]]
name = "torch"
version = "2.6.0"
[[package]]
name = "pytest"
version = "8.1.1"
"""


def test_versions_come_from_the_lock_and_those_of_the_venv_win(project, tmp_path):
    locked = project({"pyproject.toml": PYPROJECT, "uv.lock": UV_LOCK})
    assert versions(locked) == {"pytest": "8.1.1", "transformers": "4.45.0"}
    write_venv(tmp_path / ".venv", {"torch": "2.7.0+cu126", "transformers": "4.39.0", "triton": "3.3.0"}, "3.12")
    repro = project({})
    assert versions(repro) == {"pytest": "8.1.1", "transformers": "4.39.0"}
    assert "transformers" in repro.requirements  # without the bound that the venv breaks
    assert (repro.python, repro.project.python, repro.project.versions_from) == (None, "3.12", ".venv")
    other = project({}, package="transformers")
    assert (str(other.torch), versions(other)) == ("2.7.0", {"pytest": "8.1.1"})
    assert "transformers" not in other.requirements


def test_a_pdm_lock_and_one_with_two_torches_give_their_versions(project, tmp_path):
    package = '[[package]]\nname = "{}"\nversion = "{}"\n'
    lock = package.format("tqdm", "4.1") + 'dependencies = ["colorama"]\n'
    assert versions(project({"pyproject.toml": PYPROJECT, "pdm.lock": lock})) == {"tqdm": "4.1"}
    lock = package.format("tqdm", "4.2") + package.format("torch", "2.6.0") + package.format("torch", "2.6.0+cpu")
    assert versions(project({"poetry.lock": lock})) == {"tqdm": "4.2"}


def test_the_users_fork_of_a_dependency_is_not_replaced_by_the_release(project, tmp_path, tmp_path_factory):
    fork = tmp_path_factory.mktemp("fork") / "transformers"
    write_project(fork, {"setup.py": ""}, repository=False)
    venv = write_venv(tmp_path / ".venv", {"transformers": "5.0.dev0", "torch": "2.7.0"})
    origin = json.dumps({"url": fork.as_uri(), "dir_info": {"editable": True}})
    next(venv.rglob("transformers-*")).joinpath("direct_url.json").write_text(origin)
    assert f"transformers@{fork.as_uri()}" in [
        line.replace(" ", "") for line in project({"pyproject.toml": PYPROJECT}).requirements
    ]


def test_the_home_folder_is_no_project(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(UsageError, match="no project's folder"):
        project({})


def test_what_the_venv_has_is_installed_if_the_project_uses_it(project, tmp_path, monkeypatch):
    names = ["torch", "einops", "jupyter", "pytest-cov", "accelerate", "matplotlib", "sphinx", "utils"]
    points = {"pytest-cov": "[pytest11]\ncov = cov", "accelerate": "[console_scripts]\naccelerate = a:b"}
    venv = write_venv(tmp_path / "envs/shop", dict.fromkeys(names, "1.0"), entry_points=points)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    files = {"pyproject.toml": PYPROJECT, "utils.py": "import utils\ndef f():\n    from einops import rearrange"}
    repro = project(files, "accelerate", "launch", "-m", "pytest")
    assert set(repro.requirements) & set(names) == {"einops", "pytest-cov", "accelerate", "matplotlib"}


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({"pyproject.toml": PACKAGE}, [INSTALL]),
        ({"pyproject.toml": '[project]\nname = "app"'}, []),
        ({"pyproject.toml": PACKAGE + "[tool.uv]\npackage = false"}, []),
        ({"setup.py": "download_data()"}, []),
        (
            {"pyproject.toml": PACKAGE.replace("hatchling", "hatch_vcs")},
            [f"SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0 {INSTALL}"],
        ),
        ({"setup.py": "import torch\n" + SETUP_PY}, [INSTALL.replace("-e", "--no-build-isolation -e")]),
        ({"requirements.txt": "-e ./libs/a", "libs/a/pyproject.toml": PACKAGE}, [f"{INSTALL}/libs/a"]),
    ],
)
def test_only_a_package_is_installed(project, files, setup):
    assert list(project(files).setup) == setup


def test_a_workspace_member_is_installed_with_its_dependencies(project):
    top = '[project]\nname = "app"\ndependencies = ["shop"]\n[tool.uv]\nsources.shop.workspace = true\n'
    files = {
        "pyproject.toml": top + 'workspace.members = ["libs/*"]',
        "libs/s/pyproject.toml": PACKAGE + 'dependencies = ["tqdm"]',
    }
    repro = project(files)
    assert (repro.requirements, repro.setup) == (("tqdm",), (f"{INSTALL}/libs/s",))


def test_the_keys_of_project_and_the_repros_own_win(project, tmp_path):
    keys = "project: {extras: plots, exclude: [soundfile], install: no, venv: none}\nrequirements: transformers==4.0"
    write_venv(tmp_path / ".venv", {"tqdm": "1.0"})
    project({"pyproject.toml": PYPROJECT, "repro.yaml": f"command: pytest\nnetwork: false\n{keys}"})
    repro = load_repro(tmp_path)
    assert sorted(repro.requirements) == ["coverage", "matplotlib", "pytest", "torchvision", "transformers==4.0"]
    assert (repro.setup, repro.held, repro.network) == ((), (), False)


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["pytest", "tests/test_a.py::test_step[a b]"], "pytest 'tests/test_a.py::test_step[a b]'"),
        (["pytest -k 'a or b' | tail"], "pytest -k 'a or b' | tail"),
        (["tests/test_a.py::test_step"], "pytest tests/test_a.py::test_step"),
        (["train.py", "--steps", "5"], "python train.py --steps 5"),
        (["FLAGS=-a -b", "python", "train.py"], "FLAGS='-a -b' python train.py"),
        (["uv", "run", "--extra", "test", "--frozen", "pytest"], "pytest"),
        ([".venv/bin/python", "-m", "pytest"], "python -m pytest"),
        (["source .venv/bin/activate && pytest"], "pytest"),
        (["/bin/sh", "{}/run.sh", "--out={}/runs"], "/bin/sh run.sh --out=runs"),
    ],
)
def test_the_command_runs_in_the_copy_and_in_the_builds_environment(project, tmp_path, words, line):
    files = {"tests/test_a.py": TEST, "train.py": "print()", ".venv/pyvenv.cfg": ""}
    assert project(files, *(word.format(tmp_path) for word in words)).stages[0].command == line


def test_the_yaml_means_the_same_also_from_a_subfolder(project, tmp_path, monkeypatch):
    project({"pyproject.toml": PYPROJECT, "tests/test_a.py": TEST})
    monkeypatch.chdir(tmp_path / "tests")
    typed, keys = load_command(["torchrun", "--nproc-per-node", "2", "test_a.py"], {"good": "2.10", "expect": ["a: b"]})
    (tmp_path / "tests/repro.yaml").write_text(as_yaml(keys))
    assert vars(load_repro(".")) == vars(typed) | {"typed": None}
    assert (typed.stages[0].command, typed.gpus) == ("cd tests && torchrun --nproc-per-node 2 test_a.py", 2)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("pytest tests/test_a.py", ["pytest tests/test_a.py"]),
        ("tests/test_a.py::test_step", ["tests/test_a.py::test_step"]),
        ("tests/test_a.py", ["pytest", "tests/test_a.py"]),
        ("tests", ["pytest", "tests"]),
        (".", ["pytest"]),
        *((repro, None) for repro in ("train.py", "bug", "parameter_state", "my bug.yaml", "my bug.py")),
    ],
)
def test_a_test_or_a_quoted_command_may_stand_for_the_repro(project, source, words):
    project({"pyproject.toml": PACKAGE, "tests/test_a.py": TEST, "train.py": "print()", "bug/repro.yaml": ""})
    assert implied_command(source) == words


@pytest.mark.parametrize(
    ("files", "word", "said"),
    [
        ({"tests/test_a.py": TEST}, "tests/test_b.py::test_step", "does not exist in .* Did you mean 'test_a.py'"),
        ({"pyproject.toml": "[project"}, "pytest", "pyproject.toml cannot be read: .*line|end of"),
        ({"requirements.txt": "tqdm\nnumpy=1.2"}, "pytest", "requirements.txt:2: 'numpy=1.2' is not a requirement"),
        ({"requirements.txt": "-r gone.txt"}, "pytest", "gone.txt cannot be read"),
        ({"uv.lock": "version = 1\n[[package"}, "pytest", "uv.lock is damaged"),
    ],
)
def test_a_fault_names_its_file(project, files, word, said):
    with pytest.raises(UsageError, match=said):
        project(files, word)


@pytest.mark.parametrize("words", [["echo", "it's a open-sesame"], ["echo", "open-sesame"], ["echo 'a open-sesame'"]])
def test_a_key_among_the_arguments_comes_from_its_variable(project, monkeypatch, words):
    monkeypatch.setenv("MY_API_KEY", "open-sesame")
    repro = project({}, *words)
    command = repro.stages[0].command
    assert (repro.secrets, "sesame" in command) == (("MY_API_KEY",), False)
    assert subprocess.check_output(["sh", "-c", command], text=True).endswith("open-sesame\n")
