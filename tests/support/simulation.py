"""The real oracle, on runs that a function makes up."""

import itertools

from bisector.model.build import Build, Candidate
from bisector.model.events import Notes, ignore
from bisector.model.failure import Failure, Frame
from bisector.model.observation import Observation, Run
from bisector.oracle import Criterion, Oracle, Timeline
from tests.support.world import day, nightly_version


def build(number):
    return Build(nightly_version(number), "3.11", "cpu", day(number))


def number_of(dated):
    return (dated.date - day(0)).days


def timeline(size):
    """Position n holds the nightly of day n."""
    return Timeline([Candidate(build(number)) for number in range(size)])


def passed(**fields):
    return Observation(**{"version": "", "outcome": "passed", "seconds": 1, **fields})


def failed(file="core.py", function="work", message="the storage is not resizable", **fields):
    frames = (Frame(file="/repro/repro.py", line=2), Frame(file=f"/venv/site-packages/torch/{file}", function=function))
    failure = Failure(kind="exception", type="RuntimeError", message=message, frames=frames)
    return Observation(**{"version": "", "outcome": "failed", "failures": (failure,), "seconds": 1, **fields})


class SimulatedRunner:
    """`behave(number, terms)` gives the observation of one run. `stored` has earlier ones, by number."""

    def __init__(self, behave, stored=None, jobs=1):
        self.behave, self.jobs, self.ran, self._stored = behave, jobs, [], stored or {}
        self._ids = itertools.count()

    def run(self, candidates, upcoming, terms):
        for candidate in candidates:
            self.ran.append(number_of(candidate.build))
            observation = self.behave(self.ran[-1], terms)
            yield Run(next(self._ids), candidate, observation.model_copy(update={"side_by_side": terms.side_by_side}))

    def stored(self, candidate):
        found = self._stored.get(number_of(candidate.build), [])
        return [Run(next(self._ids) - 10**6, candidate, each, stored=True) for each in found]

    def set_reusable(self, run, is_reusable):
        """Nothing is stored."""

    def discard_stored(self):
        self._stored = {}

    def is_replaced(self, candidate):
        return False

    def with_same_dependencies(self, before, after):
        return (before, after), []

    def content_key(self, candidate):
        return None

    def install_cost(self, candidate):
        return 0.0

    def focus(self, before, after, *, is_final):
        """Nothing is cached."""


def oracle_on(runner, criterion=None, timeout=600, **options):
    return Oracle(runner, criterion or Criterion(), Notes(ignore), timeout=timeout, **options)
