"""Give one build the other's dependencies or Python files, and find the fewest that flip it."""

from collections.abc import Callable, Sequence
from functools import partial

from bisector.culprit.casebook import Casebook, Explanation
from bisector.culprit.lab import Controls, Lab
from bisector.culprit.sides import Side
from bisector.model.build import Subject
from bisector.model.digest import digest
from bisector.projects.torch.paths import VERSION_FILE
from bisector.report.text import counted, first_few
from bisector.search import smallest_flipping_set

_MIXTURES = 24
_UNCONFIRMED = " The search stopped before that was narrowed and confirmed."
_UNSTEADY = "A mixture of the two builds flipped the verdict, but further runs did not bear that out."

Mix = Callable[[Sequence[str]], Subject]


def try_dependencies(lab: Lab, book: Casebook) -> bool:
    """Whether the dependencies are ruled out. If they explain the change alone, the book says so."""
    moved = lab.changes.dependencies
    if not moved:
        return True
    names = list(moved)
    controls = lab.controls([lab.passing, lab.failing], lambda host: _with_dependencies(lab, host, names))
    host = controls.flipped
    if host is None:
        outcome = "does not flip the verdict" if controls.unmoved else "gave no verdict on either build"
        book.remarks.append(f"Swapping the versions of {first_few(names, 5)} {outcome}.")
        return bool(controls.unmoved)
    if controls.unmoved:
        book.remarks.append(f"The failure needs the versions of {first_few(names, 5)} too, but they are not enough.")
        return False

    def explain(kept: Sequence[str], caveat: str) -> Explanation:
        summary = _flips_sentence(lab, host, first_few(list(kept), 5)) + caveat
        return Explanation("dependency", summary, dependency=moved[kept[0]])

    _reduce(lab, book, host, names, partial(_with_dependencies, lab, host), explain)
    return False


def try_files(lab: Lab, book: Casebook, *, dependencies_cleared: bool) -> None:
    paths = lab.clues.likeliest_first(lab.changes.python)
    controls = Controls(unmoved=frozenset(Side))
    if paths:
        # The passing build first: a failure that is brought about says more than one that stays away.
        controls = lab.controls([lab.passing, lab.failing], lambda host: _with_files(lab, host, paths))
    host = controls.flipped
    if host is None:
        book.binaries_matter = True
        book.explanation = _without_python(lab, controls, dependencies_cleared)
        return
    if controls.unmoved:
        book.binaries_matter = True
        book.remarks.append(
            f"The same files do not flip {lab.builds[host.other].version}, so more than Python matters."
        )

    def explain(kept: Sequence[str], caveat: str) -> Explanation:
        old, new = lab.changes.wheels
        summary = _flips_sentence(lab, host, _named(kept)) + caveat
        return Explanation("python", summary, {path: (old.get(path), new.get(path)) for path in kept})

    _reduce(lab, book, host, paths, partial(_with_files, lab, host), explain)


def fewest(
    lab: Lab,
    items: Sequence[str],
    mix: Mix,
    goal: Side,
    budget: int,
    on_fewer: Callable[[Sequence[str]], None] = lambda some: None,
) -> tuple[list[str], bool]:
    """The fewest items whose mixture acts as `goal`, and whether it was shown that each of them is needed."""
    best = len(items)

    def flips(some: Sequence[str]) -> bool | None:
        nonlocal best
        side = lab.acts_as(mix(some))
        if side == goal and len(some) < best:
            best = len(some)
            on_fewer(some)
        return None if side is None else side == goal

    return smallest_flipping_set(items, flips, lab.afford(budget))


def label_for(paths: Sequence[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{len(paths)} files ({digest(sorted(paths))[:4]})"


def _reduce(
    lab: Lab,
    book: Casebook,
    host: Side,
    items: list[str],
    mix: Mix,
    explain: Callable[[Sequence[str], str], Explanation],
) -> None:
    def write_down(some: Sequence[str]) -> None:
        book.explanation = explain(some, _UNCONFIRMED)

    write_down(items)
    kept, is_minimal = fewest(lab, items, mix, host.other, _MIXTURES, write_down)
    if lab.confirms(host, mix(kept)):
        book.explanation = explain(kept, "" if is_minimal else " Fewer may do: the search used all of its runs.")
    else:
        book.explanation = Explanation("unknown", _UNSTEADY)


def _without_python(lab: Lab, controls: Controls, dependencies_cleared: bool) -> Explanation:
    if not controls.unmoved:
        return Explanation(
            "unknown", "The two builds cannot be mixed: neither gives a verdict with the other's Python."
        )
    host = lab.failing if lab.failing in controls.unmoved else lab.passing
    seen = "The two builds have the same Python files"
    if lab.changes.python:
        seen = f"With all the Python of {lab.builds[host.other].version}, {lab.builds[host].version} behaves as ever"
    renumbered = _with_files(lab, host, [*lab.changes.python, VERSION_FILE])
    if lab.acts_as(renumbered) == host.other and lab.confirms(host, renumbered):
        return Explanation("unknown", f"{seen}, but the verdict follows {VERSION_FILE}: some code tests the version.")
    if not dependencies_cleared:
        return Explanation("unknown", f"{seen}, so the cause is in the binaries or the dependencies.")
    if not lab.changes.native:
        return Explanation("unknown", f"{seen}, and their binaries are the same, so nothing explains the change.")
    return Explanation("native", f"{seen}, so the binaries decide: the cause is in native code.")


def _with_files(lab: Lab, host: Side, paths: Sequence[str]) -> Subject:
    donor = lab.changes.wheels[host.other]
    label = f"{_age(host.other)} {label_for(paths)}"
    return lab.with_files(host, label, {path: donor.get(path) for path in paths})


def _with_dependencies(lab: Lab, host: Side, names: Sequence[str]) -> Subject:
    moved = lab.changes.dependencies
    pins = {name: (moved[name].before, moved[name].after)[host.other] for name in names}
    label = first_few([f"{name} {version}" if version else f"no {name}" for name, version in pins.items()], 3)
    return lab.with_pins(host, label, pins)


def _flips_sentence(lab: Lab, host: Side, what: str) -> str:
    own, donor = lab.builds[host].version, lab.builds[host.other].version
    return f"With only {what} taken from {donor}, {own} behaves as that build does."


def _named(paths: Sequence[str]) -> str:
    return " and ".join(paths) if len(paths) <= 2 else counted(len(paths), "Python file")


def _age(side: Side) -> str:
    return "old" if side == Side.BEFORE else "new"
