"""A metric is compared on one node, also when that node is lost."""

import pytest

from bisector.model.errors import MachineError
from bisector.oracle import Criterion, bisect
from bisector.repro import Metric
from tests.support.simulation import SimulatedRunner, oracle_on, passed, timeline


class Cluster:
    """Builds are twice as slow from position 6 on. Once `fast` is lost, every run is on a node with other `times`."""

    def __init__(self, runs_until_loss, times=(3.0, 6.0)):
        self.left, self.times = runs_until_loss, times
        self.oracle = oracle_on(SimulatedRunner(self.run), Criterion(metric=Metric("ms")))

    def run(self, at, terms):
        self.left -= 1
        host, times = ("fast", (1.0, 2.0)) if self.left >= 0 else ("slow", self.times)
        return passed(host=host, metrics={"ms": times[at >= 6]})


@pytest.mark.parametrize("runs_until_loss", range(1, 14))
def test_rule_3_losing_the_node_that_measures_starts_the_comparison_again(runs_until_loss):
    oracle = Cluster(runs_until_loss).oracle
    finding = bisect(oracle, timeline(9), "regression")
    assert (finding.status, finding.span, finding.levels) == ("found", (5, 6), (3.0, 6.0))
    assert {run.observation.host for run in oracle.all_runs()} == {"slow"}


def after_the_boundary(**options):
    cluster, builds = Cluster(1000, **options), timeline(9)
    bisect(cluster.oracle, builds, "regression")
    cluster.left = 0
    return cluster.oracle, builds


def test_rule_3_later_runs_are_judged_by_the_new_nodes_own_levels():
    oracle, builds = after_the_boundary()
    oracle.observe([builds[1]])
    assert (oracle.verdict(builds[1]), oracle.verdict(builds[7])) == ("pass", "fail")


def test_rule_3_a_new_node_that_does_not_show_the_change_judges_nothing():
    oracle, builds = after_the_boundary(times=(3.0, 3.0))
    with pytest.raises(MachineError, match="does not show on slow"):
        oracle.observe([builds[1]])
