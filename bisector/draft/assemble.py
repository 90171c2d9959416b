"""From a report's text to a draft."""

from itertools import islice

from bisector.draft.builds import add_builds
from bisector.draft.claims import aligned_table_rows, find_claims, transcript_claims
from bisector.draft.launch import add_launch
from bisector.draft.model import Draft, DraftEntry
from bisector.draft.report import Block, clean, is_url, split_blocks, title_of
from bisector.draft.requirements import add_requirements
from bisector.draft.script import add_script, check_script
from bisector.draft.snippets import find_snippets
from bisector.draft.stages import add_stages
from bisector.draft.symptom import add_symptom
from bisector.failure import diagnose_log
from bisector.model.errors import UsageError
from bisector.model.failure import MachineFault
from bisector.model.observation import Diagnosis

_MOST_CLAIMS = 200


def draft_from_report(report: str, source: str = "The report") -> Draft:
    """Raises a UsageError, with the reason, where a report holds nothing to bisect."""
    text = clean(report)
    blocks = split_blocks(text)
    snippets, prose = find_snippets(blocks)
    claims = [
        *islice(find_claims([*prose, *_comments(blocks), *aligned_table_rows(blocks)]), _MOST_CLAIMS),
        *transcript_claims(blocks)[:_MOST_CLAIMS],
    ]
    # Fence marks glued to a traceback's first or last line would hide it.
    diagnosis = diagnose_log(line for block in blocks for line in (*block.lines, ""))
    draft = Draft(notes=[_machine_advice(diagnosis.fault)] if diagnosis.fault else [])
    if title := title_of(blocks):
        draft.found("description", title)
    if is_url(source):
        draft.found("issue", clean(source))
    if staged := add_stages(draft, snippets):
        claims = [*staged, *claims]
    else:
        add_script(draft, snippets)
    check_script(draft)
    add_requirements(draft, prose, text)
    add_launch(draft, text)
    add_builds(draft, claims, text)
    add_symptom(draft, text, prose, diagnosis)
    if draft.script is None:
        if not (draft.value("good") or draft.value("bad")):
            raise UsageError(_nothing_to_bisect(source, diagnosis))
        draft.entries.insert(0, DraftEntry("script", "repro.py", "a placeholder that skips every build", guessed=True))
    draft.found("untrusted", True, "runs only in a container, unless --runtime local is given")
    return draft


def _comments(blocks: list[Block]) -> list[str]:
    """Code often says "# fine in 2.3" itself."""
    return [line.partition("# ")[2] for block in blocks for line in block.lines if "# " in line]


def _machine_advice(fault: MachineFault) -> str:
    return f"Its error looks like a fault of the machine ({fault.id}), not of a build. {fault.advice}"


def _nothing_to_bisect(source: str, diagnosis: Diagnosis) -> str:
    lines = [
        f"{source}: there is nothing to bisect, and nothing was written.",
        "It holds no Python code, and names no torch version that works or fails.",
        *(f"It shows: {failure.headline}" for failure in diagnosis.failures[:3]),
        *([_machine_advice(diagnosis.fault)] if diagnosis.fault else []),
        "Ask for the code and the versions, or start from a template with `bisect init DIR`.",
    ]
    return "\n".join(lines)
