import pytest

from tests.support.world import day


@pytest.mark.parametrize("keys", [{"network": False}, {"untrusted": True}])
def test_rule_1_a_local_run_with_the_network_does_not_stand_for_one_without(world, keys):
    world.nightly(1)
    script = "import os, torch\nassert 'HF_HUB_OFFLINE' not in os.environ\n"
    for more, verdict in (({}, "pass"), (keys, "fail")):
        tried = world.bisect("try", world.repro(script, **more), day(1), "--runtime", "local", "--json")
        assert [probe["verdict"] for probe in tried.json["probes"]] == [verdict]
