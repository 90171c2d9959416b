"""Requirements as pip reads them: their names, and the lines of their files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisector.repro.encoding import read_text
from bisector.repro.files import anchored


class RequirementLine(NamedTuple):
    path: Path
    number: int
    text: str  # joined, and without its options such as --hash; it may be empty
    comment: str  # if that is all that the line has


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def requirement_lines(path: Path, limit: int, including: tuple[Path, ...] = ()) -> Iterator[RequirementLine]:
    """With those of the files that it names with -r. Each file may have `limit` bytes."""
    pending = ""
    for number, text in enumerate([*read_text(path, limit).split("\n"), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", text).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = re.sub(r"\s--[a-z].*", "", " ".join(pending.split())), ""
        if not (included := re.fullmatch(r"(?:-r ?|--requirement[ =])(.+)", line)):
            yield RequirementLine(path, number, line, "" if line else text)
        elif (other := anchored(included[1], path.parent)) not in including:
            yield from requirement_lines(other, limit, (*including, path))
