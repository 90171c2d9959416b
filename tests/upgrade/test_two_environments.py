"""`--good old.txt --bad new.txt`, through the real command."""

import os
import sys

import pytest

import bisector
from tests.support.library import FAIL, Library, area
from tests.support.pythons import other_python
from tests.support.world import BUG


def publish(world, name, versions, first_bad=None, requires=None):
    for version in versions:
        is_bad = first_bad is not None and versions.index(version) >= versions.index(first_bad)
        files = {f"{name}/__init__.py": f"BAD = {is_bad}\ndef work():\n    {FAIL if is_bad else 'pass'}\n"}
        world.package(name, version, files, requires=(requires or {}).get(version, ()))


def search(world, script, old, new, *arguments):
    for name, pins in (("old.txt", old), ("new.txt", new)):
        (world.root / name).write_text("\n".join(pins.split()))
    return world.run(world.repro(script), "--good", "old.txt", "--bad", "new.txt", *arguments)


def answer(outcome):
    assert outcome.code == 0, outcome.err + outcome.out
    return outcome.json["package"], *outcome.boundary


def test_from_the_package_to_its_release_and_its_commit_with_the_rest_held(world):
    for version in ("2.6.0", "2.8.0"):
        world.release(version)
    library = Library(world)
    library.publish("1.0")
    library.routine()
    library.publish("1.1")
    guilty = library.change("Break it", area(FAIL))
    library.routine()
    library.publish("1.2")
    library.routine()
    library.publish("1.3")
    outcome = search(
        world,
        "import torch, shapes\nshapes.area()\n",
        "torch==2.6.0+cpu shapes==1.0 numpy==1.26.4",
        "torch==2.8.0+cu126 shapes==1.3 numpy==2.2.0",
        *("--depth", "commit", "--repository", library.folder),
    )
    assert answer(outcome) == ("shapes", "1.1", "1.2")
    assert outcome.json["culprit"]["commit"] == guilty
    assert outcome.json["after"]["install"] == "pip install shapes==1.2 numpy==1.26.4 torch==2.6.0"
    assert outcome.json["message"].startswith("This change causes the failure: shapes 1.0 to 1.3. 1.2 is the first")


def test_torch_is_searched_with_what_it_pins(world):
    publish(world, "triton", ["1", "2", "3"])
    for version, triton, work in (("2.6.0", 1, "pass"), ("2.7.0", 2, BUG), ("2.8.0", 3, BUG)):
        world.release(version, work, requires=[f"triton=={triton}"])
    old, new = "torch==2.6.0 triton==1 numpy==1.26.4", "torch==2.8.0 triton==3 numpy==2.2.0"
    outcome = search(world, "import torch\ntorch.work()\n", old, new)
    assert answer(outcome) == ("torch", "2.6.0", "2.7.0")
    assert "together with triton" in outcome.json["message"]


def test_of_a_group_the_cause_names_the_one_that_did_it(world):
    publish(world, "words", ["1", "2", "3", "3.5"], "3")
    limits = {"1": ["words<2"], "2": ["words>=2,<3"], "3": ["words>=3"]}
    publish(world, "models", ["1", "2", "3"], requires=limits)
    script = "import models, words\nwords.work()\n"
    outcome = search(world, script, "models==1 words==1", "models==3 words==3", "--depth", "commit")
    assert answer(outcome) == ("models", "2", "3")
    assert outcome.json["cause"]["dependency"] == {"name": "words", "before": "2", "after": "3"}


def test_two_that_are_needed_together_without_torch(world):
    for name in ("one", "other", "idle"):
        publish(world, name, ["1", "2", "3"], "2")
    script = "import one, other\nassert not (one.BAD and other.BAD), 'they clash'\n"
    outcome = search(world, script, "one==1 other==1 idle==1", "one==3 other==3 idle==3")
    assert answer(outcome) == ("one", "1", "2")
    assert "needed together to cause the failure: one 1 to 3" in outcome.json["message"]
    assert "other 1 to 3" in outcome.json["message"] and "idle" not in outcome.json["message"]


@pytest.mark.parametrize(
    ("script", "old", "new", "sides"),
    [
        ("import extra", "base==1 extra==1", "base==2", ("1", "not installed")),
        (
            "import importlib.util as u\nassert not u.find_spec('extra'), 'it is in the way'",
            "base==1",
            "base==2 extra==1",
            ("not installed", "1"),
        ),
        ("import extra\nassert extra.BAD, 'too old'", "base==1 extra==3", "base==2 extra==1", ("1", "2")),
    ],
    ids=["removed", "added", "downgraded"],
)
def test_other_moves_than_upgrades(world, script, old, new, sides):
    publish(world, "base", ["1", "2"])
    publish(world, "extra", ["1", "2", "3"], "2")
    assert answer(search(world, script, old, new)) == ("extra", *sides)


