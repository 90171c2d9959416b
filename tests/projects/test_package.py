"""Searching a package other than torch, through the real command."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from bisector.git.repository import Repository
from bisector.index.contents import WheelFiles
from bisector.model.cancel import Cancel
from bisector.projects.package.origin import find_origin
from bisector.store import Database
from tests.support.commits import git
from tests.support.library import FAIL, SCRIPT, Library, area
from tests.support.wheels import write_wheel
from tests.support.world import BUG, day, nightly_version


@pytest.fixture(autouse=True)
def releases_of_torch(world):
    for version in ("2.6.0", "2.7.0", "2.8.0"):
        world.release(version)


def sides(result):
    return result["before"]["version"], result["after"]["version"]


def test_nightlies_that_name_no_commit_are_matched_by_their_files_and_identical_ones_run_once(world):
    library = Library(world)
    for number in range(1, 10):
        old = library.nightly(number)
    library.routine(2)
    guilty = library.change(
        "Check corners",
        area("from shapes import limits", "limits.check()") | {"shapes/limits.py": f"def check(): {FAIL}\n"},
    )
    library.routine(2)
    for number in range(10, 17):
        new = library.nightly(number)
    library.routine()

    result = library.bisect(good=1, bad=16, source=library.url)
    assert (result["package"], sides(result)) == ("shapes", ("1.0.0.dev20250109", "1.0.0.dev20250110"))
    assert (result["before"]["commit"], result["after"]["commit"], result["culprit"]["commit"]) == (old, new, guilty)
    assert len(result["probes"]) == 4  # the ends, and one confirmation of each side
    assert result["after"]["install"] == "pip install shapes==1.0.0.dev20250110 torch==2.8.0 numpy"


def test_a_repro_that_looks_at_the_version_is_not_misled_by_identical_nightlies(world):
    library = Library(world)
    for number in range(1, 9):
        library.nightly(number)
    script = "import shapes\nassert shapes.__version__ < '1.0.0.dev20250104', 'this version is not supported'\n"
    result = library.bisect("--depth", "nightly", good=1, bad=8, script=script)
    assert sides(result) == ("1.0.0.dev20250103", "1.0.0.dev20250104")


def test_releases_tagged_off_the_main_branch_with_a_src_layout_and_a_guilty_template(world):
    reads = area("text = open(__file__.replace('core.py', 'sides.jinja')).read()", f"if 'none' in text: {FAIL}")
    library = Library(world, "src/", files=reads | {"shapes/sides.jinja": "four"})

    def release(version):
        main = library.head, dict(library.files)
        library.change(f"Release {version}", {"shapes/notes.py": f"RELEASE = {version!r}\n"})
        git(library.folder, "tag", f"v{version}", library.publish(version))
        library.head, library.files = main

    release("0.9.0")
    library.routine(3)
    release("0.10.0")
    library.routine(6)
    guilty = library.change(
        "Simplify the template", {"shapes/sides.jinja": "none"}, "Pull Request resolved: https://x/pull/77"
    )
    library.routine(6)
    release("0.11.0")
    library.routine()
    result = library.bisect(good="0.9", bad="0.11.0")
    assert sides(result) == ("0.10.0", "0.11.0")
    assert (result["culprit"]["commit"], result["culprit"]["pr"], result["cause"]["files"]) == (
        guilty,
        77,
        ["shapes/sides.jinja"],
    )


def test_nightlies_numbered_by_the_calendar_that_record_a_short_hash(world):
    library = Library(world, name="shapes-nightly")

    def nightly(version):
        return library.publish(
            version, {"shapes/_version.py": f"__version__ = '0.0.post1+g{library.head[:7]}.d2025'\n"}
        )

    world.package("shapes-nightly", "0.8.0")
    old = nightly("2025.1.9")
    library.land("Only the docs", {"docs/index.md": "words"})
    guilty = library.change("Break it", area(FAIL))
    nightly("2025.1.10")
    result = library.bisect(good="2025-01-09", bad="2025.1.10")
    assert (result["before"]["commit"], result["culprit"]["commit"], result["after"]["date"]) == (
        old,
        guilty,
        "2025-01-10",
    )


def test_a_commit_that_changes_only_the_file_that_the_build_patches(world):
    library = Library(world)
    library.nightly(1)
    text = library.files["shapes/__init__.py"] + f"def area(): {FAIL}\n"
    guilty = library.change("Override it", {"shapes/__init__.py": text})
    library.nightly(2)
    assert library.bisect(good=1, bad=2)["culprit"]["commit"] == guilty


def test_a_wheel_that_no_commit_has_gets_its_files_named_and_no_commit(world):
    library = Library(world)
    library.nightly(1)
    library.routine(2)
    library.nightly(2, generated=area(FAIL))
    result = library.bisect(good=1, bad=2)
    assert (result["culprit"], result["suspects"], result["cause"]["files"]) == (None, [], ["shapes/core.py"])


@pytest.mark.parametrize(("keys", "held"), [({}, "2.7.0"), ({"torch": "2.6"}, "2.6.0")])
def test_torch_is_held_at_the_newest_release_that_suits_both_ends(world, keys, held):
    library = Library(world)
    library.publish("1.0", requires=["torch<2.8"])
    library.publish("2.0", area(FAIL), requires=["torch>=2.6"])
    script = f"import torch\nassert torch.__version__ == {held!r}\n{SCRIPT}"
    result = library.bisect("--depth", "release", good="1.0", bad="2.0", script=script, **keys)
    assert result["failure"]["type"] == "ValueError" and f"torch is held at {held}." in result["notes"]


@pytest.mark.parametrize("guilty", ["torch", "torchvision"])
def test_torchvision_moves_torch_with_it_and_the_cause_says_which_did_it(world, guilty):
    for number in range(1, 5):
        is_bad = number >= 3
        world.nightly(number, BUG if is_bad and guilty == "torch" else "pass")
        body = BUG if is_bad and guilty == "torchvision" else "torch.work()"
        files = {
            "torchvision/__init__.py": f"import torch\ndef resize(): {body}\n",
            "torchvision/io.py": f"N = {number}\n",
        }
        pin = f"torch=={nightly_version(number).partition('+')[0]}"
        write_wheel(world.nightly_dir, "torchvision", nightly_version(number, "0.22.0"), files, requires=[pin])
    repro = world.repro("import torchvision\ntorchvision.resize()\n", good=1, bad=4)
    result = world.run(repro, "--package", "torchvision", "--depth", "commit").json
    assert (result["package"], result["after"]["date"]) == ("torchvision", str(day(3)))
    if guilty == "torch":
        assert result["cause"]["dependency"] == {
            "name": "torch",
            "before": nightly_version(2),
            "after": nightly_version(3),
        }
    else:
        assert result["cause"]["files"] == ["torchvision/__init__.py"]


def test_walking_back_and_try_over_releases_numbered_by_the_calendar_without_torch(world):
    for version, body in {"2024.9.0": "pass", "2024.10.1": "pass", "2024.12.1": FAIL, "2025.2.0": FAIL}.items():
        world.package("files", version, {"files.py": f"def read(): {body}\n"})
    repro = world.repro("import files\nfiles.read()\n", package="files")
    assert world.run(repro).boundary == ("2024.10.1", "2024.12.1")
    tried = world.bisect("try", repro, "2024.9.0..2024.12.1", "--json").json["probes"]
    assert [probe["verdict"] for probe in tried] == ["pass", "pass", "fail"]
    assert not list(world.home.glob("cache/builds/*/torch-*"))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--package", "shaeps", "--good", "1.0", "--bad", "2.0"], 3, "how its name is spelled"),
        (["--package", "shapes==1.0"], 2, "is not a package's name"),
        (["--torch", "2.7"], 2, "Name that one with `package`"),
    ],
)
def test_wrong_calls(world, arguments, code, words):
    outcome = world.bisect("run", world.repro(), *arguments)
    assert outcome.code == code and words in outcome.err


def test_a_wheel_that_is_one_extension_module_is_placed_by_its_tag(world):
    library = Library(world)
    git(library.folder, "tag", "1.0", tagged := library.land("Release", {"shapes.cpp": ""}))
    library.routine()
    build, wheel = SimpleNamespace(package="shapes", version="1.0", date=None), {"shapes.so": "compiled"}
    with ExitStack() as stack, Database(world.root / "db") as database:
        files = WheelFiles(world.package("shapes", "1.0", wheel), stack)
        repository = Repository(str(library.folder), world.root / "clones", database, Cancel())
        assert find_origin(build, files, None, repository) == (tagged, "")


def test_the_tags_of_another_package_in_the_repository_are_passed_over(world):
    library = Library(world, "libs/")
    own = dict(library.files)
    for version in ("1.0", "2.0"):
        git(library.folder, "tag", f"v{version}", library.land("Other", dict.fromkeys(own) | {"other.py": version}))
    old = library.land("Bring shapes in", own | {"libs/shapes/new.py": "N = 1\n"})
    library.publish("1.0")
    guilty = library.change("Break it", area(FAIL))
    library.publish("2.0")
    result = library.bisect(good="1.0", bad="2.0")
    assert (result["before"]["commit"], result["culprit"]["commit"]) == (old, guilty)


def test_a_setting_with_version_in_its_name_tells_two_commits_apart(world):
    start = "__version__ = '0'\nMIN_TORCH_VERSION = 1\nfrom shapes.core import area\n"
    checks = area("import shapes", f"if shapes.MIN_TORCH_VERSION > 1: {FAIL}")
    library = Library(world, files=checks | {"shapes/__init__.py": start})
    library.publish("1.0")
    guilty = library.change("Ask for more", {"shapes/__init__.py": start.replace("= 1", "= 2")})
    library.publish("2.0")
    result = library.bisect(good="1.0", bad="2.0")
    assert (result["after"]["commit"], result["culprit"]["commit"]) == (guilty, guilty)


def test_a_module_that_is_called_version_and_holds_code_is_tried_like_any_other(world):
    check = "def is_new_version():\n    {}\n"
    calls = area("from shapes import version", "version.is_new_version()")
    library = Library(world, files=calls | {"shapes/version.py": check.format("pass")})
    library.publish("1.0")
    guilty = library.change("Be stricter", {"shapes/version.py": check.format(FAIL)})
    library.routine()
    library.publish("2.0")
    assert library.bisect(good="1.0", bad="2.0")["culprit"]["commit"] == guilty


@pytest.mark.parametrize(("nightly", "latest"), [("0.1.dev20190101", "2.0"), ("2.1.dev20190101", "2.1.dev20190101")])
def test_latest_is_not_a_nightly_that_releases_have_left_behind(world, nightly, latest):
    for version in (nightly, "2.0"):
        world.package("shapes", version)
    tried = world.bisect("try", world.repro("import shapes\nprint(1)\n", package="shapes"), "latest", "--json").json
    assert [probe["version"] for probe in tried["probes"]] == [latest]


def test_releases_inside_the_boundary_that_have_no_wheel_or_are_yanked_are_named(world):
    library = Library(world)
    for version, body in {"1.0": "pass", "1.2": FAIL, "1.3": FAIL}.items():
        library.publish(version, area(body))
    page = world.package_dir / "shapes/index.html"
    sdists = "".join(f'<a href="shapes-{version}.tar.gz">x</a>' for version in ("1.0", "1.1", "1.4"))
    page.write_text(page.read_text().replace('href="shapes-1.2', 'data-yanked="" href="shapes-1.2') + sdists)
    result = library.bisect("--depth", "release", good="1.0", bad="1.3")
    assert any(note.endswith("was not run: 1.1, 1.2.") for note in result["notes"])


@pytest.mark.parametrize("second", ["shapes/a.py", "shapes/b.py"])
def test_rule_11_a_commit_that_was_mended_without_a_revert_is_not_the_culprit(world, second):
    sound, broken = "def check(): pass\n", f"def check(): {FAIL}\n"
    library = Library(
        world,
        files=area("from shapes import a, b", "a.check()", "b.check()") | {"shapes/a.py": sound, "shapes/b.py": sound},
    )
    library.publish("1.0")
    library.change("Break it", {"shapes/a.py": broken})
    library.routine(8)
    library.change("Mend it", {"shapes/a.py": sound})
    guilty = library.change("Break it anew", {second: f"# anew\ndef check():\n    {FAIL}\n"})
    library.routine()
    library.publish("2.0")
    assert library.bisect(good="1.0", bad="2.0")["culprit"]["commit"] == guilty


def test_an_extra_that_names_another_extra_is_followed(world):
    world.package("helper", "1.0")
    Library(world).publish("2.0", requires=['helper; extra == "small"', 'shapes[small]; extra == "all-of-it"'])
    repro = world.repro("import shapes, helper\n", package="shapes", requirements=["shapes[all_of_it]"])
    assert world.bisect("try", repro, "2.0").code == 0


@pytest.mark.parametrize(
    ("script", "words"), [("import torch\n", "never imports shapes"), ("import corners\n", "not from the build")]
)
def test_a_run_that_did_not_use_the_build_is_no_pass(world, script, words):
    world.package("shapes", "2.0", {"shapes/__init__.py": "", "corners.py": FAIL})
    (world.root / "corners.py").write_text("")
    (probe,) = world.bisect("try", world.repro(script, package="shapes", files=["corners.py"]), "2.0", "--json").json[
        "probes"
    ]
    assert probe["verdict"] == "unusable" and words in probe["detail"]
