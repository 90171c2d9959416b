import pytest

from bisector.failure import diagnose_run, fingerprint, matches, same_failure
from bisector.model.failure import Expectation
from bisector.model.observation import RunOutput
from tests.failure.logs import crash, failure, stack

INTERNAL = 'RuntimeError: {} INTERNAL ASSERT FAILED at "{}":{}, please report a bug to PyTorch. {}'


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("AssertionError: RSS grew by 384 MiB over 6 saves", "AssertionError: RSS grew by 1.2 GiB over 6 saves"),
        ("AssertionError: loaded [512, 0, 1]...", "AssertionError: loaded [-7, 1e-05, nan, 3]..."),
        ("OSError: cannot read '/tmp/tmpa_b1c2/x.pt'", "OSError: cannot read '/var/scratch/q/y.pt'"),
        ("OSError: tmpk3_zq9ab is gone", "OSError: tmpxxwqrtzu is gone"),
        ("TypeError: <Foo at 0x7f12ab> on cuda:0 (pid 12)", "TypeError: <Foo at 0x55ee> on cuda:1 (pid 99812)"),
        ("AssertionError: wrong on 2.3.1+cpu", "AssertionError: wrong on 2.6.0.dev20241112+cu124"),
        ("KeyError: 140234567", "KeyError: 139999111"),
        (INTERNAL.format("hooks_", "../c10d/r.cpp", 15, ""), INTERNAL.format("hooks_", "/__w/p/c10d/r.cpp", 17, "")),
        ("RuntimeError: [../gloo/pair.cc:5] bad op", "RuntimeError: [/w/p/gloo/pair.cc:61] bad op"),
        ("RuntimeError: Socket Timeout", "torch.distributed.DistStoreError: Socket Timeout"),
        ("ValueError: Safe load failed. Try \x1b[1mthis\x1b[0m", "ValueError: Safe load failed. We changed a default"),
    ],
)
def test_varying_parts_are_masked(a, b):
    first, second = failure(a), failure(b, line=30, inner=("renamed.py", "other", "return new(x)"))
    assert same_failure(first, second) and same_failure(second, first)
    assert fingerprint(first) == fingerprint(second)


@pytest.mark.parametrize(
    "tail", ["that is not resizable. Clone it first.", "that is not resizable (got 3)", "that cannot be resized at all"]
)
def test_a_reworded_tail_is_the_same_failure(tail):
    stem = "RuntimeError: Trying to resize storage"
    assert same_failure(failure(f"{stem} that is not resizable"), failure(f"{stem} {tail}"))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("RuntimeError: boom", "ValueError: boom"),
        ("RuntimeError: CUDA error: misaligned address", "RuntimeError: CUDA error: device-side assert triggered"),
        ("RuntimeError: the check failed in the forward pass", "RuntimeError: the check failed in the backward pass"),
        (
            "RuntimeError: Expected all tensors to be on the same device",
            "RuntimeError: Expected all tensors to be dense",
        ),
        ("RuntimeError: Missing key in the checkpoint: a.epoch.", "RuntimeError: Missing key in the checkpoint: a.lr."),
        ("RuntimeError: the sum reports torch.float16", "RuntimeError: the sum reports torch.float32"),
        ("RuntimeError: Error(s) in loading:\n\tMissing key(s)", "RuntimeError: Error(s) in loading:\n\tsize mismatch"),
        ("KeyError: '0.weight'", "KeyError: '1.weight'"),
        ("KeyError: 'model/a.w'", "KeyError: 'model/b.w'"),
        ("KeyError: 'model/a/w'", "KeyError: 'model/b/w'"),
        ("KeyError: 3", "KeyError: 4"),
        (INTERNAL.format("false", "a/b.cpp", 1, "bad stride"), INTERNAL.format("false", "a/b.cpp", 2, "no grad here")),
    ],
)
def test_different_messages_stay_apart(a, b):
    assert not same_failure(failure(a), failure(b))
    assert fingerprint(failure(a)) != fingerprint(failure(b))


@pytest.mark.parametrize("last", ["AssertionError", "AssertionError: off by 3"])
def test_asserts_are_told_apart_by_their_source(last):
    first = failure(last, code="assert a", inner=None)
    assert same_failure(first, failure(last, code="assert a", line=99, inner=None))
    assert not same_failure(first, failure(last, code="assert b", inner=None))


def test_bare_asserts_inside_torch_stay_apart():
    first, second = (failure("AssertionError", inner=("a.py", "f", f"assert {name}")) for name in "xy")
    assert not same_failure(first, second)


def test_crashes_differ_by_signal_and_place():
    here, there, unknown, abort = (
        diagnose_run(RunOutput(code, log)).failures[0]
        for code, log in [(-11, crash(5)), (-11, crash(20)), (139, ""), (-6, "")]
    )
    assert same_failure(here, unknown)
    assert not same_failure(here, there) and not same_failure(unknown, abort)


def hang(*stacks):
    dumps = {f"rank {rank}": text for rank, text in enumerate(stacks)}
    return diagnose_run(RunOutput(-9, "", timed_out_after=9, stacks=dumps)).failures[0]


def test_hangs_differ_by_where_any_rank_waits():
    assert same_failure(hang(stack(9), stack(8)), hang(stack(8, "wait"), stack(9)))
    assert same_failure(hang(stack(9), stack(8)), hang())
    assert same_failure(hang(stack(9, None)), hang(stack(11, None)))
    assert not same_failure(hang(stack(9), stack(8)), hang(stack(9), stack(7)))
    assert not same_failure(hang(stack(9, None)), hang(stack(40, None)))


def test_expect_reads_messages_and_never_source():
    found = failure("ValueError: two  \x1b[1mwords\x1b[0m\n\tand more", code="assert f(), 'in the source'")
    assert matches([Expectation(hang=True), Expectation(text="ValueError: two words and")], found)
    assert matches([Expectation(regex=r"^two w\w+")], found)
    assert not matches([Expectation(text="in the source"), Expectation(signal="SIGSEGV")], found)
    assert matches([Expectation(hang=True)], hang())
    assert matches([Expectation(text="loss is nan")], diagnose_run(RunOutput(2, "loss is nan\nbye\n")).failures[0])
