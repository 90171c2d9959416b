"""The two ends and a confirmation run side by side unasked, and count only while nothing is odd."""

import threading

import pytest

import bisector
from bisector import flow
from bisector.oracle import bisect
from bisector.runner.local import LocalExecutor
from bisector.runner.spare_cores import runs_at_once
from tests.support.simulation import SimulatedRunner, failed, number_of, oracle_on, passed, timeline
from tests.support.world import nightly_version

GB = 2**30


class Batches(SimulatedRunner):
    def __init__(self, behave):
        super().__init__(behave)
        self.shared = []

    def run(self, candidates, upcoming, terms):
        self.shared += [[number_of(each.build) for each in candidates]] * terms.side_by_side
        return super().run(candidates, upcoming, terms)


def search(behave):
    runner = Batches(behave)
    oracle = oracle_on(runner, width=lambda seconds: 3)
    return bisect(oracle, timeline(16), "regression"), runner, oracle


def test_the_ends_and_the_confirmation_share_the_machine_and_take_no_more_runs():
    finding, runner, _ = search(lambda number, terms: failed() if number >= 6 else passed())
    assert (finding.status, finding.span) == ("found", (5, 6))
    assert runner.shared == [[15, 0], [5, 5, 6], [5, 6]]
    assert len(runner.ran) == 2 + 4 + 5


@pytest.mark.parametrize("losers", [{15}, {0}, {5}, {6}, {0, 5, 6, 15}])
def test_rule_5_runs_that_met_at_a_file_are_made_again_alone(losers):
    def behave(number, terms):
        if terms.side_by_side and number in losers:
            return failed("io.py", "read", "the checkpoint is cut short")
        return failed() if number >= 6 else passed()

    finding, _, oracle = search(behave)
    assert (finding.status, finding.span) == ("found", (5, 6))
    assert oracle.is_flaky == ({0, 15} <= losers)  # then the good end was seen with the bad end's failure, and without
    assert oracle.criterion.learned.message == "the storage is not resizable"
    assert {oracle.verdict_of(run) for run in oracle.all_runs()} == {"pass", "fail"}


@pytest.mark.parametrize("swapped", [0, 5, 6, 15])
def test_rule_5_a_verdict_that_changes_in_company_is_void_but_the_bug_may_be_flaky(swapped):
    def behave(number, terms):
        return failed() if (number >= 6) != (terms.side_by_side and number == swapped) else passed()

    finding, _, oracle = search(behave)
    assert (finding.status, finding.span, oracle.is_flaky) == ("found", (5, 6), True)


@pytest.mark.parametrize(("first_bad", "swapped"), [(16, 15), (0, 0)])
def test_rule_5_an_end_that_was_only_seen_in_company_is_no_side_of_a_boundary(first_bad, swapped):
    """As with a repro that asserts a time, or a race that a busy machine hides."""

    def behave(number, terms):
        return failed() if (number >= first_bad) != (terms.side_by_side and number == swapped) else passed()

    assert search(behave)[0].status == "inconclusive"


@pytest.mark.parametrize(
    ("ranks", "cores", "busy", "memory", "width"),
    [(1, 2, 0.2, 16, 2), (1, 2, 1, 16, 1), (2, 2, 0, 16, 1), (2, 64, 3, 256, 3), (2, 64, 63, 256, 1), (2, 16, 0, 8, 1)],
)
def test_only_idle_cores_and_half_of_the_memory_are_used(ranks, cores, busy, memory, width):
    assert runs_at_once(ranks, cores, busy, memory * GB) == width


@pytest.mark.parametrize("jobs", [None, 1])
def test_real_runs_overlap_unless_one_job_was_asked_for(world, monkeypatch, jobs):
    world.enter(monkeypatch)
    world.nightlies(2, first_bad=2)
    both, execute, crowded = threading.Barrier(1 if jobs else 2), LocalExecutor.execute, []

    def together(self, request, cancel):
        if len(crowded) < 4:  # then each side runs once by itself
            both.wait(timeout=300)
        crowded.append(request.terms.side_by_side)
        return execute(self, request, cancel)

    monkeypatch.setattr(LocalExecutor, "execute", together)
    monkeypatch.setattr(flow.Bisection, "_width", lambda *_: 2)
    result = bisector.run(world.repro(good=1, bad=2), depth="nightly", confirm=1, jobs=jobs)
    assert (result.after.version, crowded) == (nightly_version(2), [not jobs] * 4 + [False] * (0 if jobs else 2))
