"""What the result says of two environments, and when it advises a search of them. Pure."""

import re
from collections.abc import Sequence
from typing import Any

from bisector.model.failure import Failure
from bisector.model.redaction import without_credentials
from bisector.model.result import BuildRef
from bisector.oracle import Finding, Oracle
from bisector.report.text import first_few
from bisector.repro import Repro
from bisector.timelines.mixtures import Blame
from bisector.timelines.upgrade import Upgrade

_MISSING_FROM = re.compile(r"cannot import name '\w+' from '(\w+)|No module named '(\w+)\.")


def blame_sentence(upgrade: Upgrade, blame: Blame) -> str | None:
    """None where the usual sentence on two ends will do."""
    good, bad = upgrade.names
    if not blame.needed:
        return {
            "both_pass": f"The repro passes with both {good} and {bad}, so these packages do not cause the failure.",
            "both_fail": f"The repro fails with {good} too, so give an environment in which it passes with --good.",
            "untestable": f"{good} passes and {bad} fails, but further runs did not confirm any package as the cause.",
            "budget": "The budget ran out before a package was named.",
        }.get(blame.finding.reason or "")
    first, *others = map(upgrade.describe, blame.needed)
    if others:
        doubt = "" if blame.is_minimal else ", and fewer may do"
        sentence = f"These are needed together to cause the failure{doubt}: {first_few([first, *others], 8)}."
    else:
        sentence = f"This change causes the failure: {first}."
    if group := sorted(blame.failing - blame.passing - {blame.needed[0]}):
        sentence += f" {blame.needed[0]} moves only together with {first_few(group, 5)}, where the cause may lie too."
    if blame.held_back == "fail":
        sentence += f" It is not the only one: {bad} fails the same way with that change undone."
    return sentence


def blame_notes(upgrade: Upgrade, blame: Blame) -> list[str]:
    held = first_few([upgrade.describe(name) for name in sorted(blame.passing)], 8)
    rest = f"The other packages are held as in {upgrade.names[0]}"
    notes = [f"{rest}, except for: {held}." if held else f"{rest}."] if blame.needed else []
    if blame.finding.reason == "end_unusable":
        notes.append("If a package cannot be installed here and the repro does not need it, take it out of both files.")
    if outcome := {"pass": "passes", "other_failure": "fails in another way"}.get(blame.held_back or ""):
        undone = sorted({*upgrade.moves.names} - upgrade.moves.without(blame.needed[0], upgrade.moves.names))
        notes.append(f"With only {first_few(undone, 5)} as in {upgrade.names[0]}, {upgrade.names[1]} {outcome}.")
    return notes


def blame_fields(upgrade: Upgrade, blame: Blame) -> dict[str, Any]:
    """Those of the result, for as long as the package's own releases have not been searched."""
    if not blame.needed:
        return {"before": None, "after": None, "level": "release"}
    name, moves = blame.needed[0], upgrade.moves
    versions = [without_credentials(side.get(name, "not installed")) for side in (moves.good, moves.bad)]
    before, after = (BuildRef(version=version) for version in versions)
    fields = {"package": name, "before": before, "after": after, "timeline": versions, "level": "release"}
    return fields | ({"status": "range", "reason": "untestable"} if moves.has_both_versions(name) else {})


def advice_on_another_package(finding: Finding, oracle: Oracle, repro: Repro) -> str | None:
    """Where both ends of a search of torch fail inside one other package."""
    if finding.span or any(end.experiment or end.build.package != "torch" for end in finding.ends):
        return None
    runs = [[run.observation for run in oracle.runs(end)] for end in finding.ends]
    places = {_package_of(each.failures) for seen in runs for each in seen}
    if not all(runs) or len(places) != 1 or not (package := places.pop()):
        return None
    builds = " and ".join(dict.fromkeys(end.label for end in finding.ends))
    return (
        f"The repro fails inside {package} on {builds}, so torch is probably not the cause. Save `pip freeze` from "
        "the environment that works and from the one that does not, and run "
        f"`{repro.call('run', '--good old.txt --bad new.txt')}`."
    )


def _package_of(failures: Sequence[Failure]) -> str | None:
    if not failures or failures[0].kind != "exception":
        return None
    failure = failures[0]
    if missing := _MISSING_FROM.search(failure.message):
        package = missing[1] or missing[2]
    elif failure.type == "ModuleNotFoundError" or re.search(r"\btorch\b", failure.message, re.IGNORECASE):
        return None  # a requirement is missing, or the package asks for another torch
    else:
        inside = re.search(r"site-packages/(\w+)", failure.frames[-1].file) if failure.frames else None
        package = inside[1] if inside else "torch"
    return None if package in ("torch", "functorch", "torchgen") else package
