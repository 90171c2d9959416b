"""Both sides of a boundary must have the same Python, variant and freely chosen dependencies."""

import dataclasses

from bisector.judge.hunt import Finding, Line
from bisector.model.build import Build, BuildSpec
from bisector.model.errors import CancelledError, UnusableBuildError
from bisector.search import Conclusion
from bisector.window.finder import End
from bisector.window.investigation import Investigation


def on_equal_terms(investigation: Investigation, finding: Finding) -> Finding:
    """The finding as it is, or run again on a common pair, or as a range if that does not bear it out."""
    if finding.conclusion.status != "found" or finding.boundary is None:
        return finding
    before, after = (subject.build for subject in finding.boundary)
    if (before.date is None) != (after.date is None):
        return finding  # a release and a nightly are no neighbours in the first place
    pair, difference = _same_target(investigation, before, after)
    try:
        if pair:
            pair, held = _same_dependencies(investigation, *pair)
            difference = " and ".join(filter(None, (difference, held)))
    except CancelledError:
        return _as_range(finding, ran_out=True)
    except UnusableBuildError:
        pair = None
    if not difference:
        return finding
    sides = f"{before.version} and {after.version} ran with different {difference}"
    if pair is None:
        investigation.note(f"{sides}, and have none in common here, so that may be what changed.")
        return _as_range(finding)
    again = investigation.hunt(Line.of(pair), finding.direction)
    if again.conclusion.status != "found":
        investigation.note(f"{sides}. On equal terms the change does not show between them, so that may be its cause.")
        return _as_range(finding, ran_out=again.conclusion.reason == "budget")
    investigation.note(f"{sides}, so the boundary was run again on equal terms, and held.")
    subjects = finding.line.subjects
    subjects[subjects.index(finding.boundary[0]) : subjects.index(finding.boundary[1]) + 1] = again.line.subjects
    return finding


def _as_range(finding: Finding, *, ran_out: bool = False) -> Finding:
    old = finding.conclusion
    conclusion = Conclusion("range", "budget" if ran_out else "untestable", old.before, old.after, notes=old.notes)
    return dataclasses.replace(finding, conclusion=conclusion)


def _same_target(investigation: Investigation, before: Build, after: Build) -> tuple[list[Build] | None, str]:
    differences = ["Pythons"] * (before.python != after.python) + ["variants"] * (before.variant != after.variant)
    if not differences:
        return [before, after], ""
    ends = [End(BuildSpec(build.date, build.public.base_version)) for build in (before, after)]
    return investigation.finder.on_one_target(ends), " and ".join(differences)


def _same_dependencies(investigation: Investigation, before: Build, after: Build) -> tuple[list[Build], str]:
    """A version that a build's own metadata forces is part of that build. Any other is ours to make equal."""
    orders, cancel = investigation.judge.prober.orders, investigation.cancel
    recipes = [orders.recipe(build, cancel) for build in (before, after)]
    old, new = (recipe.packages for recipe in recipes)
    forced = {name for recipe in recipes for name in recipe.pinned_by_torch}
    for_before, for_after = {}, {}
    for name in sorted(old.keys() & new.keys() - forced):
        if old[name] == new[name] or name.startswith(("nvidia-", "cuda-")):  # torch pins these through cuda-toolkit
            continue
        if orders.allows(after, name, old[name], cancel):
            for_after[name] = old[name]
        elif orders.allows(before, name, new[name], cancel):
            for_before[name] = new[name]
    pair = [
        dataclasses.replace(build, pins=tuple(pins.items()))
        for build, pins in ((before, for_before), (after, for_after))
    ]
    names = [*for_before, *for_after]
    return pair, f"versions of {', '.join(names)}" if names else ""
