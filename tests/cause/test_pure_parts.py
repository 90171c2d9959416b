import pytest

from bisector.cause.changes import Explanation
from bisector.cause.diff import bounded_diff, is_undone, undo
from bisector.cause.experiments import Clues
from bisector.cause.suspects import git_bisect_lines, rank
from bisector.git.history import Commit, Edit, History
from bisector.projects.torch import Torch
from bisector.projects.torch.layout import TorchLayout


@pytest.mark.parametrize(
    ("path", "swappable", "native"),
    [
        ("torch/nn/parameter.py", True, False),
        ("torch/library.py", True, False),
        ("torch/_inductor/kernel/templates/mm.py.jinja", True, False),
        ("functorch/compile/__init__.py", True, False),
        ("torch/_dynamo/allowed.txt", True, False),
        ("torch/nn/functional.pyi", True, False),
        ("torch/CMakeLists.txt", True, True),
        ("torch/_C.cpython-311-x86_64-linux-gnu.so", False, True),
        ("torchgen/model.py", True, True),
        ("torch/csrc/jit/generate.py", False, True),
        ("torch/../../outside.py", False, True),
        ("tools/autograd/derivatives.yaml", False, True),
        (".ci/docker/ci_commit_pins/triton.txt", False, True),
        ("torch/_C/__init__.pyi.in", True, False),
        ("test/cpp/api/tensor.cpp", False, False),
        (".github/workflows/lint.yml", False, False),
    ],
)
def test_what_a_path_is(path, swappable, native):
    assert (TorchLayout().is_swappable(path), TorchLayout().is_native_source(path)) == (swappable, native)


def test_a_long_diff_is_cut_and_hides_no_other_file():
    diff = bounded_diff({"long.py": (None, b"x = 1\n" * 5000), "short.py": (b"old\n", b"\xff" * 5000)})
    assert "more lines]\n--- a/short.py" in diff and len(diff) < 3000
    assert bounded_diff({f"{number}.py": (b"", b"x") for number in range(30)}).endswith("[20 more files]\n")


def test_guesses_go_by_the_traceback_then_by_what_was_loaded():
    paths = ["docs/a.rst", "torch/far.py", "aten/a.cpp", "torch/nn/loaded.py", "torch/raised.py"]
    edit = Edit(old=None, new="1")
    commits = [Commit(sha=path, author="", message=path, edits={path: edit}) for path in paths]
    history = History(ends=("a", "b"), start="a", detour={}, commits=commits)
    ranked = rank(history, TorchLayout(), Clues(("torch/raised.py",), frozenset(["torch/nn/loaded.py"])), Explanation())
    assert [commit.sha for commit, _ in ranked] == paths[:0:-1]
    assert ranked[0][1] == "It changes torch/raised.py, which is in the traceback."


def test_the_search_for_a_fix_from_source_has_terms_of_its_own():
    start = git_bisect_lines("old", "new", "fix", ["a b"], [])[0]
    assert start == "git bisect start --term-old=broken --term-new=fixed new old -- 'a b'"


def test_links_lead_to_a_fork_and_carry_no_token():
    web_home = Torch(None, None, None, None).web_home
    assert web_home("https://token@github.com/some/fork.git", None) == "https://github.com/some/fork"
    assert web_home("/src/pytorch", None) == "https://github.com/pytorch/pytorch"


def test_a_change_is_undone_in_a_later_file_only_where_its_lines_still_stand():
    old, new = b"a\nb\nc\n", b"a\nB\nc\n"
    assert undo(b"more\n" + new + b"rest\n", old, new) == b"more\n" + old + b"rest\n"
    assert undo(b"a\nrewritten\nc\n", old, new) == b"a\nrewritten\nc\n"
    assert undo(new + new, old, new) == new + new
    assert undo(new, None, new) is None
    assert is_undone(b"more\n" + old, old, new) and not is_undone(b"a\nrewritten\nc\n", old, new)


def test_a_merge_commit_has_the_number_of_its_pull_request():
    assert Commit(sha="a", author="", message="Merge pull request #12 from some/branch\n\nSpeed up").pr == 12
