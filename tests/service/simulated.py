"""The real check, judge and search on runs that are drawn by chance."""

import itertools
from types import SimpleNamespace

from bisector.judge.hunt import Line, hunt
from bisector.judge.judge import Judge
from bisector.model.build import Build
from bisector.model.events import ignore
from bisector.model.failure import Failure
from bisector.model.observation import Observation
from bisector.repro import Repro
from bisector.runner.runner import Trial
from bisector.service.check import Check
from bisector.service.inquiry import RULES, Inquiry
from bisector.service.state import Change, Nightly, Standing
from tests.support.world import day, nightly_version

FAILURE = Failure(kind="exception", type="RuntimeError", message="the race is lost")


def build(number):
    return Build(nightly_version(number), "3.11", "cpu", day(number))


def number_of(nightly):
    return (nightly.date - day(0)).days


class Dice:
    jobs = 1
    orders = SimpleNamespace(forget_if_replaced=lambda build: False)
    describer = SimpleNamespace(start=lambda subject: None)

    def __init__(self, rate, random):
        self.rate, self.random, self.ids = rate, random, itertools.count()

    def run(self, subjects, likely_next=(), *, alone):
        for subject in subjects:
            fails = self.random.random() < self.rate(number_of(subject.build))
            outcome = {"outcome": "failed", "failures": (FAILURE,)} if fails else {"outcome": "passed"}
            yield Trial(next(self.ids), subject, Observation(version=subject.label, seconds=1, **outcome), False)

    def hold(self, subjects):
        """Nothing is cached."""

    def install_costs(self, subjects):
        return {}


class SimulatedInquiry(Inquiry):
    def __init__(self, number, standing, dice, flaky):
        judge = Judge(dice, Repro(None, "race", (), flaky=flaky), ignore, fresh=True)
        investigation = SimpleNamespace(
            find=lambda look: build(number),
            begin=lambda oldest: judge,
            timeline=lambda older, newer: Line.of([build(n) for n in range(number_of(older), number + 1)]),
            stop_after=lambda budget: None,
            hunt=lambda line, direction: hunt(judge, line, direction, RULES),
            bench=SimpleNamespace(stop=SimpleNamespace(check=lambda: None)),
        )
        super().__init__(investigation, standing.passed, None)

    def locate(self, nightly):
        return build(number_of(nightly))

    def report(self, finding):
        before, after = (Nightly.of(subject.build) for subject in finding.boundary)
        result = SimpleNamespace(failure=FAILURE, reason=None, message="")
        return result, Change(before=before, after=after, exact=finding.conclusion.status == "found")


def live(nights, rate, random, *, flaky=False):
    """The incidents after checking each night. `rate` gives the share of a night's runs that fail."""
    standing, dice = Standing(), Dice(rate, random)
    for number in range(1, nights + 1):
        Check(SimulatedInquiry(number, standing, dice, flaky), standing, "").run()
    return standing.incidents
