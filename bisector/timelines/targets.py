"""The Pythons and variants that a repro may use here, the best first."""

from collections.abc import Iterator, Sequence

from bisector.index.catalog import Target
from bisector.index.indexes import Index
from bisector.index.names import ANY_VARIANT, numbers
from bisector.model.errors import MachineError
from bisector.projects import Project
from bisector.projects.torch.history import KNOWN_PYTHONS
from bisector.projects.torch.variants import why_unsuitable
from bisector.repro import Repro
from bisector.repro.devices import NAMES_CUDA, names_cuda
from bisector.runner.request import Device, Executor
from bisector.runner.runtimes.local import OWN_PYTHON

_PYTHONS = (*KNOWN_PYTHONS, *(f"3.{minor}" for minor in range(numbers(KNOWN_PYTHONS[-1])[1] + 1, 19)))


def choose_device(repro: Repro, executor: Executor) -> Device:
    """Raises before anything is downloaded if the repro needs GPUs that are not here."""
    if repro.device == "cpu" or (repro.device == "auto" and repro.variant == "cpu"):
        return "cpu"
    if trouble := executor.accelerators.trouble:
        raise MachineError(
            f"This machine's GPUs cannot be used: {trouble}. After a driver upgrade, reboot or restart the container. "
            + _on_the_cpu(repro, "To test on the CPU instead, pass --device cpu.")
        )
    here = len(executor.accelerators.gpus)
    needed = repro.gpus * (1 if executor.is_cluster else repro.nnodes)
    if repro.device == "cuda" and here < needed:
        raise MachineError(
            f"{repro.name} needs CUDA with {needed} GPU{'s' * (needed > 1)}, and {here or 'none'} "
            f"{'are' if here > 1 else 'is'} visible here. Run it on a machine that has enough (see `bisect doctor` and "
            "CUDA_VISIBLE_DEVICES). " + _on_the_cpu(repro, "Or pass --device cpu if the bug shows without a GPU too.")
        )
    return "cuda" if here >= needed else "cpu"


def _on_the_cpu(repro: Repro, advice: str) -> str:
    """The flag alone does not help a script that asks for CUDA whatever it is told."""
    scripts = [repro.files[stage.script] for stage in repro.stages if stage.script]
    return NAMES_CUDA if any(names_cuda(script.decode(errors="replace")) for script in scripts) else advice


class Targets:
    def __init__(self, project: Project, repro: Repro, executor: Executor, device: Device) -> None:
        self.device: Device = device
        self.unsuitable: dict[str, str] = {}  # variants that were passed over, and why
        self._project = project
        self._repro = repro
        self._executor = executor
        self._favourite = OWN_PYTHON
        self._hinted = [spec.variant for spec in (repro.bad, repro.good) if spec and spec.variant]

    def favour(self, python: str) -> None:
        """Once one build is chosen, others should be like it."""
        self._favourite = python

    def pythons(self) -> list[str]:
        own = numbers(self._favourite)[1]
        nearest = sorted(_PYTHONS, key=lambda python: (abs(numbers(python)[1] - own), numbers(python)))
        return [self._repro.python] if self._repro.python else nearest

    def groups(self, index: Index) -> Iterator[list[Target]]:
        """For each variant, the Pythons that are at hand; after all of those, the ones that must be fetched."""
        variants, platform = self.variants(index), self._executor.platform()
        pythons = self.pythons()
        # The favourite alone comes first, which spares the search for other interpreters.
        if self._executor.has_python(pythons[0]):
            yield from ([Target(pythons[0], variant, platform)] for variant in variants)
        at_hand = [python for python in pythons if self._executor.has_python(python)]
        for group in (at_hand, [python for python in pythons if python not in at_hand]):
            yield from ([Target(python, variant, platform) for python in group] for variant in variants if group)

    def each(self, index: Index) -> Iterator[Target]:
        seen: set[Target] = set()
        for group in self.groups(index):
            yield from (target for target in group if target not in seen)
            seen.update(group)

    def is_obtainable(self, python: str) -> bool:
        try:
            if not self._executor.has_python(python):
                self._executor.interpreter(python)
        except MachineError:
            if self._repro.python:
                raise
            return False
        return True

    def variants(self, index: Index) -> Sequence[str]:
        asked = self._repro.variant
        offered = index.variants(discover=self.device == "cuda" and not asked)
        if asked:
            candidates = [asked] if index.hides_old_files else [v for v in (asked, ANY_VARIANT) if v in offered][:1]
        elif self.device == "cpu":
            # A GPU build runs on the CPU too, but is worth its size only where nothing else is offered.
            others = [] if index.hides_old_files else offered
            candidates = [variant for variant in dict.fromkeys(["cpu", ANY_VARIANT, *others]) if variant in offered]
        else:
            candidates = self._project.order_variants(offered, self._hinted)
        return candidates if self.device == "cpu" else [variant for variant in candidates if self._suits(variant)]

    def _suits(self, variant: str) -> bool:
        if reason := why_unsuitable(variant, self._executor.accelerators):
            self.unsuitable[variant] = reason
        return reason is None
