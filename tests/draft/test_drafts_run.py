"""A draft runs unedited to the boundary, on stand-in releases."""

from tests.support.world import BUG

RELEASES = ("2.3.0", "2.4.0", "2.5.0")


def boundary_of(world, report):
    (world.root / "report.md").write_text(report)
    assert world.bisect("init", "bug", "--from-issue", "report.md").code == 0
    outcome = world.run("bug", "--runtime", "local", "--depth", "release", BISECT_NIGHTLY_INDEX="none")
    assert outcome.code == 0, outcome.out + outcome.err
    return outcome.boundary


def test_a_report_with_no_good_version_walks_back(world):
    for version in RELEASES:
        world.release(version, "pass" if version == "2.3.0" else BUG)
    report = "```\ntorch.work()\n```\n> RuntimeError: the storage is not resizable\n\nMy torch version is 2.5.0"
    assert boundary_of(world, report) == ("2.3.0", "2.4.0")


def test_a_file_is_saved_on_one_release_and_loaded_on_the_others(world):
    for version in RELEASES:
        init = f"""\
def save(path): open(path, "w").write({version!r})
def load(path): assert {version!r} < "2.5" or open(path).read() != "2.3.0", "the old format is gone"
"""
        world.release(version, files={"torch/__init__.py": f"from torch.version import __version__\n{init}"})
    report = "On torch 2.3:\n```\ntorch.save('a.pt')\n```\nThen on torch 2.5:\n```\ntorch.load('a.pt')\n```"
    assert boundary_of(world, report) == ("2.4.0", "2.5.0")


def test_a_report_that_only_prints_is_compared_back_to_the_change(world):
    for version in RELEASES:
        world.release(version, "return 6" if version == "2.3.0" else "return 7")
    report = "The sum is wrong in torch 2.5:\n```\n>>> print(torch.__version__)\n2.5.0\n>>> torch.work()\n7\n```"
    assert boundary_of(world, report) == ("2.3.0", "2.4.0")
