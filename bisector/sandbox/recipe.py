"""The exact contents of an environment, known before it is made."""

from dataclasses import dataclass
from functools import cached_property

from bisector.builds.contents import WheelFacts
from bisector.builds.names import parse_name
from bisector.model.digest import digest
from bisector.sandbox.requirements import applicable, name_of
from bisector.sandbox.runtime import Interpreter


@dataclass(frozen=True)
class Recipe:
    interpreter: Interpreter
    wheels: tuple[WheelFacts, ...]  # torch, then its companions
    lock: tuple[str, ...]  # everything else, pinned
    more_sources: tuple[str, ...] = ()  # where to look for the lock's packages beside the package index
    local_content: str = ""

    @property
    def torch(self) -> WheelFacts:
        return self.wheels[0]

    @cached_property
    def key(self) -> str:
        return digest(
            self.interpreter.identity, [wheel.sha256 for wheel in self.wheels], self.lock, self.local_content
        )[:20]

    @property
    def companion_names(self) -> dict[str, str]:
        """Name -> version."""
        names = (parse_name(wheel.filename) for wheel in self.wheels[1:])
        return {name.project: name.version for name in names if name}

    @property
    def pinned_by_torch(self) -> set[str]:
        declared = applicable(self.torch.requires, self.interpreter, from_wheel=True)
        return {name_of(each) for each in declared if str(each.specifier).startswith("==")} | set(self.companion_names)

    @property
    def packages(self) -> dict[str, str]:
        """Name -> version of everything but torch."""
        pinned = (line.partition("==") for line in self.lock)
        return {name: version for name, found, version in pinned if found} | self.companion_names
