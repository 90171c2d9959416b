from random import Random

import pytest

from tests.service.simulated import live
from tests.support.simulation import number_of


@pytest.mark.parametrize("flaky", [False, True])
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5])
def test_a_repro_that_fails_now_and_then_on_every_build_is_never_a_regression(rate, flaky):
    assert live(150, lambda night: rate, Random(0), flaky=flaky) == []


@pytest.mark.parametrize(("rate", "flaky"), [(0.5, False), (0.8, False), (0.2, True)])
def test_a_bug_that_comes_and_goes_is_one_incident_with_the_right_break_and_fix(rate, flaky):
    for seed in range(3):
        (incident,) = live(35, lambda night: rate * (10 <= night < 30), Random(seed), flaky=flaky)
        assert (number_of(incident.broke.after), number_of(incident.fix.after)) == (10, 30)
