"""A new repro's folder, from the template or from a draft. Values pass through the YAML writer."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import yaml

from bisector.draft.model import Draft, DraftEntry
from bisector.model.errors import UsageError

_TEMPLATE_YAML = """\
# Try one build with `bisect try repro.yaml latest`, and search with `bisect run repro.yaml`.
script: repro.py          # beside this file; or use `code`, `command` or `stages`
launcher: python          # or torchrun, for a script with ranks
# nproc: 2                # ranks, with torchrun
device: cpu               # cuda, or auto for cuda where there are enough GPUs

# A build is a release (2.5.1), a date (2024-11-20), a nightly (2.6.0.dev20241120), 30d ago, or latest.
# good: 2.5.1             # passes; without it, the search walks back
bad: latest               # fails

# expect: some text       # in the failure; or {regex: ...}, {signal: SIGSEGV}, {hang: true}
# timeout: 10m            # for one run
# flaky: true             # the bug shows only on some runs
# python: "3.11"
# variant: cu126
# requirements: [numpy]
# files: [helper.py]      # copied beside the script
# env: {OMP_NUM_THREADS: 1}
"""
_TEMPLATE_SCRIPT = '''\
"""Replace this with your own code. Exit 0 passes, exit 125 skips the build, and anything else fails."""

import torch

print("torch", torch.__version__)

# A wrong result must end in an error, or every build passes:
# assert torch.ones(3).sum().item() == 3, "the sum is wrong"
'''
TEMPLATE = {"repro.yaml": _TEMPLATE_YAML, "repro.py": _TEMPLATE_SCRIPT}


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write all the files or none, and never over an existing one."""
    for name in files:
        if os.path.lexists(folder / name):
            raise UsageError(f"{folder / name} already exists. Name another folder, or remove the file.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"{folder} cannot be a folder, because a file is in the way. Name another.") from None
    written: list[Path] = []
    try:
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except BaseException:
        for path in written:
            path.unlink()
        raise


_HEADER = "Drafted from a bug report. Read its Python before you run it: a stranger wrote it."
# Two lines, because Python obeys a `coding:` comment in the first two.
_SCRIPT_HEADER = "# From a bug report. Read it before you run it.\n# repro.yaml says what counts as its failure.\n"
_WRITER_HEADER = "# From a bug report. Read it before you run it.\n# It saves what repro.py loads.\n"
_NO_SCRIPT = 'import sys\n\nprint("The report held no code. Write the repro in repro.py.")\nsys.exit(125)\n'


def render_files(draft: Draft) -> dict[str, str]:
    comments = [_HEADER, *(f"NOT FOUND: {what}." for what in draft.missing), *draft.notes]
    lines = [*(f"# {_one_line(comment)}" for comment in comments), "", *map(_entry_line, draft.entries)]
    files = {"repro.yaml": "\n".join(lines) + "\n", "repro.py": _SCRIPT_HEADER + (draft.script or _NO_SCRIPT)}
    return files | ({"save.py": _WRITER_HEADER + draft.writer} if draft.writer else {})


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


def _entry_line(entry: DraftEntry) -> str:
    comment = _one_line(f"GUESSED: {entry.why}" if entry.guessed else entry.why)
    return f"{_assignment(entry):<31}  # {comment}" if comment else _assignment(entry)


def _assignment(entry: DraftEntry) -> str:
    # Inside a flow list, the writer puts any value on one line and quotes whatever needs it.
    listed = yaml.safe_dump([entry.value], default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True)
    return f"{entry.key}: {listed.strip()[1:-1]}"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
