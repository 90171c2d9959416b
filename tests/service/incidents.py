"""Made-up state of the nightly check, by the numbers of the stand-in nightlies."""

from bisector.model.failure import Failure
from bisector.service.state import Change, Incident, Nightly, ReproState
from bisector.store.tables import Night
from tests.support.results import ERROR
from tests.support.world import day, nightly_version


def nightly(number):
    return Nightly(version=nightly_version(number), date=day(number), python="3.11", variant="cpu")


def change(number, run=None):
    return Change(before=nightly(number - 1), after=nightly(number), exact=True, run=run)


def incident(number, message=ERROR, *, fix=None, run=None):
    failure = Failure(kind="exception", type="RuntimeError", message=message)
    broke = change(number, run)
    return Incident(failure=failure, broke=broke, last_bad=broke.after, digest="", fix=fix and change(fix))


def write_history(store, watched, outcomes, incidents=(), values=None, detail=""):
    """`outcomes` and `values` are by the number of the night."""
    for number, outcome in outcomes.items():
        said = "" if outcome == "passing" else detail
        night = Night(str(day(number)), nightly_version(number), outcome, said, (values or {}).get(number))
        store.nights.put(watched.key, night)
    for each in incidents:
        each.announced, each.last_bad = True, each.fix.before if each.fix else nightly(number)
    fields = {"outcome": outcome, "detail": said, "checked": nightly(number), "incidents": list(incidents)}
    fields["tested"] = {day(at): nightly_version(at) if each == "passing" else None for at, each in outcomes.items()}
    store.save(watched.key, ReproState(**fields, tested_digest=watched.digest, digest=watched.digest, settled=True))
