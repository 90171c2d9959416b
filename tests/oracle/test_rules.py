"""The rules of evidence that the oracle keeps, by seeded simulation."""

import math
from collections import Counter
from random import Random

import pytest

from bisector.model.failure import Expectation, Failure
from bisector.model.observation import SetupResult
from bisector.oracle import Criterion, bisect
from bisector.oracle.bisect import what_was_seen_beyond
from bisector.repro import Metric
from tests.support.simulation import SimulatedRunner, failed, oracle_on, passed, timeline

PLACES = {"A": ("core.py", "work"), "B": ("other.py", "check"), "C": ("third.py", "load"), "R": ("core.py", "renamed")}


def drawn(picture):
    return lambda at, terms: passed() if picture[at] == "." else failed(*PLACES[picture[at]])


def search(behave, size, direction="regression", stored=None, jobs=1, **options):
    runner = SimulatedRunner(behave, stored, jobs)
    return bisect(oracle_on(runner, **options), timeline(size), direction), runner.ran


def hang(seconds, **fields):
    return failed(failures=(Failure(kind="hang", type="timeout", message=""),), seconds=seconds, **fields)


def test_rule_1_stored_runs_count_once_and_only_where_they_may_be_reused():
    first, ran = search(drawn(".A"), 2, stored={0: [passed()], 1: [failed()]})
    assert (first.status, Counter(ran)) == ("found", {0: 3, 1: 2})
    stored = {0: [passed()] * 9, 1: [failed()] * 9}
    assert len(search(drawn(".A"), 2, stored=stored, reuse=False)[1]) == 7


def test_rule_1_no_inconclusive_answer_comes_from_stored_runs_alone():
    stored = {at: [failed(message="no such file: data")] * 2 for at in (0, 3)}
    finding, _ = search(drawn("..AA"), 4, stored=stored)
    assert (finding.status, finding.span) == ("found", (1, 2))
    finding, ran = search(drawn("AAAA"), 4, stored={at: [failed()] * 2 for at in (0, 3)})
    assert (finding.reason, ran) == ("both_fail", [0, 3])


@pytest.mark.parametrize("size", [2, 17, 60])
def test_rule_2_a_steady_bug_costs_the_ends_the_halvings_and_five_runs_after_the_boundary_is_chosen(size):
    for change in range(1, size):
        finding, ran = search(drawn("." * change + "A" * (size - change)), size)
        assert (finding.status, finding.span) == ("found", (change - 1, change))
        assert len(ran) <= 2 + math.ceil(math.log2(size - 1)) + 5
        assert sorted(ran[-5:]) == [change - 1] * 3 + [change] * 2


def test_rule_2_a_stray_failure_does_not_make_a_boundary_of_two_builds_that_are_flaky_alike():
    counts = Counter()

    def behave(at, terms):
        counts[at] += 1
        is_failing = counts[at] % 10 == 1 if at else counts[at] > 24 and counts[at] % 5 == 0
        return failed() if is_failing else passed()

    assert search(behave, 2, flaky=True)[0].status != "found"


def on_two_hosts(fails):
    """Each build stays on the host that first had it, unless another is asked for."""

    def behave(at, terms):
        allowed = [host for host in ("sound", "odd") if host not in terms.faulty_hosts]
        host = terms.host if terms.host in allowed else allowed[-1 if at in (5, 6, 7, 8, 9) else 0]
        return failed(host=host) if fails(at, host) else passed(host=host)

    return behave


def test_rule_3_a_faulty_host_is_not_blamed_on_a_build():
    assert search(on_two_hosts(lambda at, host: host == "odd"), 10)[0].reason == "both_pass"
    assert search(on_two_hosts(lambda at, host: host == "odd" or at >= 8), 10)[0].span == (7, 8)


@pytest.mark.parametrize("rate", [0.6, 1.0])
def test_rule_3_a_faulty_host_is_not_taken_for_a_flaky_bug(rate):
    spans = Counter()
    for seed in range(30):
        random = Random(seed)
        homes = random.choices(["sound", "odd"], k=12)

        def behave(at, terms, random=random, homes=homes):
            host = terms.host or homes[at]
            return failed(host=host) if host == "odd" or (at >= 7 and random.random() < rate) else passed(host=host)

        finding, _ = search(behave, 12, flaky=True)
        spans[finding.span if finding.status == "found" else None] += 1
    assert spans[6, 7] and set(spans) <= {(6, 7), None}


