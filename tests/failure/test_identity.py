import pytest

from bisector.failure import (
    diagnose_log,
    diagnose_run,
    fingerprint,
    is_anonymous,
    matches,
    place_of,
    same_failure,
    same_place,
    says_little,
)
from bisector.model.failure import Expectation, Failure, Frame
from bisector.model.observation import RunOutput
from tests.failure.logs import TORCH, crash, failure, stack, traceback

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


HERE, THERE = ("core.py", "work", "return op(x)"), ("nn/other.py", "work", "return op(x)")


@pytest.mark.parametrize(
    "last",
    [
        "NotImplementedError",
        "NotImplementedError\nDestroying the process group now",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "TypeError: cannot unpack non-iterable NoneType object",
        "TypeError: 'int' object is not callable",
        "AssertionError: Tensor-likes are not close!\n\nMismatched elements: 1 / 3",
        "AssertionError: 3 != 4",
        "IndexError: list index out of range",
        "ValueError: too many values to unpack (expected 2)",
        "KeyError: 0",
        "KeyError: 'weight'",
        "RuntimeError: not implemented yet",
        "RuntimeError: The size of tensor a (2) must match the size of tensor b (3) at non-singleton dimension 0",
    ],
)
def test_rule_8_where_the_message_says_little_the_place_must_agree(last):
    here = failure(last, inner=HERE)
    assert says_little(here) and not is_anonymous(here)
    assert same_failure(here, failure(last, line=70, inner=HERE))
    for elsewhere in (THERE, ("core.py", "rest", "return op(x)"), None):
        other = failure(last, inner=elsewhere)
        assert not same_failure(here, other) and not same_failure(other, here)


def test_a_telling_message_is_one_failure_though_its_place_is_known_to_differ():
    here, there = (failure("RuntimeError: the storage is not resizable", inner=each) for each in (HERE, THERE))
    assert same_failure(here, there) and not says_little(here) and not same_place(here, there)
    assert (place_of(here), place_of(there)) == ("torch/core.py, in work", "torch/nn/other.py, in work")


def test_internal_asserts_are_told_apart_by_their_native_file():
    first, moved, second, namesake = (
        failure(INTERNAL.format("false", file, line, ""), inner=inner)
        for file, line, inner in [
            ("../aten/native/Copy.cpp", 3, HERE),
            ("/__w/pytorch/aten/native/Copy.cpp", 9, THERE),
            ("../aten/native/Fill.cpp", 3, HERE),
            ("../aten/cpu/Copy.cpp", 3, HERE),
        ]
    )
    assert place_of(first) == place_of(moved) == "native/Copy.cpp"
    assert same_failure(first, moved) and same_place(first, moved)
    assert not any(same_failure(first, other) or same_place(first, other) for other in (second, namesake))


def test_a_comparing_helper_is_no_place():
    last = "AssertionError: Tensor-likes are not close!"
    old, new = (failure(last, inner=("testing/_comparison.py", name, "raise e")) for name in ("assert_equal", "close"))
    assert same_failure(old, new) and place_of(old) is None


def test_what_only_called_the_repro_is_no_place():
    frames = (Frame(file=f"{TORCH}/nn/module.py", function="_call_impl"), Frame(file="/repro/r.py", function="forward"))
    own = Failure(kind="exception", type="AssertionError", message="", frames=frames)
    assert place_of(own) is None and same_place(own, failure("AssertionError")) and not is_anonymous(own)


def test_segfaults_in_two_functions_differ_and_hangs_have_no_place():
    dumps = [
        crash().replace("  File", f'  File "{TORCH}/a.py", line {n} in {f}\n  File') for n, f in ("1f", "9f", "1g")
    ]
    first, moved, second = (diagnose_run(RunOutput(-11, dump)).failures[0] for dump in dumps)
    assert same_failure(first, moved) and not same_failure(first, second)
    assert same_place(hang(stack(8, "wait")), hang(stack(8))) and place_of(hang(stack(8))) is None


def exited(log, code=1):
    return diagnose_run(RunOutput(code, log)).failures[0]


@pytest.mark.parametrize("last", ["FAILED", "Test failed!", "=====", "the repro ended in an error, cleaning up"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("storage 3 is not resizable", "'something else'"),
        ("list index out of range", "division by zero"),
        ("CUDA error: misaligned address\nCompile with DSA", "CUDA error: launch failure\nCompile with DSA"),
    ],
)
def test_exits_are_told_apart_by_what_was_printed(one, other, last):
    first = exited(f"torch 2.3.0\n{one}\n{last}\n")
    assert not same_failure(first, exited(f"torch 2.3.0\n{other}\n{last}\n"))
    assert same_failure(first, exited(f"torch 2.8.0\n[Gloo] connected to 1 peer\n{one.replace('3', '4')}\n{last}\n"))


@pytest.mark.parametrize("other", ["invalid value\n", "", "not implemented\nthe storage is gone\n"])
def test_vague_output_is_compared_too(other):
    first = exited("step 1\nnot implemented\nFAILED\n")
    assert same_failure(first, exited("step 2\nnot implemented\nFAILED\n"))
    assert not same_failure(first, exited(f"step 1\n{other}FAILED\n"))


def test_a_traceback_that_a_handler_printed_has_a_place():
    first, moved, second = (
        exited(traceback("NotImplementedError", line=line, inner=inner) + "FAILED\n", 2)
        for line, inner in [(1, HERE), (2, HERE), (1, THERE)]
    )
    assert (first.kind, place_of(first)) == ("exit", "torch/core.py, in work")
    assert same_failure(first, moved) and not same_failure(first, second)


@pytest.mark.parametrize(
    ("log", "code", "expected"),
    [
        ("", 1, True),
        ("FAILED\n", 1, True),
        ("torch 2.7.0\nstep 3\nFAILED\n", 1, True),
        ("list index out of range\nFAILED\n", 1, True),
        ("", -11, True),
        ("the storage is not resizable\nFAILED\n", 1, False),
        ("loss is nan\n", 1, False),
        (crash(), -11, False),
    ],
)
def test_rule_8_a_failure_that_nothing_identifies_is_anonymous(log, code, expected):
    assert is_anonymous(exited(log, code)) is expected


def test_one_message_from_two_places_in_one_log_is_two_failures():
    log = "".join(traceback("IndexError: tuple index out of range", inner=each) for each in (HERE, THERE))
    assert len(diagnose_log(log.splitlines()).failures) == 2


FRAMES = [
    {"file": "/repro/r.py", "function": "<module>", "code": "step()"},
    {"file": "/venv/site-packages/torch/a.py", "function": "f", "code": "assert x"},
]
STORED = [
    ({"kind": "exception", "type": "AssertionError", "message": "", "frames": FRAMES}, "f89e29f398a6"),
    (
        {"kind": "exception", "type": "RuntimeError", "message": 'false INTERNAL ASSERT FAILED at "../a/b.cpp":3'},
        "cb73fb6f929b",
    ),
    ({"kind": "exit", "type": "exit 1", "message": "FAILED", "traceback": "no such key\nFAILED"}, "6113d3254f6e"),
    ({"kind": "signal", "type": "SIGSEGV", "message": "Segmentation fault", "frames": FRAMES}, "b8a3506f9e23"),
]


@pytest.mark.parametrize(("stored", "expected"), STORED)
def test_stored_failures_keep_the_fingerprints_that_issues_carry(stored, expected):
    assert fingerprint(Failure.model_validate(stored)) == expected
