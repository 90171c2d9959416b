import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.simulate_metric import CASES
from benchmarks.simulation import grade, simulate
from bisector.search import MetricGoal, Probe, Problem, best_so_far, next_step
from tests.support.histories import VERDICTS, outline, scripted


def exact(levels):
    """A history without noise. A letter of VERDICTS stands for a run without a value; "f" is a timeout."""
    return lambda at: Probe(at, VERDICTS[levels[at]]) if isinstance(levels[at], str) else Probe(at, "pass", levels[at])


def conclude(levels, direction="regression", **goal):
    return simulate(Problem(len(levels), direction, metric=MetricGoal(**goal)), exact(levels)).conclusion


@pytest.mark.parametrize(("early", "late"), [(10, 11), (0, 1), (-5, 0), (-9.5, -2.5), (1e-9, 2e-9), (3e12, 4e12)])
@pytest.mark.parametrize(
    ("direction", "worse", "sign"),
    [("regression", "higher", 1), ("regression", "lower", -1), ("fix", "higher", -1), ("fix", "lower", 1)],
)
def test_finds_every_noiseless_step(early, late, direction, worse, sign):
    for size, change in [(2, 1), (9, 1), (9, 4), (9, 8)]:
        levels = [sign * early] * change + [sign * late] * (size - change)
        for threshold in (None, sign * (early + late) / 2):
            conclusion = conclude(levels, direction, worse=worse, threshold=threshold)
            assert outline(conclusion) == ("found", None, change - 1, change)
            assert conclusion.levels == (sign * early, sign * late)


def test_found_means_half_the_change_in_one_step_for_any_staircase():
    for seed in range(100):
        chance = random.Random(seed)
        steps = [0] * 20
        for _ in range(chance.randint(1, 5)):
            steps[chance.randrange(1, 20)] += chance.uniform(1, 10)
        conclusion = conclude([sum(steps[: at + 1]) for at in range(20)])
        if max(steps) >= sum(steps) / 2:
            assert (conclusion.status, conclusion.after) == ("found", steps.index(max(steps)))
        else:
            assert (conclusion.status, conclusion.reason) == ("range", "gradual")
            assert sum(steps[conclusion.before + 1 : conclusion.after + 1]) >= 0.9 * sum(steps)


@pytest.mark.parametrize(
    ("levels", "threshold", "reason"),
    [
        ([5, 5, 5], None, "both_pass"),
        ([0, 0, 0], None, "both_pass"),
        ([9, 5, 5], None, "ends_swapped"),
        (["f", 5, 5], None, "ends_swapped"),
        (["f", "f", "f"], None, "both_fail"),
        ([5, 5, 9], 9, "both_pass"),
        ([5, 5, 9], 0, "both_fail"),
        ([9, 5, 5], 7, "ends_swapped"),
        ([5, 5, "o"], None, "wrong_failure"),
        ([5, 5, math.nan], None, "wrong_failure"),
        (["u", 5, 9], None, "end_unusable"),
    ],
)
def test_ends_that_show_no_regression(levels, threshold, reason):
    assert outline(conclude(levels, threshold=threshold)) == ("inconclusive", reason, None, None)


@pytest.mark.parametrize(("worse", "bad"), [("higher", "f"), ("lower", "f"), ("higher", math.inf)])
def test_a_timeout_counts_as_worse(worse, bad):
    conclusion = conclude([5] * 6 + [bad] * 5, worse=worse)
    assert outline(conclusion) == ("found", None, 5, 6)
    assert conclusion.levels is None


def test_timeouts_that_come_and_go_blame_no_wrong_build():
    for seed in range(25):
        chance = random.Random(seed)

        def world(at, chance=chance):
            return Probe(at, "fail") if at >= 7 and chance.random() < 0.6 else Probe(at, "pass", chance.gauss(100, 3))

        assert grade(simulate(Problem(20, metric=MetricGoal()), world).conclusion, 7) != "wrong"


def test_a_drift_across_a_threshold_is_gradual_and_the_crossing_is_named():
    conclusion = conclude(list(range(30)), threshold=20.5)
    assert (conclusion.status, conclusion.reason) == ("range", "gradual")
    assert "between {20} and {21}" in conclusion.notes[-1]


def test_a_step_that_does_not_cross_the_threshold_is_not_blamed():
    assert conclude([0] * 5 + [80] * 5 + [100] * 5, threshold=90).status == "range"


def test_untestable_positions_are_stepped_round():
    assert outline(conclude([1, 1, 1, "u", "o", 1, 2, 2, 2])) == ("found", None, 5, 6)
    assert outline(conclude([1, 1, 1, "u", "o", 2, 2, 2, 2])) == ("range", "untestable", 2, 5)
    problem = Problem(5, metric=MetricGoal(), excluded=frozenset({2}))
    world = scripted(exact([1, 1, None, 2, 2]), {4: "o", 1: "o"})
    assert outline(simulate(problem, world).conclusion) == ("range", "untestable", 1, 3)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.slowdown != 0.1])
def test_noisy_histories(name):
    case = CASES[name]
    expected = "range" if case.gradual else "right" if case.slowdown else "inconclusive"
    trials = [case.search(seed) for seed in range(8 if case.gradual else 30)]
    grades = Counter(grade(trial.conclusion, truth) for trial, truth in trials)
    assert grades["wrong"] == 0
    assert grades[expected] >= len(trials) - 1


def test_the_ends_are_interleaved_and_run_one_at_a_time():
    trial = simulate(Problem(9, metric=MetricGoal(), jobs=4), exact([1] * 4 + [2] * 5))
    assert [run.position for run in trial.runs[:8]] == [8, 0, 0, 8, 8, 0, 0, 8]
    assert {len(ask.positions) for ask in trial.asks} == {1}


def test_a_search_cut_short_encloses_the_step_and_a_finished_one_stays_finished():
    problem = Problem(60, metric=MetricGoal())
    for seed in range(5):
        trial, change = CASES["20% slower"].search(seed)
        assert best_so_far(problem, trial.runs[:3]).status == "inconclusive"
        for count in range(20, len(trial.runs)):
            early = best_so_far(problem, trial.runs[:count])
            assert (early.status, early.reason) == ("range", "budget")
            assert early.before < change <= early.after
        assert next_step(replace(problem, install_costs={3: 99.0}), trial.runs) == trial.conclusion