def test_rule_3_a_bug_that_shows_on_one_host_only_is_sought_there():
    finding, _ = search(on_two_hosts(lambda at, host: host == "odd" and at >= 2), 10)
    assert (finding.status, finding.span) == ("found", (1, 2))


@pytest.mark.parametrize(("is_a_bug", "reason"), [(False, "both_fail"), (True, None)])
def test_rule_3_setup_is_made_afresh_where_the_two_sides_differ_in_it(is_a_bug, reason):
    def behave(at, terms):
        is_fresh = at == 1 or bool(terms.setup_round)
        setup = SetupResult(round=terms.setup_round, contents={"data.txt": "new" if is_fresh else "old"})
        return failed(setup=setup) if (at == 1 if is_a_bug else is_fresh) else passed(setup=setup)

    finding, _ = search(behave, 2)
    assert finding.reason == reason
    assert any("data.txt" in note for note in finding.notes) != is_a_bug


def test_rule_4_a_bad_end_that_passes_is_tried_seven_times():
    finding, ran = search(drawn("..."), 3)
    assert (finding.reason, ran.count(2)) == ("both_pass", 7)


@pytest.mark.parametrize(("needs", "reason"), [(5.2, "both_pass"), (12, "both_pass"), (1000, None)])
def test_rule_5_a_hang_outlasts_three_times_the_passing_time(needs, reason):
    def behave(at, terms):
        seconds, limit = (4.1, needs)[at], terms.time_limit or 5
        return passed(seconds=seconds, overran=seconds > 5) if seconds < limit else hang(limit)

    assert search(behave, 2, timeout=5)[0].reason == reason


def test_rule_5_a_timeout_beside_other_work_counts_only_once_seen_alone():
    finding, _ = search(lambda at, terms: passed() if terms.alone else hang(600, crowded=True), 2, jobs=2)
    assert finding.reason == "both_pass"


@pytest.mark.parametrize("expect", [(), (Expectation(text="not resizable"),)])
def test_rule_11_a_break_that_was_fixed_is_never_the_answer(expect):
    for seed in range(1000):
        chance = Random(seed)
        size = chance.randrange(5, 61)
        broke, fixed, again = sorted(chance.choices(range(1, size), k=3))
        picture = "." * broke + "A" * (fixed - broke) + "." * (again - fixed) + "B" * (size - again)
        finding, _ = search(drawn(picture), size, jobs=chance.choice([1, 1, 4]), criterion=Criterion(expect))
        if picture[again - 1] == ".":
            assert (finding.status, finding.span) == ("found", (again - 1, again)), picture
        else:
            assert (finding.status, finding.span) == ("range", (broke - 1, again)), picture


@pytest.mark.parametrize(
    ("picture", "direction", "span"),
    [
        (".AAAAAAA.CCBBBBBBBBB", "regression", (8, 11)),
        ("BBB.AAAAAAAAAAAAAA..", "fix", (2, 3)),
        ("..AAAAAAAAAAAAARRRRR", "regression", (1, 2)),
        ("..AAAAAAAAAAAA.RRRRR", "regression", (14, 15)),
    ],
)
def test_rule_11_a_failure_that_moves(picture, direction, span):
    assert search(drawn(picture), len(picture), direction)[0].span == span


def test_rule_11_holds_for_a_flaky_bug():
    picture = "." * 3 + "A" * 12 + "." * 2 + "B" * 3
    spans = Counter()
    for seed in range(20):
        chance = Random(seed)

        def behave(at, terms, chance=chance):
            return drawn(picture)(at, terms) if chance.random() < 0.6 else passed()

        spans[search(behave, len(picture), flaky=True)[0].span] += 1
    assert spans == {(16, 17): 20}


def test_rule_11_where_nothing_can_tell_the_report_names_the_later_failures():
    runner = SimulatedRunner(drawn(".AAAAAAA.AA"))
    finding = bisect(oracle := oracle_on(runner), timeline(11), "regression")
    note = what_was_seen_beyond(oracle, finding)
    assert all(finding.timeline[at].label in note for at in set(runner.ran) if at > finding.span[1])


def test_rule_11_a_metric_says_too_which_later_builds_were_seen_worse():
    runner = SimulatedRunner(lambda at, terms: passed(metrics={"loss": 2.0 if at in (3, 4, 5, 8) else 1.0}))
    oracle = oracle_on(runner, Criterion(metric=Metric("loss")))
    assert "could hide a second change" in what_was_seen_beyond(oracle, bisect(oracle, timeline(9), "regression"))
