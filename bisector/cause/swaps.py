"""Give one build the other's dependencies or files, and find the fewest that flip it."""

from collections.abc import Callable, Sequence
from functools import partial

from bisector.cause.changes import Explanation, Side
from bisector.cause.experiments import Controls, Experiments, Mixture, label_for
from bisector.cause.functions import UNCONFIRMED, FunctionSearch
from bisector.envs.lock import GPU_LIBRARIES
from bisector.model.build import Candidate
from bisector.model.result import CauseKind
from bisector.report.text import counted, first_few

_MIXTURES = 24


class Swaps:
    def __init__(self, experiments: Experiments, found: Explanation, functions: FunctionSearch) -> None:
        self._functions = functions
        self._experiments = experiments
        self._changes = experiments.changes
        self._found = found
        self.could_mix = True  # until neither build gives a verdict with the other's Python

    def try_dependencies(self) -> bool:
        """Whether the dependencies are ruled out. If they explain the change alone, that is concluded."""
        names, remarks = self._loaded(list(self._changes.dependencies)), self._found.remarks
        if not names:
            return True
        controls = self._controls(self._with_dependencies, names)
        host = controls.flipped
        if host is None:
            outcome = "does not flip the verdict" if controls.unmoved else "gave no verdict on either build"
            remarks.append(f"Swapping the versions of {first_few(names, 5)} {outcome}.")
            return bool(controls.unmoved)
        if controls.unmoved:
            remarks.append(f"The failure needs the versions of {first_few(names, 5)} too, but they are not enough.")
            return False

        def conclude(kept: Sequence[str], caveat: str) -> None:
            summary = self._experiments.flips_sentence(host, first_few(list(kept), 5)) + caveat
            self._found.conclude("dependency", summary, dependency=self._changes.dependencies[kept[0]])

        self._reduce(host, names, partial(self._with_dependencies, host), conclude)
        return False

    def try_files(self, *, dependencies_cleared: bool) -> None:
        paths = self._experiments.clues.likeliest_first(self._changes.python)
        controls = self._controls(self._with_files, paths) if paths else Controls(unmoved=frozenset(Side))
        host = controls.flipped
        if host is None:
            self._found.binaries_matter = True
            self._found.conclude(*self._without_python(controls, dependencies_cleared))
            return
        if controls.unmoved:
            self._found.binaries_matter = True
            other = self._experiments.name(host.other)
            self._found.remarks.append(f"The same files do not flip {other}, so more than Python matters.")

        def conclude(kept: Sequence[str], caveat: str) -> None:
            old, new = self._changes.wheels
            named = " and ".join(kept) if len(kept) <= 2 else counted(len(kept), "Python file")
            files = {path: (old.get(path), new.get(path)) for path in kept}
            self._found.conclude("python", self._experiments.flips_sentence(host, named) + caveat, files)

        def narrow() -> bool:
            return self._functions.within(self._found.files, [host], is_proven=False)

        self._reduce(host, paths, partial(self._with_files, host), conclude, narrow)

    def _loaded(self, names: list[str]) -> list[str]:
        """Less torch's large ones, if no run imports them. Of any other, code may test the version or run a program."""
        large = [name for name in names if "triton" in name or GPU_LIBRARIES.match(name)]
        if not (large and all(trace.imported for trace in self._experiments.traces)):
            return names
        used = {name for trace in self._experiments.traces for name in trace.used_packages}
        return [name for name in names if name in used or name not in large]

    def _controls(self, mix: Callable[[Side, Sequence[str]], Candidate], items: Sequence[str]) -> Controls:
        # The passing build first: a failure that is brought about says more than one that stays away.
        hosts = [self._experiments.passing, self._experiments.failing]
        return self._experiments.controls(hosts, lambda host: mix(host, items))

    def _reduce(
        self,
        host: Side,
        items: list[str],
        mix: Mixture,
        conclude: Callable[[Sequence[str], str], None],
        narrow: Callable[[], bool] = lambda: False,
    ) -> None:
        conclude(items, UNCONFIRMED)
        kept, is_minimal = self._experiments.fewest(
            items, mix, host.other, _MIXTURES, lambda some: conclude(some, UNCONFIRMED)
        )
        if narrow():
            return
        if self._experiments.confirms(host, mix(kept)):
            conclude(kept, "" if is_minimal else " Fewer may do: the search used all of its runs.")
            self._found.is_workaround = host == self._experiments.failing and bool(self._found.files)
        else:
            unsteady = "A mixture of the two builds flipped the verdict, but further runs did not confirm that."
            self._found.conclude("unknown", unsteady)

    def _without_python(self, controls: Controls, dependencies_cleared: bool) -> tuple[CauseKind, str]:
        experiments, changes = self._experiments, self._changes
        if not controls.unmoved:
            self.could_mix = False
            seen = "The two builds cannot be mixed: neither gives a verdict with the other's Python"
            return "unknown", self._version_is_tested(experiments.failing, [], seen) or f"{seen}."
        host = experiments.failing if experiments.failing in controls.unmoved else experiments.passing
        seen = "The two builds have the same Python files"
        if changes.python:
            seen = f"With all the Python of {experiments.name(host.other)}, {experiments.name(host)} behaves the same"
        if sentence := self._version_is_tested(host, changes.python, seen):
            return "unknown", sentence
        if changes.unswappable:
            return "unknown", f"{seen}, but for {first_few(changes.unswappable, 3)}, which cannot be swapped."
        if not dependencies_cleared:
            return "unknown", f"{seen}, so the cause is in the binaries or the dependencies."
        if not changes.native:
            return "unknown", f"{seen}, and their binaries are the same, so nothing explains the change."
        return "native", f"{seen}, so the binaries decide: the cause is in native code."

    def _version_is_tested(self, host: Side, paths: Sequence[str], seen: str) -> str | None:
        """Gives the host these files and the other's version number, which libraries often read from the metadata."""
        experiments, wheels = self._experiments, self._changes.wheels
        own, donor = wheels[host], wheels[host.other]
        version_files = list(self._changes.layout.version_files)
        files = {path: donor.get(path) for path in [*paths, *version_files]}
        for name in ("METADATA", "entry_points.txt"):
            files[f"{own.info_folder}/{name}"] = donor.get(f"{donor.info_folder}/{name}")
        renumbered = experiments.with_files(host, f"the version number of {experiments.name(host.other)}", files)
        if experiments.acts_as(renumbered) != host.other or not experiments.confirms(host, renumbered):
            return None
        what = " or ".join([*version_files[:2], "the package's metadata"])
        return f"{seen}, but the verdict follows {what}: some code tests the version."

    def _with_files(self, host: Side, paths: Sequence[str]) -> Candidate:
        donor, age = self._changes.wheels[host.other], "new" if host == Side.BEFORE else "old"
        return self._experiments.with_files(
            host, f"{age} {label_for(paths)}", {path: donor.get(path) for path in paths}
        )

    def _with_dependencies(self, host: Side, names: Sequence[str]) -> Candidate:
        moved = self._changes.dependencies
        pins = {name: (moved[name].before, moved[name].after)[host.other] for name in names}
        label = first_few([f"{name} {version}" if version else f"no {name}" for name, version in pins.items()], 3)
        return self._experiments.sides[host].pinning(pins, label)
