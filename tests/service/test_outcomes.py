"""What the oracle can do in the middle of a check: withdraw a timeout, move a boundary, or widen it."""

from dataclasses import replace

import pytest

from bisector.model.failure import Failure
from bisector.model.observation import Observation
from bisector.service.state import ReproState
from tests.service.simulated import check_night
from tests.support.simulation import failed, number_of, passed

TIMEOUT = 5


def taking(seconds):
    """By night: how long it takes to pass, or None where it fails."""

    def behave(number, terms):
        limit, needed = terms.time_limit or TIMEOUT, seconds[number]
        if needed is None:
            return failed()
        if needed <= limit:
            return passed(seconds=needed, overran=needed > TIMEOUT)
        hang = Failure(kind="hang", type="timeout", message="")
        return Observation(version="", outcome="failed", failures=(hang,), seconds=limit)

    return behave


def nights(numbers, behave, **options):
    state = ReproState()
    return state, [check_night(number, state, behave, timeout=TIMEOUT, **options) for number in numbers]


def span(incident):
    return number_of(incident.broke.before), number_of(incident.broke.after), incident.broke.exact


def test_a_build_that_only_outlasts_the_timeout_is_slower_every_night_and_never_broken():
    state, decisions = nights([1, 2, 3], taking({1: 4.1, 2: 5.2, 3: 5.2}))
    assert [(outcome, "slower" in words) for outcome, words in decisions[1:]] == [("passing", True)] * 2
    assert state.incidents == []


@pytest.mark.parametrize("passing_time", [0.5, 4.1])
def test_a_real_hang_is_a_break(passing_time):
    state, decisions = nights([1, 2, 3], taking({1: passing_time, 2: 1e9, 3: 1e9}))
    assert [outcome for outcome, _ in decisions] == ["passing", "broken", "broken"]
    assert [(each.failure.kind, span(each)) for each in state.incidents] == [("hang", (1, 2, True))]


def test_a_slower_fix_is_a_fix_and_no_new_symptom():
    _, decisions = nights([1, 2, 3, 4], taking({1: 4.1, 2: None, 3: 5.2, 4: 5.2}))
    assert [outcome for outcome, _ in decisions] == ["passing", "broken", "fixed", "passing"]


def test_missed_nights_with_a_break_a_fix_and_a_break_give_the_second_break():
    history = {**dict.fromkeys(range(2, 7), failed("a.py")), 8: failed("b.py"), 9: failed("b.py")}
    state, _ = nights([1, 9], lambda number, terms: history.get(number) or passed())
    assert [span(each) for each in state.incidents] == [(7, 8, True)]


def test_a_failure_in_two_places_with_no_pass_between_is_a_break_with_a_range():
    history = {2: failed("a.py", "one"), 3: failed("b.py", "two")}
    state, decisions = nights([1, 3], lambda number, terms: history.get(number) or passed())
    assert (decisions[-1][0], [span(each) for each in state.incidents]) == ("broken", [(1, 3, False)])


@pytest.mark.parametrize(("moved", "outcome", "spans"), [((2, 3), "broken", [(3, 4, True)]), (None, "unclear", [])])
def test_the_boundary_that_counts_is_the_one_left_after_the_search_for_the_cause(moved, outcome, spans):
    behave = taking({1: 1, 2: None, 3: None, 4: None})
    state, decisions = nights([1, 4], behave, move=lambda finding: replace(finding, span=moved))
    assert (decisions[-1][0], [span(each) for each in state.incidents]) == (outcome, spans)
