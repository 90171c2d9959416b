"""The real check and oracle on runs that a function makes up."""

from bisector.model.build import Candidate
from bisector.model.result import Result
from bisector.oracle import Confirmation, Timeline, bisect
from bisector.service.outcome import ReproCheck
from bisector.service.state import ReproState
from tests.support.simulation import SimulatedRunner, build, failed, number_of, oracle_on, passed


def check_night(number, state, behave, *, move=lambda finding: finding, good=None, **options):
    """The outcome and its words. `move` stands for what the search for the cause does to the boundary."""
    control = Candidate(build(number_of(state.passed[-1]))) if state.passed else None
    oracle = oracle_on(SimulatedRunner(behave), confirmation=Confirmation.every_night(), control=control, **options)

    def search(older, direction):
        return bisect(oracle, Timeline([Candidate(build(n)) for n in range(number_of(older), number + 1)]), direction)

    def conclude(finding):
        finding = move(finding)
        failures = oracle.failures(finding.sides(finding.boundary or finding.ends)[1])
        crashed = [str(at) for at in finding.between if oracle.verdict(finding.timeline[at]) == "other_failure"]
        return finding, Result(id="run", message="", status=finding.status, failure=failures[-1], untestable=crashed)

    def locate(nightly):
        return Candidate(build(number_of(nightly)))

    return ReproCheck(
        oracle, state, "", Candidate(build(number)), state.passed, locate, search, conclude, good
    ).decide()


def live(nights, rate, random, *, flaky=False):
    """The incidents after checking each night. `rate` gives the share of a night's runs that fail."""
    state = ReproState()
    for number in range(1, nights + 1):
        check_night(number, state, lambda at, terms: failed() if random.random() < rate(at) else passed(), flaky=flaky)
    return state.incidents
