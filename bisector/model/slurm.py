"""What the user asks of Slurm."""

import math
import re
from dataclasses import dataclass

from bisector.model.units import parse_duration


@dataclass(frozen=True)
class SlurmOptions:
    partition: str | None = None
    account: str | None = None
    time: str | None = None  # of one job, as srun takes it
    more: tuple[str, ...] = ()  # further options of srun


def parse_slurm_time(text: str) -> str:
    """Slurm's own forms, in which a bare number means minutes, or a duration such as 2h."""
    return text if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text) else str(math.ceil(parse_duration(text) / 60))


def parse_srun_option(text: str) -> str:
    """A word without a dash would be taken for the program."""
    if not text.startswith("-") or re.match(r"[^=]*\s", text):
        raise ValueError(f"{text!r} is not one option of srun. Write it as in --slurm-option=--qos=high.")
    return text
