"""Logs in, failures out: what failed first, whether two failures are one, and whether the machine did it. No I/O."""

from bisector.failure.faults import FAULTS, find_fault
from bisector.failure.identity import (
    fingerprint,
    is_anonymous,
    may_have_moved,
    place_of,
    same_failure,
    same_place,
    says_little,
)
from bisector.failure.messages import matches
from bisector.failure.pasted import diagnose_log, diagnose_stream
from bisector.failure.run import diagnose_run
from bisector.failure.stacks import is_api_error

__all__ = [
    "FAULTS",
    "diagnose_log",
    "diagnose_run",
    "diagnose_stream",
    "find_fault",
    "fingerprint",
    "is_anonymous",
    "is_api_error",
    "matches",
    "may_have_moved",
    "place_of",
    "same_failure",
    "same_place",
    "says_little",
]
