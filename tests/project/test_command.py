"""`-- COMMAND` in a project's folder, with the real command and stand-in builds."""

import pytest
import yaml

from tests.support.projects import BACKEND, publish_pip, write_project, write_venv
from tests.support.world import BUG

# It stands for a model hub's client, and for a compiler.
TRAIN = """
import os, pathlib, hub, torch  # a trade secret
model = pathlib.Path(os.environ["HF_HUB_CACHE"], "model")
if not model.exists():
    model.parent.mkdir(exist_ok=True)
    model.write_text("weights")
    print("downloaded the model")
for folder in (os.environ["HOME"], os.environ["TMPDIR"], "."):
    os.mkdir(os.path.join(folder, "kernels"))
print("hub", hub.__version__)
torch.work()
"""


@pytest.fixture
def project(world):
    for version in ("1.0", "2.0"):
        world.package("hub", version)
    world.release("2.6.0")
    world.release("2.7.0", BUG)
    world.root = write_project(world.root / "shop", {"requirements.txt": "torch==2.7.0\nhub", "train.py": TRAIN})
    write_venv(world.root / ".venv", {"hub": "1.0", "torch": "2.7.0"})
    world.variables |= {"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "HF_TOKEN": None}
    return world


def search(world, *words, **variables):
    options = ["--good", "2.6", "--bad", "2.7", "--depth", "release", "--confirm", 1, "--out", world.home / "out"]
    return world.bisect("run", "--json", *options, *words, **variables)


def logs(world):
    return [path.read_text() for path in (world.home / "out/logs").glob("*/output.log")]


def test_one_command_bisects_a_project_and_init_writes_the_same(project):
    outcome = search(project, "--", "python", "train.py", "--json")
    assert (outcome.code, outcome.boundary) == (0, ("2.6.0", "2.7.0"))
    assert len(logs(project)) == 4 and all("hub 1.0" in log for log in logs(project))
    assert "".join(logs(project)).count("downloaded the model") == 1
    assert outcome.json["command"].endswith("-- python train.py --json")
    assert outcome.json["notes"] == []
    assert "hub==1.0" in outcome.json["after"]["install"]
    post = project.bisect("post", "owner/repo", "--dry-run").out
    assert (
        "```text\nrequirements.txt\ntrain.py\n```" in post and "\nhub==1.0\n" in post and "a trade secret" not in post
    )

    assert project.bisect("init", ".").code == 0
    written = (project.root / "repro.yaml").read_text()
    assert yaml.safe_load(written) == {"project": ".", "command": "python train.py --json", "good": "2.6", "bad": "2.7"}
    assert all(line in outcome.err for line in written.splitlines())
    again = search(project, ".", "--include-source")
    assert again.boundary == outcome.boundary and any(probe["cached"] for probe in again.json["probes"])
    assert "a trade secret" in project.bisect("post", "owner/repo", "--dry-run").out


def test_two_environments_take_the_place_of_the_projects_versions(project):
    project.package("hub", "3.0", {"hub/__init__.py": "raise KeyError('gone')"})
    write_project(project.root, {"old.txt": "torch==2.6.0\nhub==2.0", "new.txt": "torch==2.6.0\nhub==3.0"})
    ends = ["--good", "old.txt", "--bad", "new.txt", "--depth", "release", "--confirm", 0]
    outcome = project.bisect("run", "--json", *ends, "--", "python", "train.py")
    assert (outcome.json["package"], outcome.boundary) == ("hub", ("2.0", "3.0"))
    assert not any("project's versions" in note for note in outcome.json["notes"])


def test_a_command_that_never_imports_the_build_does_not_pass(project):
    outcome = project.bisect("try", "2.6", "--json", "--", "true")
    assert outcome.code == 1 and "never imports torch" in outcome.json["probes"][0]["detail"]


@pytest.mark.parametrize("runtime", ["local", pytest.param("docker", marks=pytest.mark.docker)])
def test_a_package_is_installed_and_each_run_imports_its_own_copy(project, runtime, request):
    publish_pip(project)
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n[project]\nname = "shop"'
    main = "from shop import _version\ndef main():\n import train\n open(__file__ + '.out', 'x')\n print(__file__)"
    write_project(project.root, {"pyproject.toml": build, "backend.py": BACKEND, "src/shop/__init__.py": main})
    variables = request.getfixturevalue("engine").variables if runtime == "docker" else {}
    outcome = project.bisect("try", "2.6", "--out", project.home / "out", "--", "shop-train", **variables)
    assert outcome.code == 0, outcome.out + outcome.err
    assert logs(project) == ["downloaded the model\nhub 1.0\n/scratch/src/shop/__init__.py\n"]
    assert [path.name for path in (project.root / "src/shop").iterdir()] == ["__init__.py"]


def test_the_local_runtime_passes_on_the_way_to_the_network_unless_told_not_to(world):
    world.release("2.6.0")
    script = "import os, torch\nprint(os.environ.get('https_proxy'), os.environ.get('HF_HUB_OFFLINE'))"
    proxy, out = "http://127.0.0.1:9", world.home / "out"
    plain = world.bisect("try", world.repro(script), "2.6", "--out", out, https_proxy=proxy)
    assert logs(world) == [f"{proxy} None\n"]
    closed = world.bisect("try", world.repro(script, network=False), "2.6", "--fresh", "--out", out, https_proxy=proxy)
    assert "None 1\n" in logs(world)
    assert plain.code == closed.code == 0
    assert ["cannot enforce: network" in each.err for each in (plain, closed)] == [False, True]


def test_setup_runs_again_only_for_a_variable_that_it_can_read(world):
    world.release("2.6.0")
    world.package("pip", "24.0")
    tally = world.root / "tally"
    for seed, size in [(1, 1), (2, 1), (2, 2)]:
        script = "import os, torch\nos.environ['SEED']"
        repro = world.repro(script, setup=[f"echo $SIZE >> {tally}"], env={"SEED": seed, "SIZE": size})
        assert world.bisect("try", repro, "2.6").code == 0
    assert tally.read_text().split() == ["1", "2"]


def test_a_filter_at_the_end_of_the_line_does_not_hide_the_failure(project):
    outcome = project.bisect("try", "2.6", "2.7", "--json", "--", "python train.py 2>&1 | tee train.log")
    assert [probe["verdict"] for probe in outcome.json["probes"]] == ["pass", "fail"]


def test_a_key_that_is_typed_before_the_command_is_in_no_report(project):
    key = "0123-open-sesame"
    (project.root / "train.py").write_text("import os, torch\nprint(os.environ['WANDB_API_KEY'])\ntorch.work()")
    words = ["--confirm", 0, "--", f"WANDB_API_KEY={key}", "python", "train.py"]
    outcome = search(project, *words, WANDB_API_KEY=key)
    assert outcome.boundary == ("2.6.0", "2.7.0")
    assert key not in outcome.out + outcome.err + "".join(logs(project))
    refused = search(project, *words)
    assert (refused.code, "export WANDB_API_KEY" in refused.out, key in refused.out + refused.err) == (2, True, False)


def test_tests_that_only_the_passing_side_skips_are_pointed_out(project):
    script = "import torch\nprint('1 passed, 1 skipped in 0.1s' if torch.__version__ < '2.7' else '')\ntorch.work()"
    (project.root / "train.py").write_text(script)
    (note,) = search(project, "--confirm", 0, "--", "python", "train.py").json["notes"]
    assert note.startswith("2.6.0 skipped 1 test more than 2.7.0")


def test_an_installed_project_is_installed_again_when_a_file_becomes_executable(project):
    publish_pip(project)
    write_project(project.root, {"go.sh": "python train.py", "repro.yaml": "project: .\ncommand: ./go.sh\nsetup: echo"})
    assert project.bisect("try", ".", "2.6").code == 1
    (project.root / "go.sh").chmod(0o755)
    assert project.bisect("try", ".", "2.6").code == 0
