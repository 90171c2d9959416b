"""The real oracle with `compare`, on outputs that a function makes up."""

import itertools
from collections import Counter
from random import Random

import pytest

from bisector.model.errors import UsageError
from bisector.model.events import Notes, ignore
from bisector.model.output import Output
from bisector.oracle import Criterion, bisect
from bisector.oracle.scan import compare_all, scan
from bisector.oracle.truth import Compare
from bisector.results.difference import difference_of, sentence_on_outputs
from tests.support.simulation import SimulatedRunner, failed, oracle_on, passed, timeline


def printed(text, **fields):
    return passed(outputs=(Output(name="stdout", text=text),), **fields)


def search(prints, size, *, rtol=None, stored=None, **options):
    """`prints` gives what a build prints, or None for a crash."""
    runner = SimulatedRunner(lambda at, terms: failed() if (text := prints(at)) is None else printed(text), stored)
    oracle = oracle_on(runner, Criterion(compare=Compare(("stdout",), rtol)), **options)
    return bisect(oracle, timeline(size), "regression"), oracle, runner.ran


def losses(*values):
    return lambda at: None if values[at] is None else f"loss {values[at]}"


def test_without_a_tolerance_the_largest_step_is_named_and_the_smaller_mentioned():
    finding, oracle, _ = search(losses(1, 1, 1.01, 1.01, 1.01, 1.9, 1.9, 2), 8)
    assert (finding.status, finding.span) == ("found", (4, 5))
    assert "by 1% and from" in finding.notes[0]
    assert "by 10% of the whole difference" in finding.notes[0]
    failure = oracle.failures(finding.boundary[1])[0]
    assert (failure.kind, failure.headline) == ("difference", 'stdout: line 1 is "loss 1.9", not "loss 1"')
    values = [(each.value, round(each.share, 2)) for each in difference_of(finding, oracle).builds]
    assert (values[0], values[-1]) == (("loss 1", 0), ("loss 2", 1))


@pytest.mark.parametrize(("rtol", "span"), [(0, (1, 2)), (0.005, (1, 2)), (0.02, (4, 5)), (0.95, (6, 7)), (1.5, None)])
def test_with_a_tolerance_the_first_build_beyond_it_is_named(rtol, span):
    finding, oracle, _ = search(losses(1, 1, 1.01, 1.01, 1.01, 1.9, 1.9, 2), 8, rtol=rtol)
    assert finding.span == span
    assert span or "by no more than rtol 1.5" in sentence_on_outputs(finding, oracle)


def test_no_build_is_blamed_for_an_even_drift():
    finding, _, _ = search(lambda at: f"loss {1 + at / 10}", 9)
    assert (finding.status, finding.reason, finding.span) == ("range", "gradual", (0, 8))


def test_steady_output_costs_three_runs_of_each_end_before_those_that_confirm():
    _, _, ran = search(losses(1, 2), 2)
    assert Counter(ran) == {0: 6, 1: 5}


def test_a_crash_between_the_ends_hides_the_boundary_and_one_on_the_bad_end_is_sought():
    finding, _, _ = search(losses(1, 1, None, 2, 2), 5)
    assert (finding.status, finding.reason, finding.span) == ("range", "untestable", (1, 3))
    finding, oracle, _ = search(losses(1, 2, 2, None, None), 5)
    assert (finding.span, oracle.failures(finding.boundary[1])[0].kind) == ((2, 3), "exception")
    assert search(losses(None, 1, 2), 3)[0].reason == "wrong_failure"


def test_an_experiment_that_differs_in_a_way_of_its_own_does_not_count_as_the_bad_build():
    runner = SimulatedRunner(lambda at, terms: printed(losses(1, 2, 2.1, 7, "nan")(at)))
    oracle, (good, bad, *experiments) = oracle_on(runner, Criterion(compare=Compare(("stdout",)))), timeline(5)
    assert oracle.confirm(good, bad, "regression").status == "found"
    assert [oracle.verdict(each) for each in experiments] == ["fail"] * 3
    assert [oracle.has_output_of(each, bad, good) for each in experiments] == [True, False, False]


def curve(random, noise, digits, shift=0.0, steps=8):
    return "\n".join(f"step {i} loss {1 / (i + 1) + shift + random.gauss(0, noise):.{digits}f}" for i in range(steps))


NOISE = {
    "a curve": lambda random, clock: curve(random, 1e-3, 6),
    "one number": lambda random, clock: f"loss {random.gauss(1, 0.1)}",
    "the last digit": lambda random, clock: curve(random, 2e-5, 4, steps=30),
    "heavy tails": lambda random, clock: f"a {random.paretovariate(1)} b {random.paretovariate(1)}",
    "a coin": lambda random, clock: f"correct {random.randrange(2)}",
    "a rare flip": lambda random, clock: f"correct {int(random.random() < 0.15)}",
    "a word": lambda random, clock: f"close: {random.random() < 0.5}",
    "a clock": lambda random, clock: f"now {next(clock) + random.random()}",
    "names and order": lambda random, clock: "\n".join(
        random.sample([f"run x{random.getrandbits(30):x} loss 0.5", "rank 0 has 1.5", "rank 1 has 2.5"], 3)
    ),
}


