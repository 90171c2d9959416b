"""Ray's driver, a program that `RayExecutor` starts. It reserves room on the chosen nodes, and sends them tasks."""

import dataclasses
import math
import pickle
import signal
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from bisector.envs.installer import WheelLostError
from bisector.envs.interpreter import Interpreter
from bisector.index.wheel_cache import CacheLayout
from bisector.machine import Accelerators
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, MachineError
from bisector.model.observation import Observation
from bisector.model.settings import Settings
from bisector.runner.cluster import node as tasks
from bisector.runner.cluster.choice import (
    RayNode,
    by_reason,
    candidates,
    has_build,
    largest_group,
    least_busy,
    no_node_left,
    nodes_of,
    preferred,
    slots_of,
)
from bisector.runner.cluster.executor import HOW_TO_INSTALL, SILENCE, TIME_TO_CLEAN_UP, serve, summary
from bisector.runner.cluster.mirror import Board, Membership
from bisector.runner.request import RunRequest
from bisector.runner.runtimes import SandboxLostError

_HEAD_START = 0.5  # seconds: of a needed run over a prefetch, and of a node that has the build over the others

Options = dict[str, Any]  # of a task


class _RefusedError(Exception):
    """A node cannot take a request, and has been left out for its repro."""


class RayDriver:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._has_python: dict[str, bool] = {}
        self._pythons: dict[str, tuple[Interpreter, list[RayNode]]] = {}
        self._measuring: dict[tuple[Path, str], str] = {}
        self._choosing = threading.RLock()

    def connect(self, cancel: Cancel, address: str, settings: Settings) -> tuple[tasks.NodeProfile, int]:
        """Returns the profile of the node with the most GPUs, since `gpus` is for each node, and the slots of all."""
        nodes = _join(address)
        self._cache = CacheLayout(settings.cache_dir)
        self._overrides = {"runtime": None if settings.runtime == "auto" else settings.runtime, "image": settings.image}
        profiles: dict[RayNode, tasks.NodeProfile] = self._ask_all([n for n in nodes if n.cpus], cancel, tasks.survey)
        for node, profile in profiles.items():
            gpus = profile.accelerators.gpus[: node.gpus]  # those that Ray hands out and the node can describe
            usable = dataclasses.replace(profile.accelerators, gpus=gpus) if gpus else Accelerators()
            profiles[node] = dataclasses.replace(profile, accelerators=usable)
            node.gpus, node.installed = len(gpus), set(profile.installed)
        self._nodes = largest_group({node: profile.kind for node, profile in profiles.items()})
        self._profile = profiles[max(self._nodes, key=lambda node: node.gpus)]
        self._overrides["runtime"] = self._profile.runtime
        self._note(f"Ray nodes in use ({self._profile.kind}): {', '.join(node.name for node in self._nodes)}.")
        self._leave_out({node: f"It has {each.kind}." for node, each in profiles.items() if node not in self._nodes})
        return self._profile, slots_of(self._nodes)

    def has_python(self, cancel: Cancel, version: str) -> bool:
        if version not in self._has_python:
            self._has_python[version] = any(self._ask_all(self._nodes, cancel, tasks.has_python, version).values())
        return self._has_python[version]

    def interpreter(self, cancel: Cancel, version: str) -> Interpreter:
        """The one that most nodes share. The others take no request that needs this version."""
        with self._choosing:
            if version not in self._pythons:
                found = self._ask_all(self._nodes, cancel, tasks.interpreter, version)
                alike = largest_group({node: each.identity for node, each in found.items()})
                other = f"Its Python {version} is not the same build, path, image or library path as the others'."
                self._leave_out({node: other for node in found if node not in alike})
                self._pythons[version] = found[alike[0]], alike
            return self._pythons[version][0]

    def is_installed(self, cancel: Cancel, key: str) -> bool:
        return any(node.alive and key in node.installed for node in self._nodes)

    def prepare(self, cancel: Cancel, request: RunRequest) -> Observation | None:
        if any(has_build(node, request) for node in self._candidates(cancel, request)):
            return None  # `execute` does the rest, on the node that has room by then
        cancel.sleep(_HEAD_START * cancel.background)
        return _observation(*self._perform(cancel, "prepare", request, 0, 0))

    def execute(self, cancel: Cancel, request: RunRequest) -> Observation | None:
        ranks = max(stage.nproc for stage in request.repro.stages)
        text, host = self._perform(cancel, "execute", request, ranks, request.gpus, request.repro.nnodes)
        self._measuring[_series(request)] = host
        return _observation(text, host)

    def describe(self, cancel: Cancel, request: RunRequest) -> str | None:
        return self._perform(cancel, "describe", request, 0, request.gpus)[0]

    def _perform(
        self, cancel: Cancel, step: str, request: RunRequest, cpus: int, gpus: int, count: int = 1
    ) -> tuple[str | None, str]:
        """The first node's answer, and the hosts. On other nodes if one refuses."""
        while True:
            with suppress(_RefusedError), self._place(cancel, request, cpus, gpus, count) as places:
                attempts = [partial(self._attempt, node, options, step, request) for node, options in places.items()]
                text = attempts[0](None, cancel) if count == 1 else _together(list(places), attempts, cancel)
                return text, ",".join(node.name for node in places)

    def _attempt(
        self, node: RayNode, options: Options, step: str, request: RunRequest, member: Membership | None, cancel: Cancel
    ) -> str | None:
        """Wheels follow only if the node says that it lacks one."""
        work = (tasks.perform, step, request, self._profile.accelerators.identity, tasks.mount_digests(request), member)
        try:
            try:
                text: str | None = self._ask(node, cancel, *work, **options)
            except WheelLostError:
                with node.receiving:
                    for wheel in (wheel for lock in request.locks for wheel in lock.wheels):
                        tasks.ship(wheel, self._cache, partial(_run_task, node, cancel))
                text = self._ask(node, cancel, *work, **options)
        except SandboxLostError as error:
            node.losses += 1
            self._note(f"A probe was lost on {node.name}, and counts for nothing.")
            raise SandboxLostError(f"On {node.name}: {error}") from None
        except MachineError as error:
            node.refusals[request.repro.path] = str(error)
            self._note(f"Left out {node.name} for {request.repro.name}: {error}")
            raise _RefusedError from None
        node.installed.update(lock.key for lock in request.locks)
        return text

    @contextmanager
    def _place(
        self, cancel: Cancel, request: RunRequest, cpus: int, gpus: int, count: int
    ) -> Iterator[dict[RayNode, Options]]:
        """`count` nodes, each with the options of a task that uses what is reserved there."""
        with ExitStack() as held:
            places: dict[RayNode, Options] = {}
            while (cpus or gpus) and not places:
                nodes = self._candidates(cancel, request)
                best = preferred(nodes, request)
                for group, patience in [(best, _HEAD_START)] * (count <= len(best) < len(nodes)) + [(nodes, math.inf)]:
                    held.close()
                    if places := held.enter_context(self._reserve(cancel, group, cpus, gpus, count, patience)):
                        break
            with self._choosing:
                places = places or {least_busy(preferred(self._candidates(cancel, request), request)): {}}
                for node in places:
                    node.working.append(request)
                    held.callback(node.working.remove, request)
            yield places

    @contextmanager
    def _reserve(
        self, cancel: Cancel, nodes: Sequence[RayNode], cpus: int, gpus: int, count: int, patience: float
    ) -> Iterator[dict[RayNode, Options]]:
        """Room on any `count` of these nodes. Gives up after `patience` seconds, or when one of them is lost."""
        cpus = min(cpus, sorted(node.cpus for node in nodes)[-count])  # ranks can share CPUs, but not GPUs
        among = {"ray.io/node-id": f"in({','.join(node.id for node in nodes)})"}
        bundles, strategy = [{"CPU": cpus, "GPU": gpus}] * count, "STRICT_SPREAD" if count > 1 else "PACK"
        group = ray.util.placement_group(bundles, strategy, bundle_label_selector=[among] * count)
        try:
            found: dict[RayNode, Options] = {}
            started = time.monotonic()
            while len(found) < count and time.monotonic() - started < patience and all(node.alive for node in nodes):
                cancel.sleep(0.05)
                where = ray.util.placement_group_table(group)["bundles_to_node_id"]
                there = {node_id: PlacementGroupSchedulingStrategy(group, bundle) for bundle, node_id in where.items()}
                held = {"num_cpus": cpus, "num_gpus": gpus}
                found = {node: {**held, "scheduling_strategy": there[node.id]} for node in nodes if node.id in there}
                if time.monotonic() - started > 60:
                    self._note("Waiting for room on the cluster: other probes or jobs hold its CPUs or GPUs.")
            yield found if len(found) == count else {}
        finally:
            ray.util.remove_placement_group(group)

    def _candidates(self, cancel: Cancel, request: RunRequest) -> list[RayNode]:
        python = self.interpreter(cancel, request.lock.interpreter.version)
        return candidates(self._pythons[python.version][1], request, self._measuring.get(_series(request)))

    def _ask(self, node: RayNode, cancel: Cancel, *work: object, **options: Any) -> Any:
        value, notes = _run_task(node, cancel, tasks.in_home, self._overrides, cancel.background, *work, **options)
        for text in notes:
            self._note(f"On {node.name}: {text}")
        return value

    def _ask_all(self, nodes: Sequence[RayNode], cancel: Cancel, *work: object) -> dict[RayNode, Any]:
        """The answers of those that give one. Raises if none does."""
        with ThreadPoolExecutor(32) as threads:
            asked = {node: threads.submit(self._ask, node, cancel, *work) for node in nodes}
        troubles = {node: str(error) for node in nodes if isinstance(error := asked[node].exception(), BisectError)}
        if len(troubles) == len(nodes):
            raise no_node_left(troubles)
        self._leave_out(troubles)
        return {node: asked[node].result() for node in nodes if node not in troubles}

    def _leave_out(self, reasons: Mapping[RayNode, str]) -> None:
        for sentence in by_reason(reasons):
            self._note(f"Left out {sentence}")


