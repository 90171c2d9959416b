"""Where the binaries differ, a swap that seems to change nothing does not yet show a native cause."""

VERSION = "import importlib.metadata as m\nassert m.version({!r}) < '2', 'not supported'\n"


def cause(world, script, files=lambda version: {}, requires=lambda version: []):
    for version in "12":
        own = {"shapes/__init__.py": "", "shapes/_kernel.so": version, **files(version)}
        world.package("shapes", version, own, requires=requires(version))
    repro = world.repro(f"import shapes\n{script}", package="shapes", good="1", bad="2")
    return world.run(repro, "--depth", "commit").json["cause"]


def test_the_version_in_the_metadata(world):
    found = cause(world, VERSION.format("shapes"))
    assert found["kind"] == "unknown" and "follows the package's metadata" in found["summary"]


def test_a_dependency_that_is_looked_at_and_never_imported(world):
    world.package("helper", "1"), world.package("helper", "2")
    found = cause(world, VERSION.format("helper"), requires=lambda version: [f"helper=={version}"])
    assert found["dependency"] == {"name": "helper", "before": "1", "after": "2"}


def test_python_that_runs_in_a_child_with_variables_of_its_own(world):
    script = (
        "import subprocess, sys\n"
        "said = subprocess.check_output([sys.executable, '-c', 'import shapes; print(shapes.area())'], env={})\n"
        "assert int(said) == 1, 'the area is wrong'\n"
    )
    found = cause(world, script, lambda version: {"shapes/__init__.py": f"def area():\n    return {version}\n"})
    assert found["functions"] == [{"file": "shapes/__init__.py", "name": "area"}]


def test_a_module_beside_the_package_that_was_removed(world):
    found = cause(world, "import helper\n", lambda version: {"helper.py": ""} if version == "1" else {})
    assert found["files"] == ["helper.py"] and "more than Python" not in found["summary"]


def test_python_that_is_installed_from_the_wheels_data_folder(world):
    script = "import more\nassert more.VALUE == 1, 'the value is wrong'\n"
    found = cause(world, script, lambda version: {f"shapes-{version}.data/purelib/more.py": f"VALUE = {version}"})
    assert found["kind"] == "unknown" and "more.py, which cannot be swapped" in found["summary"]
