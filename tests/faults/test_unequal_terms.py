"""What a repro fetches changes overnight, and torch does not."""

import pytest

from tests.support.commits import git
from tests.support.nights import TODAY, YESTERDAY, write_config
from tests.support.wheels import write_wheel
from tests.support.world import day

# A build backend that needs no other package: it hands over the wheel that is committed beside it.
BACKEND = """
import glob, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    (name,) = glob.glob('*.whl')
    shutil.copy(name, folder)
    return name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
ANOTHER_PIN = ["packaging==24"]  # as between real nightlies, so the requirements are resolved again


def fetching_repro(world):
    """Returns the repro, and a function that changes what its `setup` fetches."""
    world.package("pip", "24.0")
    remote = world.root / "remote.txt"
    remote.write_text("sound")
    source = "import os, torch\nassert open(os.environ['REPRO_SETUP_DIR'] + '/model').read() == 'sound', 'bad model'"
    return world.repro(source, setup=[f"cp {remote} model"]), lambda: remote.write_text("spoilt")


def branch_repro(world):
    """Returns the repro, and a function that moves the branch that it requires."""
    folder = world.root / "remote"
    git(world.root, "init", "--quiet", "--initial-branch=main", folder)
    (folder / "backend.py").write_text(BACKEND)
    (folder / "pyproject.toml").write_text(PYPROJECT)

    def push(state):
        write_wheel(folder, "modelzoo", "1.0", {"modelzoo.py": f"STATE = {state!r}\n"})
        git(folder, "add", ".")
        git(folder, "commit", "--quiet", "-m", state)

    push("sound")
    source = "import modelzoo, torch\nassert modelzoo.STATE == 'sound', 'bad model'"
    return world.repro(source, requirements=[f"modelzoo @ git+{folder.as_uri()}@main"]), lambda: push("spoilt")


CHANGES = pytest.mark.parametrize(
    ("make", "what_changed"), [(fetching_repro, "setup"), (branch_repro, "modelzoo")], ids=["fetched", "branch"]
)


def words(world, *texts):
    return " ".join(texts).replace(str(world.root), "")


@CHANGES
def test_the_nightly_check_opens_no_issue(world, standin, make, what_changed):
    (repro, change), repo = make(world), standin.new_repo()
    config = write_config(world, repro, github={"repo": repo})
    world.nightly(YESTERDAY)
    assert world.bisect("nightly", config, "--json", **standin.environment()).json["repros"][0]["state"] == "passing"
    change()
    world.nightly(TODAY, requires=ANOTHER_PIN)
    check = world.bisect("nightly", config, "--json", **standin.environment())
    (row,) = check.json["repros"]
    assert (standin.issues(repo), row["regression"]) == ([], None)
    # Holding yesterday's content for both builds is as fair as naming what changed.
    is_held = (check.code, row["state"]) == (0, "passing")
    assert is_held or (check.code == 3 and what_changed in words(world, row["message"], *check.json["notes"]))


@CHANGES
def test_a_search_blames_no_build(world, make, what_changed):
    repro, change = make(world)
    world.nightly(1)
    world.nightly(2, requires=ANOTHER_PIN)
    assert world.bisect("try", repro, day(1)).code == 0
    change()
    outcome = world.run(repro, "--good", day(1), "--bad", day(2))
    result = outcome.json
    assert outcome.code != 0 and result["status"] != "found"
    assert result["reason"] == "both_pass" or what_changed in words(world, result["message"], *result["notes"])