def test_a_package_that_fails_as_it_is_imported(world):
    for version in "123":
        world.package("base", version, {"base/__init__.py": FAIL if version > "1" else "pass"})
    assert answer(search(world, "import base", "base==1", "base==3")) == ("base", "1", "2")


def test_ends_that_both_pass_blame_nothing(world):
    publish(world, "base", ["1", "2"])
    outcome = search(world, "import base", "base==1", "base==2")
    assert (outcome.code, outcome.json["reason"], outcome.boundary) == (1, "both_pass", (None, None))


def test_a_dry_run_lists_the_moves(world):
    publish(world, "base", ["1", "2"])
    outcome = search(world, "import base", "base==1 numpy==2.2.0", "base==2 numpy==2.2.0", "--dry-run")
    assert outcome.json["packages"] == [{"name": "base", "before": "1", "after": "2"}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to search"),
        (["--bad", "2.8.0"], "`bad` must be one too"),
        (["--bad", "nwe.txt"], "Did you mean 'new.txt'"),
        (["--package", "base"], "Remove `package`"),
    ],
)
def test_wrong_calls(world, arguments, words):
    publish(world, "base", ["1"])
    outcome = search(world, "import base", "base==1", "Base==1", *arguments)
    assert outcome.code == 2 and words in outcome.err


@pytest.mark.parametrize(
    ("script", "is_elsewhere"),
    [("import base\nbase.work()", True), ("from base import AdamW", True), ("import torch\ntorch.work()", False)],
)
def test_two_ends_of_torch_that_fail_inside_another_package(world, script, is_elsewhere):
    publish(world, "base", ["1"], "1")
    for version in ("2.6.0", "2.8.0"):
        world.release(version, BUG)
    message = world.run(world.repro(script, good="2.6.0", bad="2.8.0", requirements=["base"])).json["message"]
    assert ("torch is probably not the cause" in message) == is_elsewhere
    assert ("--good old.txt --bad new.txt" in message, "GPU" in message) == (is_elsewhere, not is_elsewhere)


def test_two_venvs_whose_python_did_it_through_the_python_api(world, monkeypatch):
    publish(world, "base", ["1", "2"])
    own = "{}.{}".format(*sys.version_info)
    for name, python, version in (("old", "3.10", "1"), ("new", own, "2")):
        info = world.root / name / f"lib/python{python}/site-packages/base-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: base\nVersion: {version}\n")
    path = f"{os.environ['PATH']}:{os.path.dirname(other_python('3.10'))}"  # noqa: PTH120
    monkeypatch.setattr(os, "environ", world.variables | {"PATH": path})
    repro = world.repro("import sys, base\nassert sys.version_info < (3, 11), 'too new'\n")
    result = bisector.run(repro, good=world.root / "old", bad=world.root / "new", confirm=1)
    assert (result.status, result.package) == ("found", "python"), result.message
    assert (result.before.version, result.after.version) == ("3.10", own)


def test_a_package_that_became_editable_is_not_taken_for_removed(world):
    publish(world, "base", ["1", "2"])
    publish(world, "extra", ["1"])
    outcome = search(world, "import base, extra", "base==1 extra==1", "base==2 -efile:///home/me/extra", "--dry-run")
    assert [each["name"] for each in outcome.json["packages"]] == ["base"]
    assert "No version is given for extra, so both ends get the same." in outcome.json["notes"]


def test_a_release_that_allows_the_guilty_dependency_is_not_blamed_for_it(world):
    publish(world, "words", ["1", "2"], "2")
    publish(world, "models", ["1", "2", "3"], requires={"1": ["words<2"], "2": ["words"], "3": ["words>=2"]})
    outcome = search(world, "import models, words\nwords.work()\n", "models==1 words==1", "models==3 words==2")
    assert outcome.boundary == ("2", "3")
    assert "2 and 3 ran with different versions of words" in " ".join(outcome.json["notes"])


def test_a_package_that_a_file_leaves_out_and_another_requires_is_not_taken_for_removed(world):
    publish(world, "words", ["1", "2", "3"], "2")
    publish(world, "models", ["1"], requires={"1": ["words"]})
    outcome = search(world, "import models, words\nwords.work()\n", "models==1 words==1", "models==1")
    assert answer(outcome) == ("words", "1", "2")
    assert outcome.json["message"].startswith("This change causes the failure: words 1 to 3.")