def _series(request: RunRequest) -> tuple[Path, str]:
    return request.repro.path, request.lock.interpreter.identity


def _observation(text: str | None, host: str) -> Observation | None:
    return Observation.model_validate_json(text).model_copy(update={"host": host}) if text else None


def _together(
    nodes: Sequence[RayNode], attempts: Sequence[Callable[[Membership, Cancel], str | None]], cancel: Cancel
) -> str | None:
    """The first node's answer. The first trouble on any node ends them all, and is raised."""
    name, batch = uuid.uuid4().hex, Cancel(background=cancel.background)
    there = NodeAffinitySchedulingStrategy(nodes[0].id, soft=True)
    board = ray.remote(Board).options(name=name, num_cpus=0, scheduling_strategy=there).remote()
    members = [Membership(name, number, len(nodes), node.name) for number, node in enumerate(nodes)]
    try:
        with cancel.waking(batch.set), ThreadPoolExecutor(len(nodes)) as threads:
            futures = [threads.submit(attempt, each, batch) for attempt, each in zip(attempts, members, strict=True)]
            ended = wait(futures, return_when=FIRST_EXCEPTION).done
            batch.set()
    finally:
        ray.kill(board)
    for future in ended:
        future.result()
    return futures[0].result()


def _join(address: str) -> list[RayNode]:
    """Connect, and from then on keep `alive` true. If the head falls silent, the alarm ends this process."""

    def watch() -> None:
        while True:
            signal.alarm(SILENCE)
            alive = {each["NodeID"] for each in ray.nodes() if each["Alive"]}
            for node in nodes:
                node.alive = node.id in alive
            time.sleep(1)

    surroundings = {
        "py_modules": [str(Path(__file__).parents[2])],  # so every node runs this very code
        "excludes": ["__pycache__"],
        # A task narrows the visible GPUs itself, so that one without GPUs can still see which the node has.
        "env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"},
    }
    signal.alarm(SILENCE)
    try:
        ray.init(address, runtime_env=surroundings, log_to_driver=False)
        nodes = nodes_of(ray.nodes())
    except Exception as error:
        raise ConnectionError(summary(error)) from None
    threading.Thread(target=watch, daemon=True).start()
    return nodes


