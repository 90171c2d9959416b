import math
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.simulation import simulate
from bisector.search import Conclusion, Probe, Problem, best_so_far, next_step
from tests.support.histories import VERDICTS, drawn, outline, scripted

BUG_AT_17 = "p" * 17 + "f" * 43


def positions(trial):
    return [run.position for run in trial.runs]


def random_history(chance):
    """One change, with scattered and contiguous untestable positions. An "x" is excluded."""
    size = chance.choice([2, 3, 5, 20, 60, 150])
    direction = chance.choice(["regression", "fix"])
    early, late = "pf" if direction == "regression" else "fp"
    change = chance.randrange(1, size)
    picture = [early] * change + [late] * (size - change)
    scattered, start, letter = chance.choice([0, 0.1, 0.5]), chance.randrange(size), chance.choice("oux")
    stretch = range(start, start + chance.randrange(size // 3 + 1))
    for position in range(1, size - 1):
        if position in stretch:
            picture[position] = letter
        elif chance.random() < scattered:
            picture[position] = chance.choice("oux")
    picture = "".join(picture)
    problem = Problem(
        size,
        direction,
        jobs=chance.choice([1, 1, 2, 4, 9]),
        excluded=frozenset(position for position in range(size) if picture[position] == "x"),
        install_costs={position: chance.choice([0, 3, 30]) for position in range(size)},
    )
    return problem, picture, picture.rindex(early), picture.index(late)


def test_agrees_with_a_scan_of_every_position():
    for seed in range(500):
        chance = random.Random(seed)
        problem, picture, before, after = random_history(chance)
        usable = [position for position in range(problem.size) if position not in problem.excluded]
        stored = map(drawn(picture), chance.choices(usable, k=chance.choice([0, 0, 3, 12])))
        trial = simulate(problem, drawn(picture), stored)
        expected = ("found", None) if after - before == 1 else ("range", "untestable")
        assert outline(trial.conclusion) == (*expected, before, after), seed
        assert all(1 <= len(ask.positions) <= problem.jobs and ask.steps_left > 0 for ask in trial.asks)
        assert all(ask.low <= before and after <= ask.high for ask in trial.asks)
        assert not problem.excluded & {position for ask in trial.asks for position in ask.likely_next}
        assert next_step(replace(problem, install_costs={}, jobs=3), trial.runs) == trial.conclusion


def test_a_search_cut_short_encloses_the_boundary():
    for seed in range(80):
        problem, picture, before, after = random_history(random.Random(seed))
        runs = simulate(problem, drawn(picture)).runs
        assert outline(best_so_far(problem, runs[:1])) == ("inconclusive", "budget", None, None)
        for count in range(2, len(runs)):
            early = best_so_far(problem, runs[:count])
            assert (early.status, early.reason) == ("range", "budget")
            assert early.before <= before and after <= early.after


def test_any_verdicts_at_all_end_the_search():
    for seed in range(60):
        chance = random.Random(seed)
        weights = [chance.random() ** 2 for _ in VERDICTS]
        problem = Problem(chance.choice([2, 3, 12]), chance.choice(["regression", "fix"]), jobs=chance.choice([1, 4]))

        def world(position, chance=chance, weights=weights):
            return Probe(position, chance.choices(list(VERDICTS.values()), weights)[0])

        assert len(simulate(problem, world).runs) < 5000


@pytest.mark.parametrize("size", [2, 3, 17, 60])
def test_a_steady_bug_costs_ends_and_halvings_and_confirmation(size):
    costs = {position: 9.0 for position in range(size) if position % 5}
    for change in range(1, size):
        trial = simulate(Problem(size, install_costs=costs), drawn("p" * change + "f" * (size - change)))
        assert positions(trial)[:2] == [size - 1, 0]
        assert len(trial.runs) <= 2 + math.ceil(math.log2(size - 1)) + 5
        assert sorted(positions(trial)[-5:]) == [change - 1] * 3 + [change] * 2
        assert trial.conclusion == Conclusion("found", before=change - 1, after=change)


def test_the_first_ask_names_what_to_fetch_meanwhile():
    ask = next_step(Problem(61), [])
    assert (ask.positions, ask.purpose, ask.likely_next, ask.steps_left) == ((60,), "end", (0, 30), 13)
    assert next_step(Problem(61, "fix"), []).positions == (0,)


def test_an_installed_position_is_preferred_only_among_equal_splits():
    ends = [Probe(40, "fail"), Probe(0, "pass")]

    def first_cut(installed):
        return next_step(Problem(41, install_costs={at: 5 for at in range(41) if at != installed}), ends).positions

    assert first_cut(12) == (12,)
    assert first_cut(3) == (20,)


def test_jobs_split_evenly_and_share_rounds():
    asks = simulate(Problem(61, jobs=4), drawn(BUG_AT_17 + "f")).asks
    assert [ask.positions for ask in asks[:2]] == [(60, 0), (12, 24, 36, 48)]
    assert len(asks) <= 6


@pytest.mark.parametrize(
    ("picture", "reason", "expected_runs"),
    [
        ("ppp", "both_pass", {2: 7, 0: 1}),
        ("fff", "both_fail", {2: 1, 0: 2}),
        ("ffp", "ends_swapped", {2: 7, 0: 2}),
        ("ppo", "wrong_failure", {2: 2}),
        ("off", "wrong_failure", {2: 1, 0: 2}),
        ("ppu", "end_unusable", {2: 1}),
        ("uff", "end_unusable", {2: 1, 0: 1}),
    ],
)
def test_ends_that_do_not_behave_as_said(picture, reason, expected_runs):
    trial = simulate(Problem(3), drawn(picture))
    assert outline(trial.conclusion) == ("inconclusive", reason, None, None)
    assert {position: positions(trial).count(position) for position in positions(trial)} == expected_runs


def test_an_excluded_end_is_not_run():
    assert next_step(Problem(5, excluded=frozenset({0})), []).reason == "end_unusable"


@pytest.mark.parametrize("first", [{59: "o"}, {0: "o"}, {17: "o"}, {16: "poo", 17: "ofo"}, {59: "o", 17: "oooo"}])
def test_other_failures_that_come_and_go_hide_nothing(first):
    conclusion = simulate(Problem(60), scripted(drawn(BUG_AT_17), first)).conclusion
    assert outline(conclusion) == ("found", None, 16, 17)


def test_a_side_that_stops_giving_verdicts_is_stepped_round():
    conclusion = simulate(Problem(5), scripted(drawn("ppuff"), {2: "f"})).conclusion
    assert outline(conclusion) == ("range", "untestable", 1, 3)


def test_a_long_broken_stretch_beside_the_boundary_costs_few_probes():
    trial = simulate(Problem(1500), drawn("p" * 300 + "u" * 900 + "p" * 40 + "f" * 260))
    assert outline(trial.conclusion) == ("found", None, 1239, 1240)
    assert len(trial.runs) <= 26


def test_runs_made_before_the_boundary_was_chosen_confirm_nothing():
    stored = [Probe(0, "pass")] * 9 + [Probe(2, "fail")] * 9
    trial = simulate(Problem(3), drawn("pff"), stored)
    assert sorted(positions(trial)[18:]) == [0, 0, 0, 1, 1, 1]


def test_confirm_from_demands_a_fresh_confirmation():
    finished = simulate(Problem(60), drawn(BUG_AT_17)).runs
    again = simulate(Problem(60, confirm_from=len(finished)), drawn(BUG_AT_17), finished)
    assert sorted(positions(again)[len(finished) :]) == [16, 16, 16, 17, 17]


def test_confirmation_can_be_turned_off():
    trial = simulate(Problem(60, confirm_passing=0, confirm_failing=0), drawn(BUG_AT_17))
    assert len(trial.runs) == trial.installs <= 8


def test_several_changes_give_the_one_that_explains_the_bad_end_and_a_note():
    picture = "p" * 10 + "f" * 10 + "p" * 25 + "f" * 15
    conclusion = simulate(Problem(60, jobs=4), drawn(picture)).conclusion
    assert outline(conclusion) == ("found", None, 44, 45)
    assert conclusion.confidence is None
    assert "more than one change" in conclusion.notes[0]


def test_any_repeatable_history_gives_a_real_boundary():
    for seed in range(200):
        chance = random.Random(seed)
        direction, change = chance.choice([("regression", "pf"), ("fix", "fp")])
        picture = change[0] + "".join(chance.choices("pf", k=20)) + change[1]
        stored = map(drawn(picture), chance.sample(range(22), 5))
        conclusion = simulate(Problem(22, direction, jobs=chance.choice([1, 4])), drawn(picture), stored).conclusion
        assert picture[conclusion.before : conclusion.after + 1] == change


def test_a_steady_search_does_not_load_numpy():
    code = (
        "import sys; from bisector.search import *;"
        "next_step(Problem(9), [Probe(8, 'fail'), Probe(0, 'pass')]); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
