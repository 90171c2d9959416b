"""The newest nightly that passed every watched repro, and how to install it. Pure."""

import datetime as dt
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.service.state import ReproState


@dataclass(frozen=True)
class Pin:
    package: str
    date: dt.date
    version: str  # without its local tag if the repros ran on several variants
    installs: tuple[str, ...]  # a pip line for each variant

    @property
    def constraint(self) -> str:
        return f"{self.package}=={self.version}"


def find_pins(states: Sequence[ReproState]) -> dict[str, Pin | None]:
    """For each package whose nightlies are checked, torch first."""
    packages = sorted({state.package for state in states}, key=lambda name: (name != "torch", name))
    return {name: _pin(name, [state for state in states if state.package == name]) for name in packages}


def possible_days(states: Sequence[ReproState]) -> list[dt.date]:
    """The nightlies that some repro passed and none is known to fail, the newest first. Not all have run on each."""
    passes = [state.passes for state in states]
    if not (passes and all(passes)):
        return []
    newest = min(map(max, passes))
    days = {day for each in passes for day in each if day <= newest}
    return sorted((day for day in days if not any(state.rules_out(day) for state in states)), reverse=True)


def _pin(package: str, states: Sequence[ReproState]) -> Pin | None:
    passes = [state.passes for state in states]
    for day in possible_days(states):
        passed = [(state, each[day]) for state, each in zip(states, passes, strict=True) if day in each]
        if len(passed) == len(states) and _is_one_nightly(passed):
            sources = {version: state.pip_options_for(version) for state, version in passed}
            lines = (shlex.join(["pip", "install", f"{package}=={each}", *sources[each]]) for each in sorted(sources))
            return Pin(package, day, max(sources) if len(sources) == 1 else _public(max(sources)), tuple(lines))
    return None


def _is_one_nightly(passed: Sequence[tuple[ReproState, str]]) -> bool:
    """A day can have two builds, and a repro may have passed on a variant that it no longer runs on."""
    builds = {(state.checked and state.checked.variant, version) for state, version in passed}
    return len(dict(builds)) == len(builds) and len({_public(version) for _, version in builds}) == 1


def _public(version: str) -> str:
    return version.partition("+")[0]
