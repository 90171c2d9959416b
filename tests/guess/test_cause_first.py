"""The real command, on stand-in wheels that a server hands out whole or in parts."""

import random
import zipfile
from contextlib import ExitStack

import pytest

from bisector.index.http import Http
from bisector.index.ranges import RangeError, open_excerpts
from bisector.index.wheel_cache import CacheLayout, WheelCache
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.events import ignore
from bisector.store import Database
from tests.support.index_server import serving
from tests.support.world import BUG, nightly_version

NIGHTS = 40
READS_THE_BINARY = f"if open(__file__[:-7] + 'lib/libtorch.so').read() == 'bad':\n    {BUG}"


def nights(downloads):
    return sorted(next(at for at in range(1, NIGHTS + 1) if nightly_version(at) in name) for name in set(downloads))


def run(world, index, *arguments):
    repro = world.repro(good=1, bad=NIGHTS)
    return world.run(repro, "--nightly-index", index.url, "--cause-first", *arguments)


def test_four_wheels_name_the_night_and_the_function_although_it_changed_three_times(world):
    for at in range(1, NIGHTS + 1):
        lines = [f"size = {at >= 7}", f"count = {at >= 30}", "step = 1", BUG if at >= 13 else "pass"]
        world.nightly(at, "\n".join(lines))
    with serving(world.nightly_dir) as index:
        outcome = run(world, index, "--depth", "commit")
        assert outcome.boundary == (nightly_version(12), nightly_version(13))
        assert nights(index.downloads) == [1, 12, 13, NIGHTS]
        assert outcome.json["cause"]["functions"] == [{"file": "torch/core.py", "name": "work"}]
        assert "The outcome seems to depend on `work`" in outcome.err

        index.requests.clear()
        again = run(world, index, "--depth", "commit").json
        assert all(row["cached"] for row in again["probes"] + again["experiments"])
        assert not [request for request in index.requests if request[0] == "GET" and request[1].endswith(".whl")]


def test_traces_find_the_function_among_many_changed_files(world):
    for at in range(1, NIGHTS + 1):
        parts = {f"torch/part{number}.py": f"def idle():\n    return {at}\n" for number in range(20)}
        imports = "".join(f"import torch.part{number}\n" for number in range(20))
        parts["torch/__init__.py"] = f"from torch.version import __version__\nfrom torch.core import work\n{imports}"
        world.nightly(at, BUG if at < 33 else "pass", files=parts)
    with serving(world.nightly_dir) as index:
        outcome = world.run(world.repro(good=NIGHTS, bad=1), "--nightly-index", index.url, "--cause-first")
        assert (outcome.json["direction"], outcome.boundary[1]) == ("fix", nightly_version(33))
        assert nights(index.downloads) == [1, 32, 33, NIGHTS]


def test_real_wheels_overrule_the_function(world):
    """The function changes on night 10, but only the binaries from night 15 on make that matter."""
    for at in range(1, NIGHTS + 1):
        binary = {"torch/lib/libtorch.so": "bad" if at >= 15 else "good"}
        world.nightly(at, READS_THE_BINARY if at >= 10 else "pass", files=binary)
    with serving(world.nightly_dir) as index:
        outcome = run(world, index)
    assert f"between {nightly_version(9)} and {nightly_version(10)}. Those two are tried first" in outcome.err
    assert outcome.boundary == (nightly_version(14), nightly_version(15))


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_native_cause_or_a_server_without_ranges_costs_no_experiment(world, has_ranges):
    for at in range(1, NIGHTS + 1):
        work = READS_THE_BINARY if has_ranges else BUG if at >= 21 else "pass"
        world.nightly(at, work, files={"torch/lib/libtorch.so": "bad" if at >= 21 else "good"})
    with serving(world.nightly_dir) as index:
        index.has_ranges = has_ranges
        outcome = run(world, index, "--confirm", 0)
    assert (outcome.boundary[1], outcome.json["experiments"]) == (nightly_version(21), [])
    assert "window is halved" in outcome.err


@pytest.mark.parametrize("fault", [None, "second host", 416, 403, "cut", b"<html>Log in</html>"])
def test_one_file_of_a_wheel_takes_few_bytes_or_a_clear_error(world, tmp_path, fault):
    path = world.nightly(1, BUG, files={"torch/lib/libtorch.so": random.Random(0).randbytes(2**21)})
    with serving(world.nightly_dir) as index, Database(tmp_path / "db") as database, ExitStack() as stack:
        index.second_host_refuses = fault == "second host"
        index.fault = lambda filename, body: fault
        name, http = path.name.replace("+", "%2B"), Http()
        stack.callback(http.close)

        class Mirrored:
            def mirrors(self, wheel):
                return [wheel.url, f"{index.url}/cpu/{name}"]

        def read():
            wheels = WheelCache(CacheLayout(tmp_path), database, http, ignore, ignore)
            wheel = Wheel(path.name, f"{index.second}/whl/cpu/{name}")
            return open_excerpts(wheels, http, wheel, Mirrored(), Cancel(), stack).get("torch/core.py")

        if fault not in (None, "second host"):
            with pytest.raises(RangeError):
                read()
            return
        assert read() == stack.enter_context(zipfile.ZipFile(path)).read("torch/core.py")
        spans = [wanted.removeprefix("bytes=").split("-") for method, _, wanted in index.requests if method == "GET"]
        assert sum(int(last) - int(first) + 1 for first, last in spans) < 40_000
