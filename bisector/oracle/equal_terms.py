"""Rule 3: both sides of a boundary have the same host, Python, variant, freely chosen dependencies and `setup`."""

from collections.abc import Callable

from bisector.model.build import Candidate
from bisector.model.errors import CancelledError, UnusableBuildError
from bisector.model.observation import SetupResult
from bisector.oracle.oracle import Oracle
from bisector.oracle.timeline import Finding

_MOST_NAMED = 5


def on_equal_terms(oracle: Oracle, finding: Finding, search_again: Callable[[], Finding]) -> Finding:
    """The finding as it is, or run again on equal terms, or as a range if that does not bear it out."""
    try:
        if finding.status == "found":
            finding = _in_alike_environments(oracle, finding)
        if finding.span and finding.reason != "budget":
            finding = _with_one_setup(oracle, finding, search_again)
        if finding.status == "found":
            finding = _on_one_host(oracle, finding, search_again)
    except CancelledError:
        return finding.as_range("budget")
    return finding


def _in_alike_environments(oracle: Oracle, finding: Finding) -> Finding:
    span = finding.span
    assert span and finding.boundary
    before, after = pair = finding.boundary
    old, new = before.build, after.build
    own = [build.version for build in (old, new) if build.is_own]
    if before.experiment or after.experiment or ((old.date is None) != (new.date is None) and not own):
        return finding  # an experiment differs on purpose, and a release and a nightly are no neighbours anyway
    if len(own) == 1:
        finding = finding.noting(f"{own[0]} is your own wheel, so the way it was built may be what differs.")
    differences = ["Pythons"] * (old.python != new.python) + ["variants"] * (old.variant != new.variant and not own)
    common = finding.timeline.on_one_target(span) if differences else pair
    try:
        if common:
            common, held = oracle.with_same_dependencies(*common)
            differences += [f"versions of {', '.join(held)}"] * bool(held)
    except UnusableBuildError:
        common = None
    if not differences:
        return finding
    sides = f"{old.version} and {new.version} ran with different {' and '.join(differences)}"
    if common is None:
        return finding.as_range().noting(f"{sides}, and have none in common here, so that may be what changed.")
    again = oracle.confirm(*common, finding.direction)
    if again.reason == "budget":
        raise CancelledError
    if again.status != "found":
        note = f"{sides}. On equal terms the change does not show between them, so that may be its cause."
        return finding.as_range().noting(note)
    for at, candidate in zip(span, common, strict=True):
        finding.timeline.candidates[at] = candidate
    return finding.noting(f"{sides}, so the boundary was run again on equal terms, and held.")


def _with_one_setup(oracle: Oracle, finding: Finding, search_again: Callable[[], Finding]) -> Finding:
    """What `setup` fetches can change at any time. What it makes may follow the build, so differing proves nothing."""
    assert finding.boundary
    old, new = (_setup_of(oracle, side) for side in finding.boundary)
    if old is None or new is None or old.contents == new.contents or (old.round and old.round == new.round):
        return finding
    oracle.redo_setup(finding.boundary)
    again = oracle.confirm(*finding.boundary, finding.direction)
    if again.reason == "budget":
        raise CancelledError
    if again.status == "found":
        return finding
    names = sorted(name for name in old.contents | new.contents if old.contents.get(name) != new.contents.get(name))
    oracle.start_over()
    return search_again().noting(
        f"What `setup` makes has changed since it first ran ({', '.join(names[:_MOST_NAMED])}), and that changes the "
        "outcome. It was run afresh for every build."
    )


def _on_one_host(oracle: Oracle, finding: Finding, search_again: Callable[[], Finding]) -> Finding:
    assert finding.boundary
    passing, failing = finding.sides(finding.boundary)
    if oracle.is_flaky and len(_hosts(oracle, passing) | _hosts(oracle, failing)) > 1:
        return _with_rates_of_one_host(oracle, finding, search_again)
    if _hosts(oracle, passing) & _hosts(oracle, failing):
        return finding
    (run,) = oracle.observe([failing], host=min(_hosts(oracle, failing)))
    oracle.observe([passing], host=run.observation.host)
    if not oracle.runs(failing) or _hosts(oracle, passing) & _hosts(oracle, failing) or not oracle.runs(passing):
        return search_again()
    return _for_want_of_one_host(finding)


def _with_rates_of_one_host(oracle: Oracle, finding: Finding, search_again: Callable[[], Finding]) -> Finding:
    """A host that fails everything looks like a flaky bug in whichever build it is given most."""
    assert finding.boundary
    pair = finding.boundary
    passing, failing = finding.sides(pair)

    def has_failed(side: Candidate, host: str) -> bool:
        return any(run.observation.host == host and oracle.verdict_of(run) == "fail" for run in oracle.runs(side))

    hosts = sorted(_hosts(oracle, passing) | _hosts(oracle, failing))
    soundest = min(hosts, key=lambda host: (has_failed(passing, host), not has_failed(failing, host)))
    (run,) = oracle.observe([failing], host=soundest)  # that host may be gone
    again = oracle.confirm_on(run.observation.host, pair, finding.direction)
    if again.reason == "budget":
        raise CancelledError
    if any(_hosts(oracle, side) != {run.observation.host} for side in pair):
        return _for_want_of_one_host(finding)
    if again.status == "found":
        return finding
    return search_again().noting(f"The outcome differs between hosts, so only {run.observation.host} was used.")


def _for_want_of_one_host(finding: Finding) -> Finding:
    assert finding.boundary
    passing, failing = finding.sides(finding.boundary)
    note = f"{passing.label} and {failing.label} could not be run on one host, so the hosts may be what differs."
    return finding.as_range().noting(note)


def _setup_of(oracle: Oracle, candidate: Candidate) -> SetupResult | None:
    return next(filter(None, (run.observation.setup for run in reversed(oracle.runs(candidate)))), None)


def _hosts(oracle: Oracle, candidate: Candidate) -> set[str]:
    return {run.observation.host for run in oracle.runs(candidate) if oracle.verdict_of(run) != "unusable"} or {""}
