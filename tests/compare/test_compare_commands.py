"""`compare` from the outside, on stand-in wheels."""

from tests.support.world import day, nightly_version

PRINTS = """import os, random, sys, torch
print("torch", torch.__version__)
print("only", torch.__version__[-6:-4], "warns", file=sys.stderr)
print("loss", torch.work() if os.environ.get("RANK", "1") == "1" else 0)
"""
SAVES = """import json, struct, torch
header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
if value := torch.work():
    open("w.safetensors", "wb").write(struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1, value))
"""


def publish(world, *values):
    for number, value in enumerate(values, 1):
        world.nightly(number, f"return {value}")


def test_a_change_in_what_a_rank_prints_is_followed_to_its_function(world):
    publish(world, 1.0, 1.001, 1.5)
    outcome = world.run(
        world.repro(PRINTS, good=1, bad=3, nproc=2), "--compare", "stdout", "--depth", "commit", "--out", "out"
    )
    result = outcome.json
    assert (outcome.code, outcome.boundary) == (0, (nightly_version(2), nightly_version(3)))
    assert result["failure"]["kind"] == "difference"
    assert result["difference"]["where"] == "line 2 of rank 1's stdout"
    assert [each["value"] for each in result["difference"]["builds"]] == ["loss 1.0", "loss 1.001", "loss 1.5"]
    assert result["cause"]["functions"] == [{"file": "torch/core.py", "name": "work"}]
    page = (world.root / "out/report.html").read_text()
    assert f"<title>{nightly_version(2)}: 0.2</title>" in page
    assert "loss 1.001" in page
    assert "--compare stdout" in result["command"]


def test_the_walk_back_goes_on_until_a_build_is_beyond_the_tolerance(world):
    publish(world, 2.0, 2.0, 1.001, 1.0)
    outcome = world.run(world.repro("import torch\nprint(torch.work())", bad=4, compare="stdout", rtol=0.01))
    assert outcome.boundary == (nightly_version(2), nightly_version(3))


def test_try_compares_a_file_with_the_first_build_and_never_passes_one_that_is_missing(world):
    publish(world, 1.0, 1.001, 1.5, 0)
    (world.root / "w.safetensors").write_text("left from an earlier run")
    repro = world.repro(SAVES, compare="*.safetensors", rtol=0.01, files=["w.safetensors"])
    outcome = world.bisect("try", repro, f"{day(1)}..{day(4)}", "--json")
    probes = outcome.json["probes"]
    assert (outcome.code, [each["verdict"] for each in probes]) == (1, ["pass", "pass", "fail", "unusable"])
    assert probes[2]["detail"] == 'w[1] in w.safetensors is "1.5", not "1"'
    assert "wrote no *.safetensors" in probes[3]["detail"]
    alone = world.bisect("try", repro, day(3))
    assert (alone.code, "nothing to be compared with" in alone.err) == (2, True)
    assert world.bisect("try", repro, day(3), "--good", day(2)).code == 1


def test_a_file_with_secrets_in_it_is_compared_without_them(world):
    publish(world, 1.0, 2.0)
    source = """import json, os, torch
json.dump([torch.work(), os.environ["KEY"], "https://host/data?token=abc"], open("out.json", "w"))"""
    repro = world.repro(source, compare="out.json", secrets=["KEY"])
    outcome = world.bisect("try", repro, day(1), day(2), "--json", KEY="open-sesame")
    assert outcome.json["probes"][1]["detail"].startswith(
        'line 1 of out.json is "[2.0, "***", "https://host/data?token=***"]"'
    )


def test_without_a_good_build_a_patch_is_only_said_to_change_the_output(world):
    publish(world, 2.0)
    patch = world.root / "fix.diff"
    patch.write_text("--- a/torch/core.py\n+++ b/torch/core.py\n@@ -2 +2 @@\n-    return 2.0\n+    return 1.0\n")
    repro = world.repro("import torch\nprint(torch.work())", compare="stdout")
    message = world.bisect("try", repro, day(1), "--patch", patch, "--json").json["message"]
    assert "fix.diff changes the output" in message and "--good" in message
