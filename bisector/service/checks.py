"""Find the repros that have something new to be checked on, and check them side by side."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from bisector.flow import Options
from bisector.model.build import Build
from bisector.model.errors import CancelledError, MachineError, UnusableBuildError, UsageError
from bisector.model.events import Notes, ignore
from bisector.oracle import Confirmation
from bisector.repro import NightlyConfig, Repro
from bisector.runner.resources import Resources
from bisector.service.check import Check, Reading
from bisector.service.inquiry import Inquiry, newest_nightly
from bisector.service.ledger import Ledger
from bisector.service.state import LOOKS, Nightly, Standing
from bisector.service.watches import Watch
from bisector.store.tables import Night

log = logging.getLogger(__name__)

_WORTH_ANOTHER_TRY = ("machine", "unclear", "invalid")


class Checks:
    def __init__(self, resources: Resources, config: NightlyConfig, ledger: Ledger) -> None:
        self._resources = resources
        self._config = config
        self._ledger = ledger
        # A stored run may be older than a change of the machine, which is the very thing to rule out.
        self._options = Options(config.depth, Confirmation.every_night(), config.budget, fresh=True)
        self._newest: dict[object, Build | None] = {}

    def due(self, watches: Sequence[Watch]) -> list[Watch]:
        return [watch for watch in watches if self._is_due(watch)]

    def run(self, watches: Sequence[Watch]) -> None:
        with ThreadPoolExecutor(self._resources.pool.jobs) as pool:
            try:
                list(pool.map(self._check, watches))
            except BaseException:
                self._resources.pool.stop.set()
                pool.shutdown(cancel_futures=True)
                raise

    def release_wheels(self, watches: Sequence[Watch]) -> None:
        """Of repros that have left the config."""
        for key in self._ledger.standings.keys() - {watch.key for watch in watches}:
            self._resources.home.pruner.keep(self._holder(key), "", [])

    def _is_due(self, watch: Watch) -> bool:
        newest = self._newest_for(watch)
        return newest is None or self._ledger.standing(watch.key).is_due(newest, watch.digest)

    def _newest_for(self, watch: Watch) -> Build | None:
        """Looked up once for all repros with the same needs. None leaves it to the check to say what is wrong."""
        repro = watch.repro
        if not isinstance(repro, Repro):
            return None
        needs = (repro.device, repro.gpus, repro.variant, repro.python)
        if needs not in self._newest:
            plain = replace(repro, untrusted=False, mounts=(), network=True, shm_size=Repro.shm_size, memory=None)
            try:
                self._newest[needs] = newest_nightly(self._resources, plain, Notes(ignore))[0]
            except (MachineError, UsageError):
                self._newest[needs] = None
        return self._newest[needs]

    def _check(self, watch: Watch) -> None:
        self._resources.pool.stop.check()
        newest, value = self._newest_for(watch), None
        self._resources.home.note(f"Checking {watch.name}" + (f" on {newest.version}." if newest else "."))
        standing = self._ledger.standing(watch.key).model_copy(deep=True, update={"settled": True, "run": None})
        try:
            (outcome, detail), value = self._inquire(watch, standing)
        except Exception as error:
            self._resources.pool.stop.check()
            outcome, detail = _trouble(error)
        standing.outcome, standing.detail, standing.digest = outcome, detail, watch.digest
        standing.settled &= outcome not in _WORTH_ANOTHER_TRY
        standing.checked = Nightly.of(newest) if newest else standing.checked
        night = Night(str(newest.date), newest.version, outcome, detail, value) if newest else None
        self._ledger.save(watch.key, standing, night)
        self._resources.home.note(f"{watch.name}: {LOOKS[outcome].words}.")

    def _inquire(self, watch: Watch, standing: Standing) -> tuple[Reading, float | None]:
        """A repro with no pass on record gets one look at the nightly before: the break may be tonight's."""
        has_looked = standing.outcome == "never_passed" and standing.digest == watch.digest
        reading, inquiry = self._read(watch, standing, standing.passed)
        if reading[0] == "never_passed" and not has_looked and not inquiry.older_passes and inquiry.previous:
            second, _ = self._read(watch, standing, [inquiry.previous])
            if second[0] == "passing":
                second = "flaky", f"It failed in one run and passed in another: {reading[1]}"
            reading = reading if second[0] == "never_passed" else second
        return reading, inquiry.value()

    def _read(self, watch: Watch, standing: Standing, passed: Sequence[Nightly]) -> tuple[Reading, Inquiry]:
        if not isinstance(watch.repro, Repro):
            raise watch.repro
        with ExitStack() as stack:
            inquiry = Inquiry(self._resources, watch.repro, self._options, passed, stack)
            reading = Check(inquiry, standing, watch.digest).run()
            self._keep_wheels(watch, standing, inquiry)
            return reading, inquiry

    def _keep_wheels(self, watch: Watch, standing: Standing, inquiry: Inquiry) -> None:
        """The index forgets, and the next break or fix is proven on these."""
        pruner, incident = self._resources.home.pruner, standing.open_incident
        needed = [*standing.passed[-1:], *([incident.broke.after, incident.last_bad] if incident else [])]
        wheels = [sha256 for nightly in needed for sha256 in inquiry.wheels_of(nightly)]
        pruner.keep(self._holder(watch.key), f"the nightly check of {watch.name}", wheels)
        if self._config.keep_wheels == "all":
            for build in {run.candidate.build for run in inquiry.oracle.all_runs() if run.candidate.build.date}:
                if wheels := inquiry.wheels_of(Nightly.of(build)):
                    pruner.keep(f"nightly {build.version} {build.python}", "keep_wheels: all", wheels)

    def _holder(self, key: str) -> str:
        return f"nightly {self._ledger.scope} {key}"


def _trouble(error: Exception) -> Reading:
    """One repro's trouble never stops the others, not even a bug in this program."""
    match error:
        case UsageError():
            return "invalid", str(error)
        case MachineError() | UnusableBuildError():
            return "machine", str(error)
        case OSError():
            return "machine", str(MachineError.from_os_error(error))
        case CancelledError():
            return "unclear", "The budget ran out before a boundary was confirmed."
    log.error("A check failed.", exc_info=error)
    return "machine", f"This is a bug in torch-bisector ({error!r}). Please report it, with the traceback in the log."
