"""A draft as files and as a summary. Values pass through the YAML writer, and comments stay on one line."""

import math

import yaml

from bisector.draft.model import Draft, Entry

_HEADER = "Drafted from a bug report. Read repro.py before you run it: a stranger wrote it."
# Two lines, because Python obeys a `coding:` comment in the first two.
_SCRIPT_HEADER = (
    "# From a bug report. Read it before you run it.\n# It must exit 0 on a good build, and fail on a bad one.\n"
)
_NO_SCRIPT = 'import sys\n\nprint("The report held no code. Write the repro in repro.py.")\nsys.exit(125)\n'


def render_files(draft: Draft) -> dict[str, str]:
    comments = [_HEADER, *(f"NOT FOUND: {what}." for what in draft.missing), *draft.notes]
    lines = [*(f"# {_one_line(comment)}" for comment in comments), "", *map(_entry_line, draft.entries)]
    return {"repro.yaml": "\n".join(lines) + "\n", "repro.py": _SCRIPT_HEADER + (draft.script or _NO_SCRIPT)}


def render_summary(draft: Draft) -> str:
    sections = {
        "Found": [_assignment(entry) for entry in draft.entries if not entry.guessed],
        "Guessed": [f"{_assignment(entry)}  ({entry.why})" for entry in draft.entries if entry.guessed],
        "Not found": draft.missing,
        "Notes": draft.notes,
    }
    return "\n".join(
        f"{title}:\n" + "\n".join(f"  {_one_line(line)}" for line in lines)
        for title, lines in sections.items()
        if lines
    )


def _entry_line(entry: Entry) -> str:
    comment = _one_line(f"GUESSED: {entry.why}" if entry.guessed else entry.why)
    return f"{_assignment(entry):<31}  # {comment}" if comment else _assignment(entry)


def _assignment(entry: Entry) -> str:
    # Inside a flow list, the writer puts any value on one line and quotes whatever needs it.
    listed = yaml.safe_dump([entry.value], default_flow_style=True, width=math.inf, allow_unicode=True)
    return f"{entry.key}: {listed.strip()[1:-1]}"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
