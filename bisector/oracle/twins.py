"""A nightly with nothing new is taken to do as its twin did. That guides a search, and confirms nothing."""

from collections.abc import Callable, Sequence

from bisector.model.build import Candidate
from bisector.model.observation import Run, Verdict


class Twins:
    def __init__(
        self,
        content_key: Callable[[Candidate], str | None],
        runs: Callable[[Candidate], Sequence[Run]],
        verdict_of: Callable[[Run], Verdict],
        is_steady: Callable[[], bool],
    ) -> None:
        self._content_key = content_key
        self._runs = runs
        self._verdict_of = verdict_of
        self._is_steady = is_steady
        self._twins: dict[Candidate, Candidate] = {}  # to one with the same content that has been run

    def find(self, wanted: Sequence[Candidate], others: Sequence[Candidate]) -> bool:
        """Whether any of `wanted` is newly seen to have a twin among `others`."""
        count = len(self._twins)
        for candidate in wanted if self._are_trusted() else ():
            if candidate not in self._twins and not self._runs(candidate) and (key := self._content_key(candidate)):
                tested = (each for each in others if {"pass", "fail"} & set(map(self._verdict_of, self._runs(each))))
                if twin := next((each for each in tested if self._content_key(each) == key), None):
                    self._twins[candidate] = twin
        return len(self._twins) > count

    def borrowed_runs(self, candidates: Sequence[Candidate]) -> list[tuple[Run, int]]:
        """One run of each twin, with the position that it stands in for."""
        twins = self._twins if self._twins and self._are_trusted() else {}
        return [(run, at) for at, each in enumerate(candidates) if each in twins for run in self._runs(twins[each])[:1]]

    def _are_trusted(self) -> bool:
        """Not once a run has disagreed with its twin's, as when the repro looks at the version."""
        pairs = [(*self._runs(one), *self._runs(other)) for one, other in self._twins.items()]
        return all(len(set(map(self._verdict_of, runs))) <= 1 for runs in pairs) and self._is_steady()
