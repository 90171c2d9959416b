import math
import random

import pytest

from bisector.search import reduce


def reducing(size, flips, budget=1000):
    calls = []

    def counted(subset):
        calls.append(tuple(subset))
        return flips(set(subset))

    return *reduce(range(size), counted, budget), calls


@pytest.mark.parametrize("size", [1, 2, 7, 100, 900])
def test_one_guilty_item_costs_about_a_binary_search(size):
    for guilty in {0, 1, 2, size // 2, size - 1} & set(range(size)):
        found, minimal, calls = reducing(size, lambda subset, guilty=guilty: guilty in subset)
        assert (found, minimal) == ([guilty], True)
        assert len(calls) <= math.ceil(math.log2(size)) + (0 if guilty < 3 and size > 7 else 4)


def test_items_that_are_needed_together():
    found, minimal, calls = reducing(200, lambda subset: {3, 150} <= subset)
    assert (found, minimal) == ([3, 150], True)
    assert len(calls) <= 20


def test_items_that_only_break_when_parted_are_not_blamed():
    found, minimal, _ = reducing(20, lambda subset: None if len(subset & {2, 7}) == 1 else 3 in subset)
    assert (found, minimal) == ([3], True)


def test_any_oracle_gives_a_flipping_set_within_the_budget_and_an_honest_claim():
    for seed in range(400):
        chance = random.Random(seed)
        size, budget = chance.randint(1, 9), chance.choice([0, 1, 4, 1000])
        answers = {frozenset(): False, frozenset(range(size)): True}

        def flips(subset, answers=answers, chance=chance):
            return answers.setdefault(frozenset(subset), chance.choice([True, False, None]))

        found, minimal, calls = reducing(size, flips, budget)
        assert len(set(calls)) == len(calls) <= budget
        assert answers[frozenset(found)] is True
        assert minimal or budget < 1000
        if minimal:
            assert not any(answers[frozenset(found) - {item}] for item in found)
