"""Give each request to a node that fits it, and to another if that one is lost or refuses."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from bisector.envs.installer import WheelLostError
from bisector.envs.interpreter import Interpreter
from bisector.envs.lock import Lock
from bisector.machine import Accelerators, Platform
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError
from bisector.model.observation import Observation
from bisector.runner.cluster import duties
from bisector.runner.cluster.crew import Crew, no_node_left
from bisector.runner.cluster.fleet import Fleet, Node, Share, slots_of
from bisector.runner.cluster.link import Link
from bisector.runner.cluster.shipping import ship
from bisector.runner.home import Home
from bisector.runner.request import RunRequest
from bisector.runner.runtimes import SandboxLostError

T = TypeVar("T")
_MOST_SLOTS = 16  # beyond that a round saves little, and every slot costs a download
_HEAD_START = 0.5  # for the runs that are needed now, so that they get the workers that Ray has ready
_PAUSE = 0.05
_PAUSES_BEFORE_A_NOTE = 1200


class Cluster:
    slots: int | None

    def __init__(self, address: str, home: Home) -> None:
        self._home = home
        self._fleet = Fleet()
        self._refusals: dict[Path, dict[Node, str]] = defaultdict(dict)  # by repro
        self._first_ran_on: dict[tuple[Path, str], Node] = {}
        with ExitStack() as opening:
            self._link = Link(address, self._fleet.take_census)
            opening.callback(self._link.close)
            self._link.wait_until_connected()
            self._crew = Crew(self._link, self._fleet.nodes, home)
            opening.pop_all()
        self.slots = min(slots_of(self._crew.nodes), _MOST_SLOTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    @property
    def runtime_name(self) -> str:
        return self._crew.profile.runtime

    @property
    def accelerators(self) -> Accelerators:
        """Of the node that has the most, since a repro runs on one node."""
        return self._crew.profile.accelerators

    def platform(self) -> Platform:
        return self._crew.profile.platform

    def has_python(self, version: str) -> bool:
        return self._crew.has_python(version)

    def interpreter(self, version: str) -> Interpreter:
        return self._crew.python(version)[0]

    def is_installed(self, lock: Lock) -> bool:
        return any(node.alive and lock.key in node.installed for node in self._crew.nodes)

    def prepare(
        self, request: RunRequest, cancel: Cancel, unpacked: Callable[[], None] | None = None
    ) -> Observation | None:
        if all(map(self.is_installed, request.locks)):
            return None  # `execute` does the rest, on the node that has room by then
        if cancel.background:
            cancel.sleep(_HEAD_START)
        return self._place(request, Share(), cancel, lambda node: self._prepare_on(node, request, cancel))

    def execute(self, request: RunRequest, cancel: Cancel) -> Observation:
        need = Share(max(stage.nproc for stage in request.repro.stages), request.gpus)

        def run(node: Node) -> Observation:
            # A task of its own installs, so that Ray's GPUs are not held for that.
            if request.lock.key not in node.installed and (unusable := self._prepare_on(node, request, cancel)):
                return unusable
            observation = _observation(self._send(node, duties.execute, request, need, cancel), node)
            self._first_ran_on.setdefault(_series(request), node)
            return observation

        return self._place(request, need, cancel, run)

    def describe(self, request: RunRequest, cancel: Cancel) -> str | None:
        need = Share(0, request.gpus)
        return self._place(request, need, cancel, lambda node: self._send(node, duties.describe, request, need, cancel))

    def _prepare_on(self, node: Node, request: RunRequest, cancel: Cancel) -> Observation | None:
        if unusable := self._send(node, duties.prepare, request, Share(), cancel):
            return _observation(unusable, node)
        node.installed.update(lock.key for lock in request.locks)
        return None

    def _send(self, node: Node, duty: Callable[..., T], request: RunRequest, need: Share, cancel: Cancel) -> T:
        """Wheels follow only if the node says that it lacks one."""
        mounts = tuple(duties.mount_digest(mount.source) for mount in request.repro.mounts)
        errand = duties.Errand(request, self.accelerators.identity, mounts)
        with suppress(WheelLostError):
            return self._crew.ask(node, cancel, duty, errand, need=node.fit(need))
        with node.receiving:
            for wheel in (wheel for lock in request.locks for wheel in lock.wheels):
                ship(wheel, self._home.layout, partial(self._link.call, node.id, cancel))
        return self._crew.ask(node, cancel, duty, errand, need=node.fit(need))

    def _place(self, request: RunRequest, need: Share, cancel: Cancel, work: Callable[[Node], T]) -> T:
        pauses = 0
        while True:
            with self._fleet.claim(self._candidates(request), need, request.lock.key) as node:
                if node:
                    try:
                        return work(node)
                    except MachineError as error:
                        self._hold_against(node, request, error)
            pauses += 1
            if pauses == _PAUSES_BEFORE_A_NOTE:
                self._home.note("Waiting for room on the cluster: other probes or jobs hold its CPUs or GPUs.")
            cancel.sleep(_PAUSE)

    def _hold_against(self, node: Node, request: RunRequest, error: MachineError) -> None:
        self._link.check()
        if isinstance(error, SandboxLostError):
            node.losses += 1
            self._home.note(f"A probe was lost on {node.name}, and counts for nothing.")
            raise SandboxLostError(f"On {node.name}: {error}") from None
        refusals = self._refusals[request.repro.path]
        if node not in refusals:
            self._home.note(f"Left out {node.name} for {request.repro.name}: {error}")
        refusals[node] = str(error)

    def _candidates(self, request: RunRequest) -> list[Node]:
        self._link.check()
        alike = self._crew.python(request.lock.interpreter.version)[1]
        reasons = {node: reason for node in alike if (reason := self._why_not(node, request))}
        fitting = [node for node in alike if node not in reasons]
        if not fitting:
            raise no_node_left(reasons)
        return self._only_one(request, fitting) if request.repro.metric else fitting

    def _why_not(self, node: Node, request: RunRequest) -> str | None:
        if not node.alive:
            return "It was lost."
        if node.size.gpus < request.gpus:
            return f"It has fewer than {request.gpus} GPUs."
        return self._refusals[request.repro.path].get(node)

    def _only_one(self, request: RunRequest, fitting: list[Node]) -> list[Node]:
        """Alike nodes still differ in speed, and that must not look like a change between builds."""
        node = self._first_ran_on.get(_series(request), fitting[0])
        if node not in fitting:
            raise MachineError(
                f"{node.name} dropped out, and its measurements cannot be compared with another node's. Run the "
                "command again."
            )
        return [node]


def _series(request: RunRequest) -> tuple[Path, str]:
    return request.repro.path, request.lock.interpreter.identity


def _observation(text: str, node: Node) -> Observation:
    return Observation.model_validate_json(text).model_copy(update={"host": node.name})