@pytest.mark.parametrize("kind", NOISE)
def test_two_builds_with_the_same_noisy_output_are_inconclusive(kind):
    def status(seed):
        random, clock = Random(seed), itertools.count(1000)
        return search(lambda at: NOISE[kind](random, clock), 2, rtol=[None, 0][seed % 2])[0].status

    assert sum(status(seed) == "inconclusive" for seed in range(100)) >= 99


def test_a_step_well_above_the_noise_is_found():
    def span(seed):
        random = Random(seed)
        return search(lambda at: curve(random, 1e-3, 6, shift=0.03 * (at >= 5)), 9)[0].span

    assert {span(seed) for seed in range(20)} == {(4, 5)}


def test_a_build_that_gives_other_garbage_in_each_run_is_found():
    random = Random(0)
    finding, _, _ = search(lambda at: f"sum {random.gauss(0, 10) ** 5 if at >= 3 else 1.0}", 6)
    assert (finding.status, finding.span) == ("found", (2, 3))


def test_a_difference_in_only_some_runs_is_found_with_flaky():
    random = Random(0)
    finding, _, _ = search(lambda at: f"sum {2 if at >= 3 and random.random() < 0.4 else 1}", 6, flaky=True)
    assert (finding.status, finding.span) == ("found", (2, 3))


def test_stored_runs_from_two_different_times_are_no_difference():
    stored = {at: [printed(f"now {1000 * at + run}") for run in range(6)] for at in range(4)}
    clock = itertools.count(9000)
    assert search(lambda at: f"now {next(clock)}", 4, stored=stored)[0].reason == "both_pass"


@pytest.mark.parametrize(("bad", "is_suggested"), [("loss 0.7 took 2 s", True), ("loss 0.5 took 9 s", False)])
def test_compare_is_suggested_when_both_ends_pass_with_different_numbers(bad, is_suggested):
    logs = ["loss 0.5 took 2 s\nUserWarning: gone in 2.9", f"{bad}\nUserWarning: gone in 3.1"]
    oracle = oracle_on(SimulatedRunner(lambda at, terms: passed(logs={"rank0": logs[at]})))
    sentence = sentence_on_outputs(bisect(oracle, timeline(2), "regression"), oracle)
    assert ("--compare stdout" in (sentence or "")) == is_suggested


@pytest.mark.parametrize("instead", ["", "loss tensor(2)", "error: it is swallowed"])
def test_a_build_that_lacks_the_number_does_not_pass(instead):
    finding, oracle, _ = search(lambda at: ["loss 1", instead, "loss 2"][at], 3)
    assert (finding.status, finding.span) == ("range", (0, 2))
    (run, *_) = oracle.runs(finding.timeline[1])
    assert 'nothing to compare with "loss 1"' in oracle.criterion.detail(run.observation)


@pytest.mark.parametrize("rtol", [None, 0.01])
@pytest.mark.parametrize("spike", ["nan", 5, 0.2])
def test_rule_11_another_difference_that_went_away_is_not_the_answer(spike, rtol):
    finding, _, _ = search(losses(1, 1, spike, spike, spike, 1, 1, 2, 2), 9, rtol=rtol)
    assert (finding.status, finding.span) == ("found", (6, 7))


def test_a_bare_number_is_not_hidden_by_the_time_on_the_next_line():
    random = Random(0)
    finding, _, _ = search(lambda at: f"{0.51 if at >= 3 else 0.5}\n{random.gauss(3, 0.1)}", 6)
    assert (finding.status, finding.span) == ("found", (2, 3))


def test_garbage_is_found_though_the_good_build_has_a_little_noise():
    random = Random(0)
    finding, _, _ = search(lambda at: f"sum {random.gauss(1, 1000 if at >= 3 else 1e-6)}", 6)
    assert (finding.status, finding.span) == ("found", (2, 3))


def tried(prints, size):
    runner = SimulatedRunner(lambda at, terms: printed(prints(at)))
    oracle, builds = oracle_on(runner, Criterion(compare=Compare(("stdout",)))), timeline(size).candidates
    compare_all(oracle, None, builds, Notes(ignore))
    return [row.verdict for row in scan(oracle, builds)]


def test_one_build_of_a_scan_does_not_hide_the_difference_of_another():
    assert tried(["loss 1", "loss 1\nmismatch", "loss 2"].__getitem__, 3) == ["pass", "fail", "fail"]
    random = Random(0)
    spread = [(1, 1e-6), (1.5, 1e-6), (1, 1000)]
    assert tried(lambda at: f"sum {random.gauss(*spread[at])}", 3) == ["pass", "fail", "fail"]


def test_output_that_varies_as_a_whole_is_never_called_the_same():
    random = Random(0)
    finding, oracle, _ = search(lambda at: f"sha256_{random.getrandbits(64):x}", 2)
    assert "Nothing was compared" in sentence_on_outputs(finding, oracle)
    with pytest.raises(UsageError, match="varies"):
        tried(lambda at: f"sha256_{random.getrandbits(64):x}", 2)
