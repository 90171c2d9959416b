"""From a candidate to the request that runs one repro on it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from bisector.envs.environments import Environments
from bisector.envs.lock import Lock
from bisector.model.build import Build, Candidate
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError
from bisector.repro import Repro
from bisector.runner.inputs import Inputs
from bisector.runner.request import Device, RunRequest


class Requests:
    def __init__(
        self, repro: Repro, device: Device, pinned: Mapping[int, Build], environments: Environments, inputs: Inputs
    ) -> None:
        """`pinned` has the builds of pinned stages."""
        self.repro = repro
        self.environments = environments
        self.inputs = inputs
        self._device: Device = device
        self._pinned = {stage: Candidate(build) for stage, build in pinned.items()}

    def known(self, candidate: Candidate) -> RunRequest | None:
        """With no download: None for a candidate that was never fetched."""
        lock = self.environments.known(candidate)
        if lock is None:
            return None
        pinned = {stage: found for stage, each in self._pinned.items() if (found := self.environments.known(each))}
        return self._request(candidate, lock, pinned) if len(pinned) == len(self._pinned) else None

    def make(self, candidate: Candidate, cancel: Cancel, leases: ExitStack) -> RunRequest:
        """Its wheels stay in the cache for as long as `leases` is open."""
        lock, pinned = self.environments.lock(candidate, cancel, leases), {}
        for stage, each in self._pinned.items():
            try:
                pinned[stage] = self.environments.lock(each, cancel, leases)
            except UnusableBuildError as error:
                raise UnusableBuildError(f"stage {stage + 1} is pinned to {each.label}, but {error}") from None
        return self._request(candidate, lock, pinned)

    def locks(self, candidates: Iterable[Candidate]) -> list[Lock]:
        """Of those that have been fetched."""
        return [lock for request in filter(None, map(self.known, candidates)) for lock in request.locks]

    def _request(self, candidate: Candidate, lock: Lock, pinned: Mapping[int, Lock]) -> RunRequest:
        secrets, files = self.inputs.secrets, candidate.patch.files
        return RunRequest(self.repro, self._device, secrets, lock, pinned, files, inputs=self.inputs.for_setup)
