"""Which failures belong together. Pure."""

from bisector.failure import same_failure
from bisector.model.failure import Failure
from bisector.service.state import Incident

_MESSAGE_KEPT = 300


def bare(failure: Failure) -> Failure:
    """What is said, without where: two scripts reach one bug through different lines."""
    return Failure(kind=failure.kind, type=failure.type, message=failure.message[:_MESSAGE_KEPT])


def is_failure_of(incident: Incident, failure: Failure, digest: str) -> bool:
    """`digest` is that of the repro which showed `failure`. An edit may have rewritten the failing line."""
    if digest == incident.digest and incident.failure.frames:
        return same_failure(incident.failure, failure)
    return same_failure(bare(incident.failure), bare(failure))


def is_same_finding(one: Incident, other: Incident) -> bool:
    """For two repros, or two cells of the matrix."""
    days = [(each.broke.before.date, each.broke.after.date) for each in (one, other)]
    return days[0] == days[1] and same_failure(bare(one.failure), bare(other.failure))
