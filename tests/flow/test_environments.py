"""What is installed beside torch."""

import shutil

import pytest

from tests.support.index_server import serving
from tests.support.real_torch import real_world
from tests.support.wheels import write_wheel
from tests.support.world import BUG, day, nightly_version

VERSIONS = "from importlib.metadata import version\nraise SystemExit(' '.join(version(name) for name in {!r}))\n"


def installed(world, names, *builds, variables=(), **keys):
    """For each build, the versions of these packages in its environment."""
    outcome = world.bisect("try", world.repro(VERSIONS.format(names), **keys), *builds, "--json", **dict(variables))
    folder, probes = outcome.json["folder"], outcome.json["probes"]
    return [
        (world.root / folder / each["logs"]["output"]).read_text().split() if each["logs"] else each for each in probes
    ]


def test_old_builds_get_what_they_do_not_declare_and_the_window_shares_it(world):
    world.package("setuptools", "80.0.0")
    world.release("2.1.0")
    world.release("2.4.0")
    assert installed(world, ["numpy", "setuptools", "packaging"], "2.1.0", "2.4.0") == [["1.26.4", "69.5.1", "24"]] * 2
    assert installed(world, ["numpy"], "2.4.0") == [["2.2.0"]]


def test_a_package_released_midway_does_not_move_under_the_search(world):
    world.package("sympy", "1.0")
    world.nightly(1, requires=["sympy"])
    world.nightly(2, requires=["sympy>=0.9"])
    assert installed(world, ["sympy"], day(1)) == [["1.0"]]
    world.package("sympy", "2.0")
    assert installed(world, ["sympy"], day(2)) == [["1.0"]]
    world.bisect("cache", "prune", "--all")
    assert installed(world, ["sympy"], day(2)) == [["2.0"]]


def test_a_freely_chosen_dependency_is_not_blamed_on_a_build(world):
    world.package("sympy", "1.0")
    world.package("sympy", "2.0")
    work = f"import sympy\nif sympy.__version__ == '2.0': {BUG}"
    world.nightly(1, work, requires=["sympy<2"])
    world.nightly(2, work, requires=["sympy"])
    outcome = world.run(world.repro(good=1, bad=2))
    assert outcome.json["status"] == "range"
    assert any("different versions of sympy" in note for note in outcome.json["notes"])


def test_a_boundary_that_holds_on_equal_terms_is_found(world):
    world.package("sympy", "1.0")
    world.package("sympy", "2.0")
    world.nightly(1, requires=["sympy<2"])
    world.nightly(2, BUG, requires=["sympy"])
    outcome = world.run(world.repro(good=1, bad=2))
    assert (outcome.json["status"], outcome.boundary) == ("found", (nightly_version(1), nightly_version(2)))
    assert any("run again on equal terms" in note for note in outcome.json["notes"])


def test_triton_comes_from_the_nightly_index_alone(world):
    world.package("pytorch-triton", "9.0")
    write_wheel(world.nightly_dir, "pytorch-triton", "3.2.0+git0d4682f0", {"triton/__init__.py": ""})
    world.nightly(1, requires=["pytorch-triton"])
    world.nightly(2, requires=["pytorch-triton==9.0"])
    with serving(world.nightly_dir) as index:
        found, lacking = installed(
            world, ["pytorch-triton"], day(1), day(2), variables={"BISECT_NIGHTLY_INDEX": index.url}
        )
    assert found == ["3.2.0+git0d4682f0"]
    assert (lacking["verdict"], "pytorch-triton==9.0" in lacking["detail"]) == ("unusable", True)


def test_torchvision_is_the_build_that_pins_this_torch(world):
    for number in (1, 2, 3):
        world.nightly(number)
        pin = f"torch==2.7.0.dev{day(number - 1):%Y%m%d}"
        write_wheel(world.nightly_dir, "torchvision", nightly_version(number, "0.22.0"), {"tv.py": ""}, [pin])
    assert installed(world, ["torchvision"], day(2), requirements=["torchvision"]) == [[nightly_version(3, "0.22.0")]]


def test_a_requirement_cannot_replace_torch(world):
    world.package("torch", "2.0.0")
    world.package("downstream", "1.0", requires=["torch==2.0.0"])
    world.nightly(1)
    assert installed(world, ["torch", "downstream"], day(1), requirements=["downstream"]) == [
        [nightly_version(1), "1.0"]
    ]


