"""What the result says of outputs: how the builds differ, what was left out, and when to suggest `compare`."""

from collections.abc import Sequence

from bisector.model.build import Candidate
from bisector.model.output import STDOUT, BuildOutput, Difference, Output
from bisector.oracle import Finding, Oracle
from bisector.report.text import counted, first_few


def difference_of(finding: Finding, oracle: Oracle) -> Difference | None:
    """The value of each build that was run, at the first place where the boundary's failing side differs."""
    compare, good = oracle.criterion.compare, oracle.truth
    if not (finding.boundary and good and compare and (comparison := compare.comparison)):
        return None
    failing = oracle.outputs(finding.sides(finding.boundary)[1])
    outputs = next(filter(comparison.mismatch, reversed(failing)), None)
    if outputs is None or (place := comparison.mismatch(outputs)) is None:
        return None
    ran = {run.candidate for run in oracle.all_runs() if not run.candidate.experiment} | {good, *finding.boundary}
    rows = []
    for candidate in sorted(filter(oracle.outputs, ran), key=lambda each: (each.build.public, each.label)):
        seen = max(oracle.outputs(candidate), key=comparison.share)
        value, largest, share = comparison.show(place, seen), comparison.largest(seen), comparison.share(seen)
        fails = bool(oracle.failures(candidate))
        if fails or not compare.lack(seen):
            rows.append(BuildOutput(version=candidate.label, fails=fails, value=value, largest=largest, share=share))
    where = comparison.where(place, outputs)
    return Difference(reference=good.label, where=where, builds=rows, rtol=compare.rtol, atol=compare.atol)


def notes_on_outputs(oracle: Oracle, *, is_asked_for: bool = False) -> list[str]:
    """What was not compared, or not in full."""
    compare, good = oracle.criterion.compare, oracle.truth
    if is_asked_for and compare is None and oracle.criterion.learned:
        return [
            "The repro does not run to its end on the bad build, so that failure is sought and nothing is compared."
        ]
    if not (good and compare and (comparison := compare.comparison)):
        return []
    notes = []
    if comparison.varying:
        notes.append(
            f"Of {counted(comparison.compared, 'number')}, {comparison.varying} varied between runs of one build, and "
            "only a change far beyond that counts. If they should not vary, seed the repro."
        )
    if comparison.varying_lines:
        notes.append(f"Left out as they vary between runs of one build: {counted(comparison.varying_lines, 'line')}.")
    if comparison.has_erratic and not oracle.is_flaky:
        notes.append(
            f"Some numbers are steady on {good.label}, and not on the other build. `--flaky` searches for that."
        )
    tensors = [(each, output) for run in oracle.outputs(good)[:1] for output in run for each in output.tensors]
    if compare.has_tolerance and (large := [each.name or output.name for each, output in tensors if each.block]):
        notes.append(
            f"Large tensors are compared by summaries of their blocks, so a few elements beyond the tolerance can go "
            f"unseen: {first_few(large, 3)}."
        )
    return notes


def sentence_on_outputs(finding: Finding, oracle: Oracle) -> str | None:
    """Where both ends pass: why, if they were compared, or else that they could be."""
    if finding.reason != "both_pass":
        return None
    good, bad = finding.sides(finding.ends)
    compare = oracle.criterion.compare
    if compare is None:
        return None if oracle.criterion.metric else _suggestion(oracle, good, bad)
    comparison, names = compare.comparison, " and ".join(compare.names)
    if comparison is None:
        return f"No older build than {bad.label} could be run to compare it with; give one with --good."
    if comparison.is_empty:
        return f"Nothing was compared, because the repro prints nothing on {good.label} or {bad.label}."
    if comparison.all_varies:
        return f"Nothing was compared, because all of {names} varies from run to run on {good.label}."
    if comparison.whole:
        limits = " and ".join(
            f"{k} {v:g}" for k, v in (("rtol", compare.rtol), ("atol", compare.atol)) if v is not None
        )
        return f"{good.label} and {bad.label} differ in {names}, but by no more than {limits}."
    if comparison.varying == comparison.compared > 0:
        return f"{good.label} and {bad.label} cannot be told apart: every number in {names} varies from run to run."
    noise = ", apart from times, versions and paths" * (len({*oracle.outputs(good), *oracle.outputs(bad)}) > 1)
    noise = ", apart from what varies between runs of one build" if comparison.is_noisy else noise
    return f"{good.label} and {bad.label} give the same {names}{noise}."


def _suggestion(oracle: Oracle, good: Candidate, bad: Candidate) -> str | None:
    ours, theirs = ([_logs(run.observation.logs) for run in oracle.runs(end)] for end in (good, bad))
    if not (ours and theirs) or set(ours) & set(theirs):
        return None
    from bisector.outputs import Comparison

    comparison = Comparison(ours, [theirs])
    place = comparison.first_number(theirs[-1])
    if place is None:
        return None
    return (
        f'Both {good.label} and {bad.label} pass, but they print different numbers: "{comparison.show(place)}" and '
        f'"{comparison.show(place, theirs[-1])}". To find where those changed, add `--compare {STDOUT}`.'
    )


def _logs(logs: dict[str, str]) -> tuple[Output, ...]:
    """Less warnings, which stand in the same log."""

    def kept(lines: Sequence[str]) -> str:
        return "\n".join(line for line in lines if "warn" not in line.lower())

    return tuple(Output(name=name, text=kept(text.splitlines())) for name, text in logs.items())
