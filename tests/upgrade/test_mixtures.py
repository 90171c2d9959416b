"""The reduction of two environments, with the real oracle on made-up runs."""

import itertools
import random

from packaging.requirements import Requirement

from bisector.model.build import Candidate
from bisector.model.observation import Run
from bisector.timelines.mixtures import Moves, find_blame
from tests.support.simulation import SimulatedRunner, build, failed, oracle_on, passed


class MixtureRunner(SimulatedRunner):
    def run(self, candidates, upcoming, terms):
        for candidate in candidates:
            self.ran.append({name for name, _ in candidate.pins})
            yield Run(next(self._ids), candidate, failed() if self.behave(self.ran[-1]) else passed())


def blame(names, fails, requires=None):
    moves = Moves(
        dict.fromkeys(names, "1"),
        dict.fromkeys(names, "2"),
        lambda *key: [Requirement(line) for line in (requires or {}).get(key, ())],
    )
    runner = MixtureRunner(fails)
    found = find_blame(
        oracle_on(runner), moves, lambda moved: Candidate(build(1)).pinning(dict.fromkeys(moved, "2"), "a mixture")
    )
    return found, runner.ran


def test_one_of_200_at_any_position_is_named_in_15_runs_and_confirmed_in_5():
    chance = random.Random(0)
    names = [f"p{chance.getrandbits(40):x}" for _ in range(200)]
    for guilty in names:
        found, ran = blame(names, lambda moved, guilty=guilty: guilty in moved)
        assert found.needed == (guilty,)
        assert set(names) - {guilty} in ran and found.held_back == "pass"
        ran = ran if ran[-1] in (set(), {guilty}) else ran[:-1]  # the check with the move undone comes last
        assert all(moved in (set(), {guilty}) for moved in ran[-5:])
        assert len(ran) - 5 <= 15


def test_rule_11_a_second_move_that_brings_the_same_failure_is_noticed():
    found, _ = blame("abcdef", lambda moved: bool(moved & {"b", "e"}))
    assert (len(found.needed), found.held_back) == (1, "fail")


def test_a_lucky_pass_of_a_flaky_bug_does_not_make_an_innocent_package_needed():
    for seed in range(40):
        chance = random.Random(seed)
        found, _ = blame("abcdefgh", lambda moved, chance=chance: "c" in moved and chance.random() < 0.6)
        assert found.needed == ("c",), seed


def test_only_mixtures_that_can_be_installed_are_run_and_a_package_is_not_blamed_for_what_it_takes_along():
    requires = {("a", "2"): ["z>=2"], ("b", "1"): ["y<2"], ("c", "1"): ["x==1"], ("c", "2"): ["x==2"]}
    for guilty, named in zip("azbycx", "azbycc", strict=True):
        found, ran = blame("abcxyz", lambda moved, guilty=guilty: guilty in moved, requires)
        assert found.needed == (named,)
        assert guilty in found.failing - found.passing
        for moved, (one, other) in itertools.product(ran, ["az", "yb", "cx", "xc"]):
            assert one not in moved or other in moved
