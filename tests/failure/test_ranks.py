"""Several ranks under torchrun, and time limits."""

import pytest

from bisector.failure import diagnose_run
from bisector.model.observation import RunOutput
from tests.failure.logs import LOST_PEER, crash, headlines, prefixed, stack, summary, traceback

BOOM = traceback("ValueError: boom")
BYSTANDER = traceback(LOST_PEER, code="dist.barrier()")
TIMED_OUT = traceback("RuntimeError: Socket Timeout")


def layouts(codes, logs):
    yield RunOutput(1, summary(codes), logs)
    yield RunOutput(1, summary(codes, colon=": "), logs)
    yield RunOutput(1, "".join(prefixed(f"[default{rank}]:", log) for rank, log in logs.items()) + summary(codes))


@pytest.mark.parametrize(
    ("codes", "logs", "expected"),
    [
        ({0: 1, 1: 1}, {0: BYSTANDER, 1: BOOM}, "ValueError: boom"),
        ({0: 1, 1: -15}, {0: BYSTANDER, 1: BOOM}, "ValueError: boom"),
        ({0: 1, 1: 1}, {0: TIMED_OUT, 1: BOOM}, "ValueError: boom"),
        ({0: 1, 1: 1}, {0: BYSTANDER, 1: TIMED_OUT}, "RuntimeError: Socket Timeout"),
        ({0: 1, 1: -11}, {0: BYSTANDER, 1: crash()}, "SIGSEGV: Segmentation fault"),
        ({0: 1, 1: -9}, {0: BYSTANDER, 1: ""}, "SIGKILL: Killed"),
        ({0: -6, 1: 1}, {0: BYSTANDER, 1: BOOM}, "ValueError: boom"),
        ({0: 1, 1: 3}, {0: BYSTANDER, 1: "values differ\n"}, "exit 3: values differ"),
        ({1: 1, 0: -15}, {0: traceback("KeyError: 'handled'"), 1: BOOM}, "ValueError: boom"),
        ({0: 1, 1: 1}, {0: prefixed("[rank0]: ", BYSTANDER), 1: BOOM + "values differ\n"}, "exit 1: values differ"),
        ({1: 1, 0: 125}, {0: "peer is gone\n", 1: BOOM}, "ValueError: boom"),
    ],
)
def test_finds_the_rank_that_really_failed(codes, logs, expected):
    for output in layouts(codes, logs):
        diagnosis = diagnose_run(output)
        assert (headlines(diagnosis), diagnosis.failures[0].rank) == ([expected], 1)


@pytest.mark.parametrize(
    ("text", "codes", "expected"),
    [
        (BYSTANDER + BOOM, {0: 1, 1: 1}, "ValueError: boom"),
        (traceback("KeyError: 'handled'") + BOOM + BYSTANDER, {0: 1, 1: 1}, "ValueError: boom"),
        (BOOM + BYSTANDER, {0: -6, 1: 1}, "ValueError: boom"),
        (crash() + BYSTANDER, {0: 1, 1: -11}, "SIGSEGV: Segmentation fault"),
    ],
)
def test_ranks_that_share_one_log_without_prefixes(text, codes, expected):
    assert headlines(diagnose_run(RunOutput(1, text + summary(codes))))[0] == expected


def test_a_lost_peer_is_the_failure_when_there_is_nothing_else():
    assert "closed by peer" in diagnose_run(RunOutput(1, summary({0: 1}), {0: BYSTANDER, 1: ""})).failures[0].message


def test_distinct_failures_come_in_order_of_time():
    logs = {0: traceback("KeyError: 'later'"), 1: BOOM, 2: BOOM}
    output = RunOutput(1, summary({0: 1, 1: 1, 2: 1}), logs, first_error_at={0: 2.0, 1: 1.0, 2: 1.5})
    assert headlines(diagnose_run(output)) == ["ValueError: boom", "KeyError: 'later'"]


def test_exit_125_of_one_rank_is_untestable():
    for output in layouts({0: 1, 1: 125}, {0: BYSTANDER, 1: "too old\n"}):
        assert diagnose_run(output).untestable == "too old"


def test_the_launchers_kill_is_no_suspicion_of_memory():
    main = "Unable to shutdown process 100 via 15, forcefully exiting via 9\n" + summary({1: 1, 0: -9})
    diagnosis = diagnose_run(RunOutput(1, main, {0: "", 1: BOOM}))
    assert (headlines(diagnosis), diagnosis.fault) == (["ValueError: boom"], None)


def test_the_launchers_own_error_counts_when_no_rank_ran():
    main = traceback("torch.distributed.DistNetworkError: failed to listen: address already in use")
    assert diagnose_run(RunOutput(1, main)).fault.id == "port"


def test_a_hang_says_who_waited_where():
    killed = traceback("torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15")
    stacks = {"rank 0": stack(9), "rank 1": stack(8, "new_group")}
    (hang,) = diagnose_run(RunOutput(-9, killed, {0: BOOM, 1: ""}, timed_out_after=40, stacks=stacks)).failures
    assert hang.message == "no exit within 40 s: rank 0 in barrier at repro.py:9; rank 1 in new_group at repro.py:8"
    assert all(text.strip() in hang.traceback for text in stacks.values())


def test_a_rank_that_died_before_the_time_limit_is_the_failure():
    output = RunOutput(-9, "", {0: "", 1: BOOM}, timed_out_after=40, stacks={"rank 0": stack(9)})
    assert headlines(diagnose_run(output)) == ["ValueError: boom"]


def test_a_timeout_is_a_hang_even_with_exit_0_and_no_stacks():
    assert diagnose_run(RunOutput(0, BOOM, timed_out_after=5)).failures[0].kind == "hang"
