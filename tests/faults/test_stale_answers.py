"""Something outside the repro's own files changes between two searches, and the second answer follows it."""

import pytest

from tests.support.world import nightly_version

FAILS_FROM = "import torch\nassert int(torch.__version__.partition('+')[0][-2:]) < first_bad, 'unknown format'\n"


@pytest.fixture(autouse=True)
def three_nights(world):
    for number in (1, 2, 3):
        world.nightly(number)


def breaks_on(number):
    return nightly_version(number - 1), nightly_version(number)


def test_a_repointed_link_in_a_mount(world):
    link = world.root / "data/latest"
    for number in (2, 3):
        (world.root / f"data/v{number}").mkdir(parents=True)
        (world.root / f"data/v{number}/format").write_text(str(number))
    repro = world.repro(f"first_bad = int(open('{link}/format').read())\n{FAILS_FROM}", good=1, bad=3, mounts=["data"])
    for number in (2, 3):
        link.unlink(missing_ok=True)
        link.symlink_to(f"v{number}")
        assert world.run(repro).boundary == breaks_on(number)


def test_an_edited_module_on_pythonpath(world):
    library = world.root / "library"
    library.mkdir()
    repro = world.repro(f"from limits import first_bad\n{FAILS_FROM}", good=1, bad=3, env={"PYTHONPATH": str(library)})
    for number in (2, 3):
        (library / "limits.py").write_text(f"first_bad = {number}" + "\n" * number)  # a new size outdates the .pyc
        assert world.run(repro).boundary == breaks_on(number)


@pytest.mark.parametrize(("without_it", "reason"), [("raise", "both_fail"), ("first_bad = 99", "both_pass")])
def test_a_data_file_that_appears_after_an_inconclusive_search(world, without_it, reason):
    data = world.root / "format"
    source = f"try: first_bad = int(open('{data}').read())\nexcept OSError: {without_it}\n{FAILS_FROM}"
    repro = world.repro(source, good=1, bad=3)
    assert world.run(repro).json["reason"] == reason
    data.write_text("3")
    outcome = world.run(repro)
    assert (outcome.json["status"], outcome.boundary) == ("found", breaks_on(3))
