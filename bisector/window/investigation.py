"""One repro, set up on a bench: its device, where its builds are found, and the judge of its runs."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from bisector.judge.hunt import Finding, Line, Rules, hunt
from bisector.judge.judge import Judge
from bisector.model.build import Build, BuildSpec, Subject
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, UsageError
from bisector.model.result import Direction, Level
from bisector.repro import Repro
from bisector.runner.pool import WorkerPool
from bisector.runner.requests import Orders
from bisector.runner.runner import Prober
from bisector.window.ends import find_one
from bisector.window.finder import Finder, NoSuchBuildError
from bisector.window.targets import Targets, choose_device
from bisector.window.timeline import Timeline

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    depth: Level = "commit"
    rules: Rules = field(default_factory=Rules)
    budget: float | None = None  # seconds
    skip: tuple[BuildSpec, ...] = ()
    fresh: bool = False  # ignore stored observations
    out: Path | None = None
    check_newest: bool = False  # also run the newest build, for a report that will be posted
    command: str | None = None  # how to repeat the search
    only_nightlies: bool = False  # releases are no way out when the nightlies cannot be had


class Investigation:
    """Call `find` first, then `begin`; `judge` exists from then on."""

    judge: Judge

    def __init__(self, bench: WorkerPool, repro: Repro, options: Options, cancel: Cancel) -> None:
        self.bench = bench
        self.repro = repro
        self.options = options
        self.cancel = cancel  # raised when the budget runs out
        self.notes: list[str] = []
        self.untested: list[str] = []  # what was asked for and had to give way to something coarser
        self.pinned: dict[int, Build] = {}
        self.closing = ExitStack()
        self._started = time.monotonic()
        self._check_runtime()
        targets = Targets(repro, bench.site, choose_device(repro, bench.site))
        self.finder = Finder(
            bench.depot.sources, bench.site, repro, targets, self.note, only_nightlies=options.only_nightlies
        )
        if repro.device == "auto" and targets.device == "cpu" and repro.variant != "cpu":
            lack = "Too few GPUs are" if bench.site.accelerators.gpus else "No GPU is"
            self.untested.append(f"{lack} visible, so only the CPU was tested.")

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "judge")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def stop_after(self, budget: float | None) -> None:
        if budget is not None:
            timer = threading.Timer(budget, self.cancel.set)
            timer.daemon = True
            timer.start()
            self.closing.callback(timer.cancel)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.bench.depot.note(text)

    def fall_back(self, sentence: str) -> None:
        """Say what cannot be tested. An answer of "no change" will begin with it."""
        self.untested.append(sentence)
        self.note(sentence)

    def find(self, look: Callable[[Finder], T]) -> T:
        """Find the first builds. With `device: auto`, the CPU takes over where none of them suits the GPUs."""
        try:
            return look(self.finder)
        except NoSuchBuildError:
            if self.repro.device != "auto" or self.finder.targets.device == "cpu":
                raise
        self.finder.targets = Targets(self.repro, self.bench.site, "cpu")
        found = look(self.finder)
        gpus = self.bench.site.accelerators.identity
        self.fall_back(f"No build in this window suits the GPUs ({gpus}), so only the CPU is tested.")
        return found

    def begin(self, oldest: Build) -> Judge:
        stages = enumerate(self.repro.stages)
        self.pinned = {index: find_one(self.finder, stage.torch) for index, stage in stages if stage.torch}
        if self.repro.variant and self.repro.variant not in (oldest.variant, "cpu"):
            self.fall_back(f"The index has no {self.repro.variant} wheels, so only its default ones are tested.")
        orders = Orders(self.bench, self.repro, self.finder.targets.device, self.pinned, oldest)
        prober = Prober(self.bench, self.repro, orders, self.cancel)
        self.closing.callback(prober.close)
        self.judge = Judge(prober, self.repro, self.bench.depot.listener, fresh=self.options.fresh)
        return self.judge

    def timeline(self, older: Build, newer: Build) -> Timeline:
        return Timeline(self.finder, older, newer, self.options.skip)

    def hunt(self, line: Line, direction: Direction) -> Finding:
        return hunt(self.judge, line, direction, self.options.rules)

    def require_served(self, ends: Sequence[Subject]) -> None:
        """An end that the index lists but refuses is gone, which is no fault of the repro or the build."""
        for trial in (trial for end in ends for trial in self.judge.history(end) if trial.observation.gone):
            mend = self.finder.mend(nightly=trial.subject.build.date is not None)
            raise NoSuchBuildError(f"{trial.subject.label} is gone: {trial.observation.detail}. Move that end. {mend}")

    def keep(self, why: str, builds: Sequence[Build], slot: str = "") -> None:
        """Protect these builds from pruning, in place of what this repro had protected for the same reason."""
        orders = filter(None, (self.judge.prober.orders.known(subject) for subject in Line.of(builds).subjects))
        wheels = [wheel.sha256 for order in orders for recipe in order.recipes for wheel in recipe.wheels]
        self.bench.depot.keep(f"{why} {self.repro.path} {slot}", f"{why} of {self.repro.name}", wheels)

    def _check_runtime(self) -> None:
        repro = self.repro
        if self.bench.site.runtime_name != "local":
            return
        if repro.untrusted and self.bench.depot.settings.runtime != "local":
            raise MachineError(
                f"{repro.path} holds a stranger's code (`untrusted: true`), so it runs only in a container, and no "
                "Docker engine answers. Start one, or read the script and pass --runtime local."
            )
        if moved := [mount for mount in repro.mounts if Path(mount.target).resolve() != mount.source.resolve()]:
            raise UsageError(
                f"{repro.path}: the local runtime cannot show {moved[0].source} at {moved[0].target}. Write the mount "
                "as its path alone, or use --runtime docker."
            )
        limits = {
            "network: false": not repro.network,
            "shm_size": repro.shm_size != Repro.shm_size,
            "memory": repro.memory is not None,
            "read-only mounts": bool(repro.mounts),
        }
        if unenforced := [name for name, is_set in limits.items() if is_set]:
            self.note(f"The local runtime cannot enforce: {', '.join(unenforced)}.")


@contextmanager
def investigate(bench: WorkerPool, repro: Repro, options: Options) -> Iterator[Investigation]:
    cancel = Cancel()
    investigation = Investigation(bench, repro, options, cancel)
    with investigation.closing, bench.stop.waking(cancel.set):
        investigation.stop_after(options.budget)
        yield investigation
