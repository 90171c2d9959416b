"""--build, with a real compiler."""

import signal
import time

import pytest

from bisector.git.checkout import Checkout
from bisector.git.command import RepositoryError
from bisector.model.cancel import Cancel
from bisector.repro import load_repro
from tests.support.commits import NATIVE, Upstream, core, git
from tests.support.library import SCRIPT, area
from tests.support.native_library import CHECK, NativeLibrary, kernel
from tests.support.world import finish


@pytest.fixture
def library(world):
    made = NativeLibrary(world)
    made.release("1.0")
    return made


def plant(library):
    library.native()
    culprit = library.native(2)
    library.native()
    library.release("2.0")
    return culprit


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_native_fault_among_thirty_commits_is_named_and_a_repeat_builds_nothing(world, library):
    for number in range(15):
        library.routine()
        sha = library.native({6: "oops(", 7: 4, 10: 2}.get(number))
        if number == 6:
            broken = sha
        if number == 10:
            culprit = sha
    library.release("2.0")
    untouched = snapshot(library.folder)

    result = library.search("--build", "--jobs", 3, "--out", world.root / "out")
    assert (result["culprit"]["commit"], result["cause"]["kind"], result["level"]) == (culprit, "native", "commit")
    builds = library.journal("builds")
    assert len(builds) <= 7
    assert {line.split()[1] for line in builds} == {"2.6.0"}
    assert library.journal("compiled").count("csrc/module.c") == 1
    assert "error" in (world.root / f"out/logs/build-{broken[:12]}.log").read_text()
    notes = " ".join(result["notes"])
    assert notes.index("15 of 30 commits, so this takes about 6 builds") < notes.index("One build took")
    built = {row["version"].split()[1] for row in result["experiments"] if "built from source" in row["version"]}
    assert {culprit[:12], git(library.folder, "rev-parse", f"{culprit}^")[:12]} <= built
    assert snapshot(library.folder) == untouched

    assert library.search("--build")["culprit"]["commit"] == culprit
    assert library.journal("builds") == builds
    assert world.bisect("cache", "prune", "--all").code == 0
    assert library.journal("builds") == []


def test_without_the_flag_nothing_is_built_and_the_report_mentions_it(library):
    plant(library)
    result = library.search()
    assert (result["culprit"], result["cause"]["kind"], library.journal("builds")) == (None, "native", [])
    assert "--build" in result["cause"]["summary"]


def test_a_python_commit_is_laid_over_the_build_before_it(library):
    library.native(5)
    library.routine()
    culprit = library.change("Refuse five", area(*CHECK, "if corners() == 5: raise ValueError('five')"))
    library.routine()
    library.native()
    library.release("2.0")
    assert library.search()["culprit"] is None
    result = library.search(build=True)
    assert (result["culprit"]["commit"], result["cause"]["files"]) == (culprit, ["shapes/core.py"])
    assert not any(culprit.startswith(line.split()[0]) for line in library.journal("builds"))


def test_a_file_that_does_not_look_native_is_not_blamed_on_the_next_native_commit(library):
    library.change("Read a table", {"csrc/kernel.c": kernel('\n#include "table.txt"\n'), "csrc/table.txt": "4"})
    library.routine()
    culprit = library.change("Edit the table", {"csrc/table.txt": "2"})
    library.routine()
    library.change("Add a helper", {"csrc/helper.c": "int helper;"})
    library.release("2.0", corners=2)
    assert library.search("--build")["culprit"]["commit"] == culprit


def test_a_flip_that_was_reverted_is_not_the_answer(library):
    library.native()
    first = library.native(2)
    library.change("Add a helper", {"csrc/helper.c": "int helper;"})
    library.revert(first, {"csrc/kernel.c": kernel(4)})
    culprit = library.native(1)
    library.release("2.0")
    assert library.search("--build")["culprit"]["commit"] == culprit


