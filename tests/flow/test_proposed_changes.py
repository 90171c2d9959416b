"""`bisect try` with a patch, a pull request or a commit."""

import pytest

from bisector.cause.proposal import from_file
from bisector.model.cancel import Cancel
from bisector.projects.torch.layout import TorchLayout
from tests.support.commits import FAIL, NATIVE, Upstream, core, git
from tests.support.library import FAIL as LIBRARY_FAILS
from tests.support.library import SCRIPT, Library, area
from tests.support.world import day

BROKEN, FIXED = core("size = 1", FAIL), core("size = 1", "return size")


@pytest.fixture
def upstream(world):
    """The nightly of day 1 is broken."""
    made = Upstream(world, BROKEN)
    made.nightly(1)
    return made


def attempt(upstream, *arguments, build=None):
    world = upstream.world
    return world.bisect("try", world.repro(), build or day(1), "--json", *arguments)


def verdicts(outcome):
    return [probe["verdict"] for probe in outcome.json["probes"]]


def patch_of(upstream, sha, *options):
    path = upstream.world.root / "fix.diff"
    path.write_text(git(upstream.folder, "show", *options, sha) + "\n")
    return path


def test_a_patch_that_fixes_it_exits_0_however_it_was_saved(upstream):
    fix = upstream.land("Fix it", FIXED | {"test/test_core.py": "new\n", "torch/extra.py": "NEW = 1\n"})
    path = patch_of(upstream, fix)
    outcome = attempt(upstream, "--patch", path)
    assert (outcome.code, verdicts(outcome)) == (0, ["fail", "pass"]), outcome.err
    assert "fix.diff fixes it: it fails without, and passes with it" in outcome.json["message"]
    assert not [note for note in outcome.json["notes"] if "native" in note]
    text = patch_of(upstream, fix, "--no-prefix").read_text()
    path.write_bytes(f"```diff\n{text}```\n".replace("\n", "\r\n").encode("utf-16"))
    assert verdicts(attempt(upstream, "--patch", path)) == ["fail", "pass"]


SAVED = {
    "clean": lambda text: text.encode(),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows code page": lambda text: text.encode("cp1252"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "trimmed lines": lambda text: text.replace(" \n", "\n").encode(),
    "padded by a terminal": lambda text: text.replace("\n", "   \n").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_patch_gives_the_same_file_however_it_was_saved(tmp_path, way):
    text = "--- a/torch/core.py\n+++ b/torch/core.py\n@@ -1,4 +1,4 @@\n # café\n \n-a = 1\n+a = 'naïve'\n b = 2\n"
    (tmp_path / "fix.diff").write_bytes(SAVED[way](text))
    diff = from_file(tmp_path / "fix.diff", TorchLayout(), Cancel()).diff
    after = diff.applied({"torch/core.py": "# café\n\na = 1\nb = 2\n".encode()})
    assert after == {"torch/core.py": "# café\n\na = 'naïve'\nb = 2\n".encode()}


def test_native_code_is_said_not_to_be_applied(upstream):
    both = upstream.land("Fix half", core("size = 2", FAIL) | {NATIVE: "mended"})
    outcome = attempt(upstream, "--commit", both[:10], "--pytorch-repo", upstream.folder)
    assert (outcome.code, verdicts(outcome)) == (1, ["fail", "fail"]), outcome.err
    assert "the Python part of commit" in outcome.json["message"]
    assert f"native code, which was not applied: {NATIVE}" in " ".join(outcome.json["notes"])
    native = upstream.land("Fix the rest", {NATIVE: "better"})
    outcome = attempt(upstream, "--commit", native, "--pytorch-repo", upstream.url)
    assert outcome.code == 2
    assert "changes only native code" in outcome.json["error"]


@pytest.mark.parametrize("state", ["open", "in conflict", "landed"])
def test_a_pull_request_is_its_own_change_and_no_other(upstream, state):
    start = upstream.head
    unrelated = {"torch/utils/__init__.py": "raise ImportError\n", "torch/__init__.py": "raise ImportError\n"}
    if state == "in conflict":
        git(upstream.folder, "update-ref", "refs/pull/7/head", upstream.land("Fix it", FIXED))
        upstream.head = start
        upstream.land("Go on", unrelated)
    elif state == "open":
        upstream.land("The one below it in a stack", unrelated)
        git(upstream.folder, "update-ref", "refs/pull/7/merge", upstream.land("Merge", FIXED))
    else:
        upstream.land("Before it (#77)", unrelated, "As for #7.")
        fix = upstream.land("Fix it (#7)", FIXED, "Done.")
        upstream.revert(fix, BROKEN)
    outcome = attempt(upstream, "--pr", 7, "--repository", upstream.url)
    assert (outcome.code, verdicts(outcome)) == (0, ["fail", "pass"]), outcome.err


def test_a_build_that_has_the_change_is_run_with_it_undone(upstream):
    path = patch_of(upstream, upstream.land("Fix it", FIXED))
    upstream.nightly(2)
    outcome = attempt(upstream, "--patch", path, build=day(2))
    assert (outcome.code, verdicts(outcome)) == (0, ["fail", "pass"]), outcome.err
    assert "has fix.diff already" in " ".join(outcome.json["notes"])


@pytest.mark.parametrize(
    ("value", "threshold", "code", "said"),
    [
        ("5", None, 0, "improves ms: 10 without, and 5 with it"),
        ("10 + 0", None, 1, "does not measurably improve ms: 10 without, and 10 with it"),
        ("20", None, 1, "worsens ms: 10 without, and 20 with it"),
        ("1 / 0", None, 1, "fails in another way with it"),
        ("5", 7, 0, "fixes it"),
        ("5", 1, 1, "fails both with"),
    ],
)
def test_a_metric_must_improve_or_meet_its_threshold(world, value, threshold, code, said):
    upstream = Upstream(world, core("print(f'REPRO_METRIC ms={10}')"))
    upstream.nightly(1)
    path = patch_of(upstream, upstream.land("Tune it", core(f"print(f'REPRO_METRIC ms={{{value}}}')")))
    repro = world.repro(metric={"name": "ms", "threshold": threshold})
    outcome = world.bisect("try", repro, day(1), "--json", "--patch", path)
    assert outcome.code == code, outcome.err
    assert said in outcome.json["message"]


def test_what_cannot_be_tried_gets_one_message(upstream):
    upstream.land("Rewrite it", core("other = 3", "another = 4"))
    path = patch_of(upstream, upstream.land("Fix it", core("other = 3", "another = 5")))
    assert "does not apply to" in attempt(upstream, "--patch", path).json["error"]
    path.write_text("It works for me.\n")
    assert "cannot be read as a patch" in attempt(upstream, "--patch", path).json["error"]
    assert "takes a repository" in attempt(upstream, "--pr", 7).json["error"]
    assert "neither refs/pull/7/head" in attempt(upstream, "--pr", 7, "--repository", upstream.folder).json["error"]


def test_a_commit_of_a_package_with_a_src_folder_breaks_it(world):
    world.release("2.6.0")
    library = Library(world, "src/")
    library.publish("1.0")
    sha = library.change("Speed it up", area(LIBRARY_FAILS))
    repro = world.repro(SCRIPT, package="shapes")
    outcome = world.bisect("try", repro, "1.0", "--commit", sha, "--repository", library.folder)
    assert outcome.code == 1, outcome.err
    assert f"commit {sha[:12]} breaks it" in " ".join(outcome.out.split())
