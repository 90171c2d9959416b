"""What is turned away before, or without, a cluster."""

import hashlib
import shutil
import socket
import sys

import pytest

from bisector.envs.installer import WheelLostError
from bisector.index.contents import read_facts
from bisector.index.wheel_cache import CacheLayout
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UsageError
from bisector.repro import load_repro
from bisector.runner.cluster import RayExecutor, node
from bisector.runner.request import RunRequest


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "127.0.0.1:port", "http://127.0.0.1:8265", ":6379"])
def test_a_malformed_address_is_a_wrong_call(address):
    with pytest.raises(UsageError, match="HOST:PORT"):
        RayExecutor(address, None, print)


def test_a_missing_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[ray\]'"):
        RayExecutor("auto", None, print)


def test_a_closed_port_is_exit_3(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = world.run(world.repro(good=1, bad=2), "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert outcome.code == 3
    assert "No Ray cluster can be used" in outcome.json["message"]


@pytest.mark.parametrize(("on_node", "complaint"), [(None, "does not exist"), ("123", "holds other files")])
def test_a_node_refuses_a_mount_that_is_not_the_drivers(world, on_node, complaint):
    data = world.root / "data"
    data.mkdir()
    (data / "samples").write_text("12")
    request = RunRequest(load_repro(str(world.repro(mounts=[str(data)]))), "cpu", {}, None, {}, {})
    on_driver = node.mount_digests(request)
    if on_node:
        (data / "samples").write_text(on_node)
    else:
        shutil.rmtree(data)
    with pytest.raises(MachineError, match=f"{data}, which the repro mounts, {complaint} there"):
        node.perform(None, Cancel(), "prepare", request, "no GPU", on_driver, None)


class Shipment:
    """A wheel in the driver's cache, and a node that is this process with another home."""

    def __init__(self, world):
        source = world.nightly(1)
        self.wheel = read_facts(source, source.name, hashlib.sha256(source.read_bytes()).hexdigest())
        self.driver, self.node = CacheLayout(world.root / "driver"), CacheLayout(world.home / "cache")
        self.driver.folder(self.wheel.sha256).mkdir(parents=True)
        source.rename(self.driver.wheel(self.wheel))
        self.chunks = 0

    def send(self, damage=bytes):
        def on_node(function, *arguments):
            self.chunks += any(isinstance(each, bytes) for each in arguments)
            return function(*(damage(each) if isinstance(each, bytes) else each for each in arguments))

        node.ship(self.wheel, self.driver, on_node)


@pytest.fixture
def shipment(world, monkeypatch):
    monkeypatch.setenv("BISECT_HOME", str(world.home))
    monkeypatch.setenv("BISECT_RUNTIME", "local")
    monkeypatch.setattr(node, "CHUNK", 1000)
    return Shipment(world)


def test_a_wheel_is_sent_in_chunks_and_only_once(shipment):
    shipment.send()
    shipment.send()
    assert shipment.chunks == -(-shipment.wheel.size // 1000) > 1
    assert shipment.node.wheel(shipment.wheel).read_bytes() == shipment.driver.wheel(shipment.wheel).read_bytes()


def test_a_wheel_damaged_on_the_way_is_not_kept(shipment):
    with pytest.raises(MachineError, match="another SHA-256"):
        shipment.send(damage=lambda chunk: chunk[::-1])
    assert not shipment.node.has(shipment.wheel)
    assert not list(shipment.node.partial.iterdir())


def test_a_wheel_damaged_on_the_driver_is_fetched_again(shipment):
    shipment.driver.wheel(shipment.wheel).write_bytes(bytes(shipment.wheel.size))
    with pytest.raises(WheelLostError):
        shipment.send()
    assert not shipment.driver.has(shipment.wheel)
    assert not shipment.node.has(shipment.wheel)