def _call_pickled(node_id: str, call: bytes) -> bytes:
    """Ray sends this function by value, so it can answer from a node that lacks our libraries."""
    if ray.get_runtime_context().get_node_id() != node_id:
        raise RuntimeError("its placement group has moved to another node")
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps(function(*arguments))
    except Exception as error:
        error.add_note(f"On the node:\n{traceback.format_exc()}")
        return pickle.dumps(error)


_TASK = ray.remote(max_retries=0, num_cpus=0)(_call_pickled)


def _run_task(node: RayNode, cancel: Cancel, function: Callable[..., Any], *arguments: object, **options: Any) -> Any:
    """What the function raises is raised here."""
    options = options or {"scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False)}
    task = _TASK.options(**options).remote(node.id, pickle.dumps((function, arguments)))
    while not ray.wait([task], timeout=0.1)[0]:
        if cancel or not node.alive:
            ray.cancel(task)
            ray.wait([task], timeout=TIME_TO_CLEAN_UP * node.alive)
            cancel.check()
            raise SandboxLostError("Ray lost the node.")
    try:
        answer = pickle.loads(ray.get(task))
    except RayError as error:
        raise SandboxLostError(f"Ray lost the task: {summary(error)}") from None
    if isinstance(answer, ImportError):
        raise MachineError(f"Its Python lacks a library ({answer}). On that node, {HOW_TO_INSTALL}.")
    if isinstance(answer, Exception):
        raise MachineError.from_os_error(answer) if isinstance(answer, OSError) else answer
    return answer


if __name__ == "__main__":
    serve(RayDriver)
