import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulation import grade, simulate
from bisector.search import Probe, Problem, best_so_far, flaky, next_step
from bisector.search import posterior as model
from bisector.search.evidence import Evidence
from tests.support.histories import by_chance, drawn, outline, scripted

COSTS = dict.fromkeys(range(30), 5.0)


def test_the_posterior_equals_a_sum_over_every_boundary_and_pair_of_rates():
    chance = random.Random(1)
    runs = [Probe(chance.randrange(7), chance.choice(["pass", "fail"])) for _ in range(25)]
    expected = np.zeros(7)
    for first_bad in range(7):
        prior = (1 - model.NO_CHANGE_PRIOR) / 6 if first_bad else model.NO_CHANGE_PRIOR
        for (good, bad), weight in np.ndenumerate(model.RATE_PRIOR):
            rates = [model.GOOD_RATES[good]] * first_bad + [model.BAD_RATES[bad]] * (7 - first_bad)
            chances = [rates[run.position] if run.verdict == "fail" else 1 - rates[run.position] for run in runs]
            expected[first_bad] += prior * weight * np.prod(chances)
    assert model.Posterior(Evidence(Problem(7), runs)).mass == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize(
    ("rate", "background", "declared", "direction", "jobs"),
    [
        (0.2, 0.0, True, "regression", 1),
        (0.5, 0.01, True, "fix", 1),
        (0.5, 0.0, True, "regression", 4),
        (0.9, 0.1, True, "regression", 1),
        (0.7, 0.0, False, "regression", 1),
        (0.6, 0.0, False, "fix", 4),
    ],
)
def test_finds_a_flaky_bug(rate, background, declared, direction, jobs):
    grades = Counter()
    problem = Problem(30, direction, flaky=declared, jobs=jobs, install_costs=COSTS)
    early, late = (background, rate) if direction == "regression" else (rate, background)
    for seed in range(30):
        chance = random.Random(seed)
        change = chance.randrange(1, 30)
        trial = simulate(problem, by_chance([early] * change + [late] * (30 - change), chance))
        grades[grade(trial.conclusion, change)] += 1
        assert all(1 <= len(ask.positions) <= jobs for ask in trial.asks)
        assert next_step(replace(problem, install_costs={}), trial.runs) == trial.conclusion
        if declared and trial.conclusion.status == "found":
            assert 0.995 <= trial.conclusion.confidence <= 1
    assert grades["right"] >= 29


@pytest.mark.parametrize("glitch", [{9: "p"}, {10: "p"}, {9: "f"}, {0: "f"}, {19: "ppp"}, {14: "p"}, {4: "f"}])
def test_one_stray_result_does_not_move_the_answer(glitch):
    conclusion = simulate(Problem(20), scripted(drawn("p" * 10 + "f" * 10), glitch)).conclusion
    assert outline(conclusion) == ("found", None, 9, 10)


def test_a_contradiction_switches_to_the_model_unasked():
    conclusion = simulate(Problem(2), scripted(drawn("pf"), {1: "pfp"})).conclusion
    assert conclusion.status == "found"
    assert conclusion.confidence >= 0.995


def test_a_failure_that_is_as_common_everywhere_blames_no_build():
    problem = Problem(30, flaky=True, install_costs=COSTS)
    reasons = [simulate(problem, by_chance([0.4] * 30, random.Random(seed))).conclusion.reason for seed in range(30)]
    assert reasons.count("both_fail") >= 29


def test_a_declared_flaky_bug_gets_more_tries_at_the_failing_end():
    world = scripted(drawn("pf"), {1: "p" * 20})
    assert simulate(Problem(2, flaky=True), world).conclusion.status == "found"
    assert simulate(Problem(2, flaky=True), drawn("pp")).conclusion.reason == "both_pass"


def test_a_flaky_bug_at_the_wrong_end_is_recognised():
    world = scripted(drawn("pp"), {0: "ppfpf"})
    assert simulate(Problem(2, flaky=True), world).conclusion.reason == "ends_swapped"


def test_untestable_positions_hide_a_flaky_boundary_only_when_they_lie_on_it():
    problem = Problem(30, flaky=True, excluded=frozenset({13}), install_costs=COSTS)
    hidden = [0.0] * 12 + [None] * 5 + [0.6] * 13
    beside = [0.0] * 12 + [None] * 5 + [0.0] * 3 + [0.6] * 10
    trial = simulate(problem, by_chance(hidden, random.Random(0)))
    assert outline(trial.conclusion) == ("range", "untestable", 11, 17)
    assert 13 not in {run.position for run in trial.runs}
    assert outline(simulate(problem, by_chance(beside, random.Random(0))).conclusion) == ("found", None, 19, 20)


def test_dear_installs_make_it_rerun_more_and_install_less():
    def installs(cost):
        problem = Problem(30, flaky=True, install_costs=dict.fromkeys(range(30), cost))
        worlds = (by_chance([0.0] * 11 + [0.5] * 19, random.Random(seed)) for seed in range(10))
        return sum(simulate(problem, world).installs for world in worlds)

    assert installs(50.0) < 0.8 * installs(0.0)


def test_the_runs_are_bounded(monkeypatch):
    monkeypatch.setattr(flaky, "MOST_RUNS", 40)
    trial = simulate(Problem(1500, flaky=True), by_chance([0.0] * 700 + [0.3] * 800, random.Random(0)))
    assert len(trial.runs) == 40
    assert (trial.conclusion.status, trial.conclusion.reason) == ("range", "budget")
    assert trial.conclusion.before < 700 <= trial.conclusion.after
    assert 0.5 < trial.conclusion.confidence <= 1


def test_a_search_cut_short_encloses_the_boundary():
    problem, misses, cuts = Problem(30, flaky=True, install_costs=COSTS), 0, 0
    for seed in range(20):
        runs = simulate(problem, by_chance([0.0] * 11 + [0.4] * 19, random.Random(seed))).runs
        for count in range(15, len(runs), 4):
            early = best_so_far(problem, runs[:count])
            assert early.reason == "budget"
            cuts += 1
            misses += early.status == "range" and not early.before < 11 <= early.after
    assert misses <= 0.03 * cuts


def test_stored_certainty_still_needs_a_fresh_confirmation():
    stored = [Probe(0, "pass"), Probe(1, "fail")] * 400
    trial = simulate(Problem(2, flaky=True, confirm_from=800), drawn("pf"), stored)
    assert sorted(run.position for run in trial.runs[800:]) == [0, 0, 0, 1, 1]


def test_several_changes_are_noted_for_a_flaky_repro_too():
    picture = "p" * 5 + "f" * 5 + "p" * 10 + "f" * 10
    stored = [drawn(picture)(position) for position in (7, 15)] * 10
    conclusion = simulate(Problem(30, flaky=True), drawn(picture), stored).conclusion
    assert picture[conclusion.before : conclusion.after + 1] == "pf"
    assert any("more than one change" in note for note in conclusion.notes)
