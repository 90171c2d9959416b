"""The real check and oracle on runs that are drawn by chance."""

from types import SimpleNamespace

from bisector.model.build import Candidate
from bisector.oracle import Confirmation, Timeline, bisect
from bisector.service.check import Check
from bisector.service.inquiry import Inquiry
from bisector.service.state import Change, Nightly, Standing
from tests.support.simulation import SimulatedRunner, build, failed, number_of, oracle_on, passed


class SimulatedInquiry(Inquiry):
    def __init__(self, number, standing, runner, flaky):
        self.newest, self.tonight, self.older_passes = build(number), Nightly.of(build(number)), standing.passed
        self.control = self.locate(standing.passed[-1]) if standing.passed else None
        self.oracle = oracle_on(runner, flaky=flaky, confirmation=Confirmation.every_night())

    def locate(self, nightly):
        return build(number_of(nightly))

    def search(self, older, direction):
        numbers = range(number_of(older), number_of(self.newest) + 1)
        return bisect(self.oracle, Timeline([Candidate(build(number)) for number in numbers]), direction)

    def report(self, finding):
        before, after = (Nightly.of(side.build) for side in finding.boundary)
        result = SimpleNamespace(failure=failed().failures[0], reason=None, message="")
        return result, Change(before=before, after=after, exact=finding.status == "found")


def live(nights, rate, random, *, flaky=False):
    """The incidents after checking each night. `rate` gives the share of a night's runs that fail."""
    standing = Standing()
    runner = SimulatedRunner(lambda number, terms: failed() if random.random() < rate(number) else passed())
    for number in range(1, nights + 1):
        Check(SimulatedInquiry(number, standing, runner, flaky), standing, "").run()
    return standing.incidents