def test_a_requirement_that_does_not_exist_is_named(world):
    world.nightlies(2, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=2, requirements=["no-such-package"]))
    assert outcome.json["reason"] == "end_unusable"
    assert "no-such-package" in outcome.json["message"]


def test_bytecode_is_shared_by_content(world):
    world.nightlies(2, first_bad=2)
    world.run(world.repro(good=1, bad=2))

    def copies(module):
        files = world.home.glob(f"cache/builds/*/envs/*/lib/*/site-packages/torch/__pycache__/{module}.*.pyc")
        return [file.stat().st_ino for file in files]

    assert (len(copies("__init__")), len(set(copies("__init__")))) == (2, 1)
    assert len(set(copies("core"))) == 2


def test_a_downstream_pytest_case_after_an_editable_install(tmp_path):
    world = real_world(tmp_path)
    world.variables["BISECT_NIGHTLY_INDEX"] = str(world.nightly_dir)
    world.nightlies(2, first_bad=2)
    project = world.root / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
        '[project]\nname = "downstream"\nversion = "1"\ndescription = ""\ndependencies = ["torch"]\n'
    )
    (project / "downstream.py").write_text("from torch import work\n")
    (project / "test_it.py").write_text("import downstream\n\ndef test_work():\n    downstream.work()\n")
    repro = world.repro(
        good=1,
        bad=2,
        files=["project"],
        setup=["pip install -e ./project", f"echo once >> {world.root}/setups"],
        command="pytest -q $REPRO_SETUP_DIR/project/test_it.py",
    )
    outcome = world.run(repro)
    assert outcome.boundary == (nightly_version(1), nightly_version(2)), outcome.err
    assert outcome.json["failure"]["message"] == "the storage is not resizable"
    assert (world.root / "setups").read_text().split() == ["once"] * 2


def test_a_setup_that_fails_shows_why(world):
    world.package("pip", "25.0")
    world.nightlies(2, first_bad=2)
    outcome = world.run(world.repro(good=1, bad=2, setup=["echo no such dataset; false", "true"]))
    assert outcome.json["reason"] == "end_unusable"
    assert "no such dataset" in outcome.json["message"]


def test_a_local_requirement_counts_by_its_content(world):
    world.nightly(1)
    for body, code in (("raise ValueError", 1), ("pass", 0)):
        wheel = write_wheel(world.root / "dist", "mine", "1.0", {"mine.py": body})
        assert (
            world.bisect("try", world.repro("import mine", requirements=[f"mine @ {wheel.as_uri()}"]), day(1)).code
            == code
        )


def test_an_index_without_numpy_still_serves(world):
    shutil.rmtree(world.package_dir / "numpy")
    world.nightly(1)
    assert world.bisect("try", world.repro(), day(1)).code == 0


def test_a_dependency_that_cannot_be_installed_makes_the_build_unusable(world):
    world.package("sympy", "1.0", {"sympy-1.0.data/nowhere/file": ""})
    world.nightly(1, requires=["sympy"])
    (probe,) = world.bisect("try", world.repro(), day(1), "--json").json["probes"]
    assert (probe["verdict"], "its dependencies cannot be installed" in probe["detail"]) == ("unusable", True)


def test_a_wheel_that_cannot_be_installed_is_named_before_its_dependencies(world):
    world.package("sympy", "1.0", {"sympy-1.0.data/nowhere/file": ""})
    world.nightly(1, requires=["sympy"], files={f"torch-{nightly_version(1)}.data/nowhere/file": ""})
    (probe,) = world.bisect("try", world.repro(), day(1), "--json").json["probes"]
    assert (probe["verdict"], probe["detail"].startswith("it cannot be installed")) == ("unusable", True)


@pytest.mark.parametrize("confirm", [0, 1])
def test_collect_env_runs_once_and_on_the_later_side(world, confirm):
    log = world.root / "described"
    source = f"import torch\nprint('PyTorch version:', torch.__version__)\nopen({str(log)!r}, 'a').write('x')\n"
    world.nightlies(4, first_bad=3, files={"torch/utils/collect_env.py": source})
    for _ in range(2):
        outcome = world.run(world.repro(good=1, bad=4), "--confirm", confirm)
        assert outcome.json["machine"]["collect_env"].split() == ["PyTorch", "version:", nightly_version(3)]
    assert log.read_text() == "x"
