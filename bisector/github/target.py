"""Where a post goes."""

import re
from dataclasses import dataclass

from bisector.model.errors import UsageError

_NAME = r"(?!\.\.?(?:[/#]|$))[\w.-]{1,100}"
REPO_PATTERN = rf"{_NAME}/{_NAME}"
NUMBER_PATTERN = r"[1-9]\d{0,11}"


@dataclass(frozen=True)
class Target:
    repo: str  # "owner/name"
    number: int | None = None  # an issue to comment on; None opens one

    def __str__(self) -> str:
        return self.repo if self.number is None else f"{self.repo}#{self.number}"


def parse_target(text: str) -> Target:
    match = re.fullmatch(rf"({REPO_PATTERN})(?:#({NUMBER_PATTERN}))?", text.strip(), re.ASCII)
    if not match:
        raise UsageError(
            f"{text!r} is not a place to post. Write OWNER/REPO to open an issue, or OWNER/REPO#N to comment on one."
        )
    return Target(match[1], int(match[2]) if match[2] else None)
