"""The nodes as the driver knows them: which are alike, what each is doing, and which should take the next request."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from bisector.runner.cluster.link import Census

_LAG = 2.0  # seconds for which a census may still count a task of ours that has ended


@dataclass(frozen=True)
class Share:
    """An amount of a node's resources."""

    cpus: int = 0
    gpus: int = 0


@dataclass(eq=False)
class Node:
    id: str
    name: str
    size: Share
    alive: bool = True
    installed: set[str] = field(default_factory=set)  # keys of locks
    losses: int = 0  # Ray needs a while to declare a node dead; until then this keeps work away
    ours: list[Share] = field(default_factory=list)
    others: Share = Share()  # held by other jobs, when we last had nothing there
    idle_since: float = -_LAG
    receiving: threading.Lock = field(default_factory=threading.Lock)

    def fit(self, need: Share) -> Share:
        """Ranks can share CPUs, but not GPUs."""
        return Share(min(need.cpus, self.size.cpus), need.gpus)

    def has_room(self, need: Share) -> bool:
        wanted = [self.fit(need), self.others, *self.ours]
        cpus, gpus = sum(each.cpus for each in wanted), sum(each.gpus for each in wanted)
        return (not need.cpus or cpus <= self.size.cpus) and (not need.gpus or gpus <= self.size.gpus)


class Fleet:
    """The nodes that were alive at the first census."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._lock = threading.Lock()

    def take_census(self, census: Census) -> None:
        with self._lock:
            self.nodes = self.nodes or _nodes_of(census)
            records = {record["NodeID"]: record for record in census}
            for node in self.nodes:
                record = records.get(node.id)
                node.alive = record is not None
                if record and record["Free"] is not None and _is_idle(node):
                    total, free = _share(record["Resources"]), _share(record["Free"])
                    node.others = Share(total.cpus - free.cpus, total.gpus - free.gpus)

    @contextmanager
    def claim(self, candidates: Sequence[Node], need: Share, recipe_key: str) -> Iterator[Node | None]:
        """The best of those that have room, if any has."""
        with self._lock:
            node = _best(candidates, need, recipe_key)
            if node:
                node.ours.append(node.fit(need))
        try:
            yield node
        finally:
            if node:
                with self._lock:
                    node.ours.remove(node.fit(need))
                    node.idle_since = time.monotonic()


def largest_group(nodes: Sequence[Node], kind_of: Callable[[Node], Hashable]) -> list[Node]:
    """Of the nodes that are of one kind, those with the most GPUs, and then the most CPUs."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[kind_of(node)].append(node)
    return max(groups.values(), key=_capacity, default=[])


def slots_of(group: Sequence[Node]) -> int:
    gpus, cpus = _capacity(group)
    return sum(min(node.size.gpus, node.size.cpus) for node in group) if gpus else cpus


def _capacity(group: Sequence[Node]) -> tuple[int, int]:
    return sum(node.size.gpus for node in group), sum(node.size.cpus for node in group)


def _best(candidates: Sequence[Node], need: Share, recipe_key: str) -> Node | None:
    def rank(node: Node) -> tuple[int, ...]:
        return node.losses, recipe_key not in node.installed, len(node.ours), node.others.gpus, len(node.installed)

    return min((node for node in candidates if node.has_room(need)), key=rank, default=None)


def _is_idle(node: Node) -> bool:
    return all(each == Share() for each in node.ours) and time.monotonic() - node.idle_since > _LAG


def _share(resources: dict[str, float]) -> Share:
    return Share(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def _nodes_of(census: Census) -> list[Node]:
    """A node that was given no name of its own has its address for one."""
    names = [
        each["NodeManagerHostname" if each["NodeName"] == each["NodeManagerAddress"] else "NodeName"] for each in census
    ]
    uses = Counter(names)
    nodes = [
        Node(each["NodeID"], name if uses[name] == 1 else f"{name}-{each['NodeID'][:6]}", _share(each["Resources"]))
        for name, each in zip(names, census, strict=True)
    ]
    return sorted(nodes, key=lambda node: node.name)
