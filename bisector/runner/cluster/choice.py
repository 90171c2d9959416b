"""Which of a cluster's nodes may take a request, and which of those are best. Pure."""

import dataclasses
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bisector.model.errors import MachineError
from bisector.model.observation import hosts_of
from bisector.runner.request import RunRequest

_MOST_SLOTS = 16  # beyond that a round saves little, and every slot costs a download


@dataclasses.dataclass(eq=False)
class RayNode:
    id: str
    name: str
    cpus: int
    gpus: int
    alive: bool = True
    losses: int = 0
    installed: set[str] = dataclasses.field(default_factory=set)  # keys of locks
    working: list[RunRequest] = dataclasses.field(default_factory=list)
    refusals: dict[Path, str] = dataclasses.field(default_factory=dict)  # by repro
    receiving: threading.Lock = dataclasses.field(default_factory=threading.Lock)


def nodes_of(records: Sequence[Mapping[str, Any]]) -> list[RayNode]:
    """From `ray.nodes()`. A node that was given no name of its own has its address for one."""
    nodes = []
    for each in (each for each in records if each["Alive"]):
        name = each["NodeManagerHostname" if each["NodeName"] == each["NodeManagerAddress"] else "NodeName"]
        cpus, gpus = (int(each["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        nodes.append(RayNode(each["NodeID"], name, cpus, gpus))
    uses = Counter(node.name for node in nodes)
    for node in nodes:
        node.name += f"-{node.id[:6]}" * (uses[node.name] > 1)
    return sorted(nodes, key=lambda node: node.name)


def largest_group(kinds: Mapping[RayNode, Hashable]) -> list[RayNode]:
    """Of the nodes that are of one kind, those with the most GPUs, and then the most CPUs."""
    groups = defaultdict(list)
    for node, kind in kinds.items():
        groups[kind].append(node)
    return max(groups.values(), key=lambda nodes: (sum(n.gpus for n in nodes), sum(n.cpus for n in nodes)))


def slots_of(nodes: Sequence[RayNode]) -> int:
    return min(sum(min(node.gpus, node.cpus) for node in nodes) or sum(node.cpus for node in nodes), _MOST_SLOTS)


def candidates(nodes: Sequence[RayNode], request: RunRequest, measuring: str | None) -> list[RayNode]:
    """Those that may take a request. `measuring` has made the repro's runs so far. Raises if none may."""
    repro, gpus, terms = request.repro.path, request.gpus, request.terms
    reasons = {}
    for node in nodes:
        if not node.alive:
            reasons[node] = "It was lost."
        elif any(node.name in hosts_of(host) for host in terms.faulty_hosts):
            reasons[node] = "It is faulty: builds that pass elsewhere fail there."
        elif node.gpus < gpus:
            reasons[node] = f"It has fewer than {gpus} GPUs."
        elif repro in node.refusals:
            reasons[node] = node.refusals[repro]
    if len(reasons) == len(nodes):
        raise no_node_left(reasons)
    able, count = [node for node in nodes if node not in reasons], request.repro.nnodes
    if len(able) < count:
        raise MachineError(
            " ".join(
                [f"The repro needs {count} nodes, and the Ray cluster has {len(able)} for it.", *by_reason(reasons)]
            )
            + " Add nodes, or leave out --ray to run them all on this machine."
        )
    # Alike nodes still differ in speed, and that must not look like a change between builds.
    for host in (measuring if request.repro.metric else None, terms.host):
        if len(named := [node for node in able if node.name in hosts_of(host)]) == count:
            return named
    return able[:count] if request.repro.metric else able


def preferred(nodes: Sequence[RayNode], request: RunRequest) -> list[RayNode]:
    """Those that have lost the fewest tasks, and of them those that have the build."""
    ranks = {node: (node.losses, not has_build(node, request)) for node in nodes}
    return [node for node in nodes if ranks[node] == min(ranks.values())]


def least_busy(nodes: Sequence[RayNode]) -> RayNode:
    return min(nodes, key=lambda node: (len(node.working), len(node.installed)))


def has_build(node: RayNode, request: RunRequest) -> bool:
    return all(lock.key in node.installed for lock in request.locks)


def no_node_left(reasons: Mapping[RayNode, str]) -> MachineError:
    why = " ".join(by_reason(reasons)) or "None has a CPU for tasks."
    return MachineError(f"No node of the Ray cluster can do this. {why} Fix that and run the command again.")


def by_reason(reasons: Mapping[RayNode, str]) -> list[str]:
    return [
        f"{', '.join(node.name for node in reasons if reasons[node] == reason)}: {reason}"
        for reason in dict.fromkeys(reasons.values())
    ]