def test_rule_11_a_flip_that_was_mended_without_a_revert_is_not_the_answer(library):
    library.native(2)
    for number in range(3):
        library.change("Add a helper", {"csrc/helper.c": f"int helper{number};"})
    library.native(4)
    culprit = library.native(1)
    library.release("2.0")
    assert library.search("--build")["culprit"]["commit"] == culprit


def test_the_python_of_a_commit_that_also_touches_native_code_is_not_called_native(library):
    library.native(5)
    python = area(*CHECK, "if corners() == 5: raise ValueError('five')")
    culprit = library.change("Refuse five", python | {"csrc/helper.c": "int helper;"})
    library.native()
    library.release("2.0")
    result = library.search("--build")
    assert (result["culprit"]["commit"], result["cause"]["kind"]) == (culprit, "python")
    assert result["cause"]["functions"] == [{"file": "shapes/core.py", "name": "area"}]
    assert "does not show" not in result["cause"]["summary"]


def test_a_commit_that_does_not_build_next_to_the_change_leaves_a_range(library):
    library.native()
    broken, mended = library.native("oops("), library.native(2)
    library.native()
    library.release("2.0")
    result = library.search("--build")
    assert result["culprit"] is None
    assert [each["commit"] for each in result["suspects"][:2]] == [broken, mended]
    assert "leave 2 commits" in result["cause"]["summary"]


@pytest.mark.parametrize(("flags", "end"), [("-DCORNERS=2", "first"), ("-DCORNERS=4", "last")])
def test_our_own_toolchain_is_blamed_on_no_commit(world, flags, end):
    library = NativeLibrary(world)
    library.native("CORNERS")
    library.release("1.0", corners=4)
    library.native(times=2)
    library.release("2.0", corners=2)
    result = library.search("--build", env={"CFLAGS": flags})
    assert result["culprit"] is None
    assert f"the range's {end} commit" in result["cause"]["summary"]


def test_the_repros_command_makes_the_wheel_and_the_flag_keeps_it(library):
    culprit = plant(library)
    command = """mkdir -p dist build; echo used >> build/command; PYTHONPATH=tools python -c '
import backend; backend.build_wheel("dist")'"""
    library.world.package("packaging", "25")
    result = library.search("--build", build=command, requirements=["packaging"], source=library.url)
    assert result["culprit"]["commit"] == culprit
    assert len(library.journal("command")) == len(library.journal("builds")) > 0


@pytest.mark.parametrize(("written", "flag", "read"), [("yes", None, True), ("make", False, False), (None, True, True)])
def test_the_key_and_the_flag(world, written, flag, read):
    assert load_repro(world.repro(build=written), {"build": flag}).build is read


def test_when_nothing_builds_the_search_stops_early_and_remembers_no_failure(world, library):
    library.native(times=6)
    culprit = plant(library)
    mended = world.root / "mended"
    build = f"test -e {mended}; PYTHONPATH=tools python -c 'import backend; backend.build_wheel(\"'$WHEEL_DIR'\")'"
    keys = {"build": build, "requirements": ["packaging"]}
    result = library.search(**keys)
    assert result["culprit"] is None
    assert "no commit builds here" in " ".join(result["notes"])
    assert "Source builds: 4 made, 0 from the cache." in result["notes"]
    mended.touch()
    assert library.search(**keys)["culprit"]["commit"] == culprit


def test_a_missing_compiler_is_named(library):
    plant(library)
    result = library.search("--build", env={"PATH": str(library.world.root)})
    assert (result["culprit"], result["cause"]["kind"]) == (None, "native")
    assert "has no compiler" in " ".join(result["notes"])


