from pathlib import Path
from types import SimpleNamespace

import pytest

from bisector.model.errors import MachineError
from bisector.model.observation import Terms
from bisector.runner.cluster.choice import RayNode, candidates, largest_group, least_busy, nodes_of, preferred, slots_of

REPRO = Path("repro.yaml")


def node(name, cpus=8, gpus=1, **state):
    return RayNode(name, name, cpus, gpus, **state)


def request(metric=None, nnodes=1, **terms):
    repro, locks = SimpleNamespace(path=REPRO, metric=metric, nnodes=nnodes), [SimpleNamespace(key="build")]
    return SimpleNamespace(repro=repro, gpus=1, locks=locks, terms=Terms(**terms))


def names(nodes):
    return [each.name for each in nodes]


def test_the_node_with_the_build_is_preferred_unless_it_lost_a_probe():
    nodes = [node("a"), node("b", installed={"build"}), node("c")]
    assert names(preferred(nodes, request())) == ["b"]
    nodes[1].losses += 1
    assert names(preferred(nodes, request())) == ["a", "c"]


def test_installs_are_spread():
    assert least_busy([node("a", working=[request()]), node("b", installed={"other"}), node("c")]).name == "c"


def test_the_host_that_is_asked_for_is_the_only_candidate():
    assert names(candidates([node("a", installed={"build"}), node("b")], request(host="b"), None)) == ["b"]


@pytest.mark.parametrize("host", [node("b", alive=False), node("b", gpus=0), node("b", refusals={REPRO: "No."}), None])
def test_a_host_that_cannot_take_the_request_gives_way(host):
    nodes = [node("a"), node("c")] + [host] * bool(host)
    assert names(candidates(nodes, request(host="b"), None)) == ["a", "c"]


def test_a_faulty_host_is_never_used_and_none_left_says_why():
    asked = request(host="b", faulty_hosts=frozenset("b"))
    assert names(candidates([node("a"), node("b")], asked, None)) == ["a"]
    with pytest.raises(MachineError, match=r"No node .* a: It was lost\. b: It is faulty"):
        candidates([node("a", alive=False), node("b")], asked, None)


def test_a_metric_stays_on_one_node():
    nodes, asked = [node("a"), node("b")], request(metric="seconds")
    assert names(candidates(nodes, asked, None)) == ["a"]
    assert names(candidates(nodes, asked, "b")) == ["b"]
    nodes[1].alive = False
    assert names(candidates(nodes, asked, "b")) == ["a"]


def test_several_nodes_are_asked_for_together_and_too_few_says_why():
    nodes, asked = [node("a"), node("b"), node("c")], request(nnodes=2, host="a,c")
    assert names(candidates(nodes, asked, None)) == ["a", "c"]
    nodes[2].alive = False
    assert names(candidates(nodes, asked, None)) == ["a", "b"]
    with pytest.raises(MachineError, match=r"needs 3 nodes, and the Ray cluster has 2 for it\. c: It was lost"):
        candidates(nodes, request(nnodes=3), None)


def test_living_nodes_on_one_host_get_distinct_names():
    common = {"NodeName": "10.0.0.1", "NodeManagerAddress": "10.0.0.1", "NodeManagerHostname": "a", "Resources": {}}
    records = [common | {"NodeID": digit * 8, "Alive": digit != "3"} for digit in "123"]
    assert names(nodes_of(records)) == ["a-111111", "a-222222"]


def test_the_group_with_the_most_gpus_wins_and_sets_the_slots():
    nodes = [node("x1", gpus=2), node("x2"), node("y1", gpus=2), node("z1", cpus=12, gpus=0)]
    group = largest_group({each: each.name[0] for each in nodes})
    assert (names(group), slots_of(group)) == (["x1", "x2"], 3)
    assert (slots_of(nodes[3:]), slots_of([node("large", cpus=64, gpus=0)])) == (12, 16)
