"""The nightly check with `compare`, on outputs that a function makes up."""

from bisector.model.output import Output
from bisector.oracle import Criterion
from bisector.oracle.truth import Compare
from bisector.service.state import ReproState
from tests.service.simulated import check_night
from tests.support.simulation import failed, number_of, passed
from tests.support.world import day


def nights(values, rtol=None, good=lambda night: None):
    """Each night's outcome, and the incidents. A value of None is a crash."""

    def behave(at, terms):
        value = values[at - 1]
        return failed() if value is None else passed(outputs=(Output(name="stdout", text=f"loss {value}"),))

    state, criterion = ReproState(), Criterion(compare=Compare(("stdout",), rtol))
    outcomes = [check_night(n, state, behave, criterion=criterion, good=good(n))[0] for n in range(1, len(values) + 1)]
    return outcomes, state.incidents


def test_a_change_breaks_and_its_revert_fixes():
    outcomes, (incident,) = nights([1, 1, 2, 3, 1, 1])
    assert outcomes == ["passing", "passing", "broken", "broken", "fixed", "passing"]
    assert (incident.failure.kind, number_of(incident.broke.after), number_of(incident.fix.after)) == (
        "difference",
        3,
        5,
    )


def test_steps_within_the_tolerance_cannot_add_up_unseen():
    outcomes, (incident,) = nights([1 + night / 100 for night in range(14)], rtol=0.115)
    assert outcomes == ["passing"] * 12 + ["broken"] * 2
    assert number_of(incident.broke.after) == 13


def test_new_numbers_are_accepted_by_naming_their_nightly_as_good():
    outcomes, incidents = nights([1, 2, 2, 2, 3], good=lambda night: day(2) if night >= 3 else None)
    assert outcomes == ["passing", "broken", "unconfirmed", "passing", "broken"]
    assert [each.is_open for each in incidents] == [False, True]


def test_a_change_that_came_while_it_crashed_is_not_lost():
    outcomes, incidents = nights([1, None, 2, 2])
    assert outcomes == ["passing", "broken", "fixed", "broken"]
    assert [each.failure.kind for each in incidents] == ["exception", "difference"]
