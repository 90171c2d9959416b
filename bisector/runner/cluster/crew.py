"""The group of alike nodes that one command uses, found by asking each what it has."""

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bisector.envs.interpreter import Interpreter
from bisector.machine import Accelerators
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, MachineError
from bisector.runner.cluster import duties
from bisector.runner.cluster.fleet import Node, Share, largest_group
from bisector.runner.cluster.home import Reply, Terms, at_home
from bisector.runner.cluster.link import Link
from bisector.runner.home import Home

T = TypeVar("T")
_ASKED_AT_ONCE = 32


class Crew:
    def __init__(self, link: Link, nodes: Sequence[Node], home: Home) -> None:
        self._link = link
        self._home = home
        self._said: set[str] = set()
        self._has_python: dict[str, bool] = {}
        self._pythons: dict[str, tuple[Interpreter, list[Node]]] = {}
        self._choosing = threading.Lock()
        runtime = home.settings.runtime
        self._terms = Terms(None if runtime == "auto" else runtime, home.settings.image)
        profiles = self._survey([node for node in nodes if node.size.cpus])
        self.nodes = largest_group(list(profiles), lambda node: _kind(profiles[node]))
        self.profile = profiles[max(self.nodes, key=lambda node: node.size.gpus)]
        self._terms = dataclasses.replace(self._terms, runtime=self.profile.runtime)
        home.note(f"Ray nodes in use ({_kind(self.profile)}): {', '.join(node.name for node in self.nodes)}.")
        self._leave_out({node: f"It has {_kind(each)}." for node, each in profiles.items() if node not in self.nodes})

    def ask(self, node: Node, cancel: Cancel, duty: Callable[..., T], *arguments: object, need: Share) -> T:
        call = (self._terms, cancel.background, duty, *arguments)
        reply: Reply[T] = self._link.call(node.id, cancel, at_home, *call, cpus=need.cpus, gpus=need.gpus)
        for text in reply.notes:
            if text not in self._said:
                self._said.add(text)
                self._home.note(f"On {node.name}: {text}")
        return reply.value

    def has_python(self, version: str) -> bool:
        if version not in self._has_python:
            self._has_python[version] = any(self._ask_all(self.nodes, duties.has_python, version).values())
        return self._has_python[version]

    def python(self, version: str) -> tuple[Interpreter, list[Node]]:
        """The interpreter of this version that most nodes share, and those nodes."""
        with self._choosing:
            if version not in self._pythons:
                found = self._ask_all(self.nodes, duties.interpreter, version)
                alike = largest_group(list(found), lambda node: found[node].identity)
                other = f"Its Python {version} is not the same build, path, image or library path as the others'."
                self._leave_out({node: other for node in found if node not in alike})
                self._pythons[version] = found[alike[0]], alike
            return self._pythons[version]

    def _survey(self, nodes: Sequence[Node]) -> dict[Node, duties.Profile]:
        profiles = self._ask_all(nodes, duties.survey)
        for node, profile in profiles.items():
            # A GPU counts only if Ray hands it out and the node can describe it.
            gpus = profile.accelerators.gpus[: node.size.gpus]
            usable = dataclasses.replace(profile.accelerators, gpus=gpus) if gpus else Accelerators()
            profiles[node] = dataclasses.replace(profile, accelerators=usable)
            node.size = Share(node.size.cpus, len(gpus))
            node.installed |= profile.installed
        return profiles

    def _ask_all(self, nodes: Sequence[Node], duty: Callable[..., T], *arguments: object) -> dict[Node, T]:
        """The answers of those that give one. Raises if none does."""
        cancel = Cancel()
        answers: dict[Node, T] = {}
        troubles: dict[Node, str] = {}
        with ThreadPoolExecutor(_ASKED_AT_ONCE) as threads:
            asked = {node: threads.submit(self.ask, node, cancel, duty, *arguments, need=Share()) for node in nodes}
            try:
                for node, answer in asked.items():
                    try:
                        answers[node] = answer.result()
                    except BisectError as error:
                        troubles[node] = str(error)
            finally:
                cancel.set()
        self._link.check()
        if not answers:
            raise no_node_left(troubles)
        self._leave_out(troubles)
        return answers

    def _leave_out(self, reasons: Mapping[Node, str]) -> None:
        for sentence in _by_reason(reasons):
            self._home.note(f"Left out {sentence}")


def no_node_left(reasons: Mapping[Node, str]) -> MachineError:
    why = " ".join(_by_reason(reasons)) or "None has a CPU for tasks."
    return MachineError(f"No node of the Ray cluster can do this. {why} Mend that and run the command again.")


def _by_reason(reasons: Mapping[Node, str]) -> list[str]:
    return [
        f"{', '.join(node.name for node in reasons if reasons[node] == reason)}: {reason}"
        for reason in dict.fromkeys(reasons.values())
    ]


def _kind(profile: duties.Profile) -> str:
    platform = profile.platform
    system = f"{'glibc' if platform.system == 'linux' else 'macOS'} {platform.version[0]}.{platform.version[1]}"
    return f"{profile.accelerators.identity}, {platform.arch}, {system}, the {profile.runtime} runtime"
