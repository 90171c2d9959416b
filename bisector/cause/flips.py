"""Find the commit at which the verdict flips, whatever of each commit is laid over a wheel."""

from collections.abc import Callable, Mapping, Sequence

from bisector.cause.changes import Explanation, Side
from bisector.cause.experiments import Experiments
from bisector.git.history import History
from bisector.model.build import Candidate
from bisector.model.errors import CancelledError
from bisector.model.events import Notes
from bisector.report.text import counted
from bisector.timelines.commits import CommitTimeline


class FlipSearch:
    def __init__(
        self,
        experiments: Experiments,
        history: History,
        on: Mapping[Side, CommitTimeline],
        found: Explanation,
        notes: Notes,
    ) -> None:
        self._experiments = experiments
        self._history = history
        self._on = on
        self._found = found
        self._notes = notes

    def choose_host(self, preferred: Sequence[Side]) -> Side | None:
        """The controls: on that wheel the first commit behaves as the old build, and the last as the new."""
        hosts = [host for host in preferred if self._experiments.acts_as(self._end(host, host)) == host]
        return self._experiments.controls(hosts, lambda host: self._end(host, host.other)).flipped

    def find(self, host: Side, where: str, superseded_at: Callable[[int], int]) -> int | None:
        """Its position. Short of that, the explanation's `flipping` has the commits that are left.

        `superseded_at` gives a position after a flip that behaves as before again, or 0.
        """
        found, shas, first = self._found, self._on[host].shas, 0
        while True:
            found.flipping = shas[first + 1 :]
            finding = self._experiments.search(self._on[host], first)
            if finding.span:
                found.flipping = shas[finding.span[0] + 1 : finding.span[1] + 1]
            if finding.reason == "budget":
                raise CancelledError
            if finding.span is None:
                found.flipping = []
                return None
            if not (first := self._undone_at(host, finding.span[1]) or superseded_at(finding.span[1])):
                break
        for note in finding.notes:
            self._notes.add(note)
        if finding.status == "found":
            return finding.span[1]
        within = counted(len(found.flipping), "commit")
        found.remarks.append(f"It flips within {within} {where}, but no run could tell at which.")
        return None

    def _undone_at(self, host: Side, flipped: int) -> int:
        """The last tree that is known to behave as before again, or 0. Then a later flip is what the build shows."""
        timeline, shas = self._on[host], self._on[host].shas
        revert = self._history.reverts.revert_of.get(shas[flipped])
        for at in range(len(shas) - 2, flipped, -1):
            is_telling = self._experiments.has_run(timeline[at]) or (revert and revert.sha == shas[at])
            if is_telling and self._experiments.stays(timeline.loaded(at), Side.BEFORE):
                remark = f"An earlier flip, by {shas[flipped][:12]}, was undone by {shas[at][:12]} or before it."
                self._found.remarks.append(remark)
                return at
        return 0

    def _end(self, host: Side, side: Side) -> Candidate:
        return self._on[host].loaded(0 if side == Side.BEFORE else len(self._on[host]) - 1)