def test_ctrl_c_and_the_budget_end_a_build_and_the_next_command_goes_on(world, library):
    culprit, hold = plant(library), world.root / "hold"
    hold.touch()
    keys = {"build": True, "env": {"WAIT_WHILE": str(hold)}}
    repro = world.repro(SCRIPT, package="shapes", good="1.0", bad="2.0", **keys)
    process = world.start("run", repro, "--repository", library.folder, "--confirm", 1)
    while not library.journal("builds"):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130

    result = library.search("--budget", "10s", **keys)
    assert result["culprit"] is None
    assert "stopped, because the budget ran out" in " ".join(result["notes"])
    hold.unlink()
    assert library.search(**keys)["culprit"]["commit"] == culprit


TORCH_BACKEND = """
import glob, os, zipfile

def build_wheel(out):
    assert (os.environ["USE_CUDA"], os.environ["BUILD_TEST"]) == ("0", "0")
    info = "torch-2.7.0a0+gitabc.dist-info"
    with zipfile.ZipFile(f"{out}/torch-2.7.0a0+gitabc-py3-none-any.whl", "w") as wheel:
        wheel.write("torch/core.py")
        wheel.write("aten/src/ATen/Kernel.cpp", "torch/lib/libtorch_cpu.so")
        wheel.writestr("torch/__init__.py", "from torch.core import work\\n__version__ = '2.7.0a0+gitabc'")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: torch\\nVersion: 2.7.0a0+gitabc\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
"""


@pytest.mark.parametrize("ends", [(1, 2), ("2.6.0+cpu", "2.7.0+cpu")])
def test_torch_is_built_between_nightlies_and_between_minor_releases(world, ends):
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": project, "backend.py": TORCH_BACKEND, **core("assert 'sound' in kernel")}
    upstream = Upstream(world, files)
    publish = upstream.nightly if ends[0] == 1 else upstream.release
    publish(ends[0])
    upstream.land("Speed up", {NATIVE: "sound and fast"})
    culprit = upstream.land("Speed up more", {NATIVE: "fast"})
    upstream.land("Speed up again", {NATIVE: "faster"})
    publish(ends[1])
    assert upstream.bisect("--build", good=ends[0], bad=ends[1])["culprit"]["commit"] == culprit


def with_submodule(world, url):
    inner = Upstream(world)
    first, second = inner.head, inner.land("Change", {NATIVE: "changed"})
    outer = world.root / "outer"
    git(world.root, "init", "--quiet", outer)
    (outer / ".gitmodules").write_text(f'[submodule "dep"]\npath = third_party/dep\nurl = {url}\n')
    git(outer, "add", ".")
    shas = []
    for sha in (first, second):
        git(outer, "update-index", "--add", "--cacheinfo", f"160000,{sha},third_party/dep")
        git(outer, "commit", "--quiet", "-m", "Move the submodule")
        shas.append(git(outer, "rev-parse", "HEAD"))
    return Checkout(world.root / "tree", world.root / "git", Cancel()), str(outer), shas


def test_a_checkout_moves_its_submodules_and_undoes_what_a_build_changed(world):
    checkout, source, shas = with_submodule(world, "../pytorch")
    file = world.root / "tree/third_party/dep" / NATIVE
    for sha, text in [(shas[0], "sound"), (shas[1], "changed"), (shas[1], "changed"), (shas[0], "sound")]:
        checkout.move_to(source, sha)
        assert (file.read_text(), git(world.root / "tree", "rev-parse", "HEAD")) == (text, sha)
        file.write_text("patched by the build")


def test_a_submodule_with_no_usable_address_is_refused(world):
    checkout, source, shas = with_submodule(world, "nowhere")
    with pytest.raises(RepositoryError, match="not a server"):
        checkout.move_to(source, shas[0])


@pytest.mark.docker
def test_builds_happen_in_the_container(world, library, engine):
    culprit = plant(library)
    world.variables |= engine.variables
    assert "has no compiler. Give one that has with --image" in " ".join(library.search("--build")["notes"])
    assert library.search("--build", "--image", engine.image_with_compiler())["culprit"]["commit"] == culprit
    assert engine.containers() == []
