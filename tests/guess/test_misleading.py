"""A guess chooses which builds are run. Whatever it says, the answer is that of the runs."""

import random

import pytest

from bisector.model.build import Candidate
from bisector.model.observation import Observation
from bisector.oracle import bisect
from bisector.search import Problem, runs_for_a_guess
from tests.support.simulation import SimulatedRunner, build, failed, oracle_on, passed, timeline


class Saying:
    def __init__(self, span):
        self.span, self.asked = span, 0

    def covers(self, timeline):
        return True

    def guess(self, oracle, timeline, span, direction, runs):
        self.asked += 1
        return self.span


def search(picture, guess, direction="regression", jobs=1, miss=lambda: False, **options):
    """One letter a night: passes, fails, is unusable."""

    def behave(number, terms):
        if picture[number] == "u":
            return Observation(version="", outcome="unusable")
        return failed() if picture[number] == "f" and not miss() else passed()

    runner = SimulatedRunner(behave, jobs=jobs)
    return bisect(oracle_on(runner, guide=Saying(guess), **options), timeline(len(picture)), direction), runner.ran


def random_guess(chance, size, change):
    before = chance.choice([chance.randrange(size - 1), min(max(change + chance.randint(-3, 1), 0), size - 2)])
    return before, min(before + chance.choice([1, 1, 1, 2, 9]), size - 1)


@pytest.mark.parametrize("size", [60, 600])
def test_a_right_guess_takes_four_builds_and_the_whole_confirmation(size):
    finding, ran = search("p" * 22 + "f" * (size - 22), (21, 22))
    assert (finding.status, finding.span) == ("found", (21, 22))
    assert ran == [size - 1, 0, 22, 21, 21, 21, 22, 21, 22]


def test_a_broken_night_beside_the_guess_is_stepped_round():
    finding, ran = search("p" * 21 + "u" + "f" * 38, (21, 22))
    assert (finding.status, finding.span, set(ran)) == ("range", (20, 22), {0, 20, 21, 22, 59})


def test_a_misleading_guess_never_changes_the_answer_and_costs_two_builds_at_most():
    for seed in range(200):
        chance = random.Random(seed)
        size, direction = chance.choice([5, 12, 60]), chance.choice(["regression", "fix"])
        change, (early, late) = chance.randrange(1, size), "pf" if direction == "regression" else "fp"
        broken, jobs = chance.choice([0, 0, 0.3]), chance.choice([1, 1, 3])
        picture = "".join(
            "u" if 0 < at < size - 1 and chance.random() < broken else (early, late)[at >= change] for at in range(size)
        )
        finding, ran = search(picture, random_guess(chance, size, change), direction, jobs)
        before, after = picture.rindex(early), picture.index(late)
        assert (finding.status, finding.span) == ("found" if after - before == 1 else "range", (before, after)), seed
        assert broken or jobs > 1 or len(set(ran)) <= 2 + (size - 2).bit_length() + 2, seed


def test_a_guess_at_a_break_that_was_fixed_gives_way_to_what_the_runs_show():
    finding, _ = search("p" * 10 + "f" * 10 + "p" * 20 + "f" * 20, (19, 20))
    assert finding.span == (39, 40)


def test_a_misleading_guess_does_not_fool_the_search_for_a_flaky_bug():
    for seed in range(40):
        chance = random.Random(seed)
        change = chance.randrange(1, 30)
        picture, guess = "p" * change + "f" * (30 - change), random_guess(chance, 30, change)
        finding, _ = search(picture, guess, miss=lambda: chance.random() < 0.1)  # noqa: B023
        assert finding.span[0] < change <= finding.span[1], seed


def test_no_guess_is_sought_for_a_flaky_bug_or_before_the_ends_are_as_said():
    for flaky, behave in [(True, lambda number, _: failed() if number > 9 else passed()), (False, lambda *_: passed())]:
        guide = Saying((9, 10))
        bisect(oracle_on(SimulatedRunner(behave), guide=guide, flaky=flaky), timeline(20), "regression")
        assert guide.asked == 0


def test_only_builds_that_will_be_run_are_fetched_ahead():
    class Recording(SimulatedRunner):
        def run(self, candidates, upcoming, terms):
            ahead.update(upcoming)
            return super().run(candidates, upcoming, terms)

    for guide in (None, Saying((21, 22))):
        ahead, runner = set(), Recording(lambda number, _: failed() if number >= 22 else passed())
        bisect(oracle_on(runner, guide=guide), timeline(60), "regression")
        assert len(ahead) == 2
        assert ahead <= {Candidate(build(number)) for number in runner.ran}


@pytest.mark.parametrize(
    ("size", "install", "run", "jobs", "runs"),
    [
        (60, 40, 5, 1, 18),  # CUDA nightlies
        (11, 40, 3, 1, 18),  # releases
        (60, 3, 120, 1, 0),  # a slow repro on small wheels
        (5, 40, 5, 1, 0),  # halving needs no more builds than a guess
        (60, 0, 5, 1, 0),  # all are installed
        (60, 40, 5, 64, 0),  # a cluster tries them all at once
    ],
)
def test_what_a_guess_may_cost(size, install, run, jobs, runs):
    problem = Problem(size, jobs=jobs, run_cost=run, install_costs=dict.fromkeys(range(1, size - 1), install))
    assert runs_for_a_guess(problem, 0, size - 1) == runs
