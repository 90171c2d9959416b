"""For `compare`: how much of the difference a boundary makes, and where else the output changes."""

from dataclasses import replace
from itertools import pairwise

from bisector.model.units import format_share
from bisector.oracle.oracle import Oracle
from bisector.oracle.timeline import Finding
from bisector.oracle.truth import MOST

_MOST_NAMED = 4


def weigh_steps(oracle: Oracle, finding: Finding) -> Finding:
    """Without a tolerance, a boundary that makes less than half of the difference is not blamed for it."""
    compare, timeline = oracle.criterion.compare, finding.timeline
    if not (finding.span and compare and (comparison := compare.comparison)) or finding.reason == "budget":
        return finding
    first, last = finding.window
    seen = {at: outputs[-1] for at in range(first, last + 1) if (outputs := oracle.outputs(timeline[at]))}
    seen = {at: outputs for at, outputs in seen.items() if at in finding.span or not compare.lack(outputs)}
    if not {*finding.span, first, last} <= seen.keys() or not (whole := comparison.share(seen[first], seen[last])):
        return finding
    steps = {(one, other): comparison.share(seen[one], seen[other]) / whole for one, other in pairwise(seen)}
    steps = {span: share for span, share in steps.items() if share}
    own = comparison.share(seen[finding.span[0]], seen[finding.span[1]]) / whole
    if own < MOST and not compare.has_tolerance and steps:
        finding = replace(finding, span=(min(steps)[0], max(steps)[1])).as_range("gradual")
    else:
        steps = {span: share for span, share in steps.items() if span != finding.span}
    if not steps:
        return finding
    named = [
        f"from {timeline[one].label} to {timeline[other].label}, by {format_share(steps[one, other])}"
        for one, other in sorted(sorted(steps, key=lambda span: -steps[span])[:_MOST_NAMED])
    ]
    also = "" if finding.reason == "gradual" else "also "
    note = f"The output {also}changes {' and '.join(named)} of the whole difference"
    note += f", and in {len(steps) - len(named)} smaller steps." if len(steps) > len(named) else "."
    return finding.noting(note if compare.has_tolerance else f"{note} `--rtol 0` finds the first change of any size.")
