from contextlib import ExitStack

from bisector.runner.cluster.fleet import Fleet, Share, largest_group, slots_of

ONE_GPU = Share(cpus=1, gpus=1)


def record(name, cpus=8, gpus=0, free_gpus=None, node_id=None):
    return {
        "NodeID": node_id or name,
        "NodeName": "10.0.0.1",
        "NodeManagerAddress": "10.0.0.1",
        "NodeManagerHostname": name,
        "Resources": {"CPU": cpus, "GPU": gpus},
        "Free": {"CPU": cpus, "GPU": gpus if free_gpus is None else free_gpus},
    }


def fleet_of(*census):
    fleet = Fleet()
    fleet.take_census(list(census))
    return fleet


def claims(fleet, need, count):
    with ExitStack() as held:
        nodes = [held.enter_context(fleet.claim(fleet.nodes, need, "build")) for _ in range(count)]
    return [node and node.name for node in nodes]


def test_the_node_with_the_build_comes_first_until_it_is_full():
    fleet = fleet_of(record("a", gpus=1), record("b", gpus=2))
    fleet.nodes[1].installed.add("build")
    assert claims(fleet, ONE_GPU, 4) == ["b", "b", "a", None]
    assert claims(fleet, ONE_GPU, 1) == ["b"]


def test_installs_are_spread_and_need_no_room():
    assert claims(fleet_of(record("a", gpus=1, free_gpus=0), record("b")), Share(), 4) == ["b", "a", "b", "a"]


def test_gpus_that_another_job_holds_are_not_waited_for():
    fleet = fleet_of(record("a", gpus=1, free_gpus=0), record("b", gpus=1))
    fleet.nodes[0].installed.add("build")
    assert claims(fleet, ONE_GPU, 2) == ["b", None]
    fleet.take_census([record("a", gpus=1), record("b", gpus=1)])
    assert claims(fleet, ONE_GPU, 1) == ["a"]


def test_a_node_that_lost_a_probe_comes_last():
    fleet = fleet_of(record("a"), record("b"))
    fleet.nodes[0].installed.add("build")
    fleet.nodes[0].losses += 1
    assert claims(fleet, Share(cpus=1), 1) == ["b"]


def test_more_ranks_than_cpus_take_the_whole_node():
    assert claims(fleet_of(record("a", cpus=2)), Share(cpus=4), 2) == ["a", None]


def test_a_census_marks_the_missing_as_dead_and_adds_no_node():
    fleet = fleet_of(record("a"), record("b"))
    fleet.take_census([record("b"), record("c")])
    assert [(node.name, node.alive) for node in fleet.nodes] == [("a", False), ("b", True)]


def test_nodes_on_one_host_get_distinct_names():
    fleet = fleet_of(record("a", node_id="111111ff"), record("a", node_id="222222ff"))
    assert [node.name for node in fleet.nodes] == ["a-111111", "a-222222"]


def test_the_group_with_the_most_gpus_wins_and_sets_the_slots():
    nodes = fleet_of(record("x1", gpus=2), record("x2", gpus=1), record("y1", gpus=2), record("z1", cpus=64)).nodes
    group = largest_group(nodes, lambda node: node.name[0])
    assert ([node.name for node in group], slots_of(group)) == (["x1", "x2"], 3)
    assert slots_of(nodes[3:]) == 64
