"""Turn a subject into an order: its recipes, and the key for its observations."""

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from bisector.envs.lock import Lock, undeclared_needs
from bisector.envs.locking import EnvSpec
from bisector.model.build import Build, Subject
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError, UsageError
from bisector.repro import Repro
from bisector.runner.pool import WorkerPool
from bisector.runner.request import Device, RunRequest, conditions_digest, local_requirements_digest, observation_key


class Orders:
    def __init__(
        self, bench: WorkerPool, repro: Repro, device: Device, pinned: Mapping[int, Build], oldest: Build
    ) -> None:
        """`pinned` has the builds of pinned stages. `oldest` is the window's oldest build, as far as that is known."""
        self._depot = bench.depot
        self._site = bench.site
        self._repro = repro
        self._device: Device = device
        self._pinned = pinned
        self._window_needs = undeclared_needs(oldest)
        self._requirements = (*repro.requirements, *_tools(repro))
        self._local_content = local_requirements_digest(repro)
        self._secrets = _read_secrets(repro)
        accelerators = bench.site.accelerators
        self._conditions = conditions_digest(repro, device, accelerators, self._secrets)

    def known(self, subject: Subject) -> RunRequest | None:
        """With no download: None for a subject that was never fetched."""
        if subject.build.wheel is None or self._depot.sources.cache.facts(subject.build.wheel) is None:
            return None
        recipe = self._depot.recipes.known(self._wish(subject))
        pinned = {stage: self._depot.recipes.known(self._wish(Subject(build))) for stage, build in self._pinned.items()}
        complete = {stage: each for stage, each in pinned.items() if each}
        return self._order(subject, recipe, complete) if recipe and len(complete) == len(pinned) else None

    def make(self, subject: Subject, cancel: Cancel, leases: ExitStack) -> RunRequest:
        """Its wheels stay in the cache for as long as `leases` is open."""
        recipe = self._depot.recipes.make(self._wish(subject), cancel, leases)
        pinned = {}
        for stage, build in self._pinned.items():
            try:
                pinned[stage] = self._depot.recipes.make(self._wish(Subject(build)), cancel, leases)
            except UnusableBuildError as error:
                raise UnusableBuildError(f"stage {stage + 1} is pinned to {build.version}, but {error}") from None
        return self._order(subject, recipe, pinned)

    def forget_if_replaced(self, build: Build) -> bool:
        return build.wheel is not None and self._depot.sources.cache.forget_if_replaced(build.wheel)

    def key(self, order: RunRequest) -> str:
        return observation_key(order, self._conditions)

    def recipe(self, build: Build, cancel: Cancel) -> Lock:
        """Its dependencies (`packages`) and the facts of its wheel (`torch`)."""
        wish = self._wish(Subject(build))
        with ExitStack() as leases:
            return self._depot.recipes.known(wish) or self._depot.recipes.make(wish, cancel, leases)

    def wheel_file(self, build: Build, cancel: Cancel, leases: ExitStack) -> Path:
        return self._depot.layout.wheel(self._depot.recipes.make(self._wish(Subject(build)), cancel, leases).torch)

    def allows(self, build: Build, name: str, version: str, cancel: Cancel) -> bool:
        """Whether the build's own requirements leave room for this version of a dependency."""
        return self._depot.recipes.allows(self._wish(Subject(build)), self.recipe(build, cancel), name, version, cancel)

    def _wish(self, subject: Subject) -> EnvSpec:
        build = subject.build
        pins = {**dict(build.pins), **(subject.overlay.pins if subject.overlay else {})}
        return EnvSpec(
            build,
            self._site.interpreter(build.python),
            self._requirements,
            self._window_needs,
            pins,
            self._local_content,
        )

    def _order(self, subject: Subject, recipe: Lock, pinned: Mapping[int, Lock]) -> RunRequest:
        files = subject.overlay.files if subject.overlay else {}
        return RunRequest(self._repro, self._device, self._secrets, recipe, pinned, files)


def _tools(repro: Repro) -> list[str]:
    """What the repro plainly needs and may not have listed."""
    runs_pytest = any(re.search(r"(?<!\S)pytest(?!\S)", stage.command or "") for stage in repro.stages)
    return ["pip"] * bool(repro.setup) + ["pytest"] * runs_pytest


def _read_secrets(repro: Repro) -> dict[str, str]:
    if missing := [name for name in repro.secrets if name not in os.environ]:
        raise UsageError(f"{repro.path}: `secrets` names {missing[0]}, which is not set. Export it, or remove it.")
    return {name: os.environ[name] for name in repro.secrets}
