"""The whole flow, for `bisect run` and the nightly check alike: the window, the boundary, the nightlies, the cause."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from bisector.envs.environments import Environments, EnvSpec
from bisector.index.ranges import WheelExcerpts, open_excerpts
from bisector.model.build import Build, BuildSpec, Candidate
from bisector.model.cancel import Cancel
from bisector.model.errors import CancelledError, MachineError, UnusableBuildError, UsageError
from bisector.model.events import Listener, Notes
from bisector.model.result import Direction, Level, MachineInfo, NewestCheck, ReproInfo, Result
from bisector.model.settings import Settings
from bisector.oracle import Confirmation, Criterion, Finding, Oracle, bisect
from bisector.oracle.truth import Compare
from bisector.report.text import first_few
from bisector.repro import Repro
from bisector.results.builder import ResultBuilder
from bisector.results.by_hand import describe_repro, text_of
from bisector.results.project import note_on_files, project_summary
from bisector.results.sides import Sides
from bisector.results.upgrade import blame_fields, blame_notes, blame_sentence
from bisector.runner.inputs import Inputs, local_requirements_digest
from bisector.runner.local import LocalExecutor
from bisector.runner.resources import Resources, check_confinement, check_nodes
from bisector.runner.run_requests import Requests
from bisector.runner.runner import ReproRunner
from bisector.runner.spare_cores import is_worth_sharing, room_for
from bisector.store import Facts, Runs
from bisector.timelines.builds import BuildTimeline
from bisector.timelines.descent import descend, has_nightlies_within, without_false_neighbours
from bisector.timelines.ends import find_one
from bisector.timelines.finder import Finder, NoSuchBuildError, Purpose, find_builds
from bisector.timelines.held_torch import hold_torch
from bisector.timelines.mixtures import find_blame
from bisector.timelines.plan import Plan, make_plan
from bisector.timelines.upgrade import Upgrade
from bisector.timelines.walk_back import walk_back

if TYPE_CHECKING:
    from bisector.cause.guess import CauseFirst
    from bisector.cause.source_builds import Building

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    depth: Level = "commit"
    confirmation: Confirmation = field(default_factory=Confirmation)
    budget: float | None = None  # seconds
    skip: tuple[BuildSpec, ...] = ()
    fresh: bool = False  # ignore stored observations
    out: Path | None = None
    prefetch: bool = True
    cause_first: bool | None = None  # by default, where that is likely to save time
    check_newest: bool = False  # also run the newest build, for a report that will be posted
    whole_trees: bool = True  # without them the cause is sought by grafts alone, to measure those
    command: str | None = None  # how to repeat the search


def run(
    repro: Repro, options: Options, opening: AbstractContextManager[Resources], settings: Settings, listener: Listener
) -> tuple[Result, Path]:
    """The result, and the folder with its reports. Trouble with the machine is a result too: `environment`."""
    notes = Notes(listener)
    builder = ResultBuilder(repro, notes, settings, options.out, options.command)
    try:
        with opening as resources:
            builder.folder.mkdir(parents=True, exist_ok=True)  # an --out that cannot be written fails early
            try:
                search = _search_environments if repro.environments else _search_builds
                search(resources, repro, options, notes, builder)
            except MachineError as error:
                builder.stopped(error)
            return builder.save(Runs(resources.home.database)), builder.folder
    except (MachineError, OSError) as error:  # the database, the disk or the runtime cannot be used at all
        builder = ResultBuilder(repro, Notes(listener), settings, options.out, options.command)
        builder.stopped(MachineError.from_os_error(error) if isinstance(error, OSError) else error)
        with suppress(OSError, MachineError):
            builder.save(None)
        return builder.redacted(), builder.folder


def _search_builds(resources: Resources, repro: Repro, options: Options, notes: Notes, builder: ResultBuilder) -> None:
    plan, finder = look_up(resources, repro, notes, lambda finder: make_plan(finder, repro, options.skip))
    with Bisection(resources, repro, options, finder, plan.builds) as bisection:
        builder.update(repro=bisection.repro_info)
        for sentence in bisection.describe(plan):
            resources.home.note(sentence)
        try:
            with bisection.cancel.after(options.budget):
                finding = bisection.search(plan)
                if repro.environments and not finding.span:  # the package stays the answer
                    notes.add(f"The builds of {repro.package} gave no closer answer; the probes show what they did.")
                else:
                    bisection.conclude(finding, builder)
        finally:
            builder.take_runs(bisection.oracle)


def _search_environments(
    resources: Resources, repro: Repro, options: Options, notes: Notes, builder: ResultBuilder
) -> None:
    """Name the package, then search its builds as any package's."""
    started, upgrade = time.monotonic(), look_up_upgrade(resources, repro, notes)
    resources.home.note(upgrade.sentence)
    with Bisection(resources, upgrade.repro, options, upgrade.finder, upgrade.builds) as bisection:
        builder.update(repro=bisection.repro_info)
        try:
            with bisection.cancel.after(options.budget):
                blame = find_blame(bisection.oracle, upgrade.moves, upgrade.mixture)
                upgrade.fill_in(blame, bisection.requests.locks)
                bisection.take(blame.finding, builder)
        finally:
            builder.take_runs(bisection.oracle)
        is_flaky = bisection.oracle.is_flaky
    builder.take_blame(blame_sentence(upgrade, blame), blame_fields(upgrade, blame))
    notes.keep(blame_notes(upgrade, blame))
    if blame.needed and upgrade.moves.has_both_versions(blame.needed[0]):
        resources.home.note(builder.save(Runs(resources.home.database)).message)
        left = options.budget and max(options.budget - (time.monotonic() - started), 0.001)
        try:
            narrowed = replace(upgrade.narrowed_to(blame), flaky=is_flaky)
            _search_builds(resources, narrowed, replace(options, budget=left), notes, builder)
        except UsageError as error:
            notes.add(f"The builds of {blame.needed[0]} between the two cannot be searched: {error}")


def look_up_upgrade(resources: Resources, repro: Repro, notes: Notes) -> Upgrade:
    return Upgrade(
        resources, repro, notes, lambda main, ends: look_up(resources, main, notes, lambda finder: finder.locate(ends))
    )


def look_up(
    resources: Resources, repro: Repro, notes: Notes, look: Callable[[Finder], T], purpose: Purpose = "search"
) -> tuple[T, Finder]:
    """The first step: choose the device, and find builds that can run on it."""
    check_confinement(repro, resources.executor.runtime_name, resources.home.settings.runtime, notes)
    check_nodes(repro, resources.executor, notes)
    first_python = repro.project.python if repro.project else None
    if repro.project:
        resources.home.note(project_summary(repro))
    if left_out := note_on_files(repro):
        notes.add(left_out)
    if isinstance(repro.torch, BuildSpec):  # it has wheels for fewer Pythons than most packages
        held = partial(find_one, spec=repro.torch)
        torch, finder = find_builds(held, resources.torch, resources.executor, repro, notes, purpose)
        first_python, repro = torch.python, replace(repro, device=finder.targets.device)
    return find_builds(look, resources.project(repro.package), resources.executor, repro, notes, purpose, first_python)


class Bisection:
    """Puts the parts together for one repro, and takes the steps. No part is given this object."""

    def __init__(
        self,
        resources: Resources,
        repro: Repro,
        options: Options,
        finder: Finder,
        builds: Sequence[Build],
        control: Build | None = None,
    ) -> None:
        """`builds` are those of the window, as far as that is known. `control` is said to pass."""
        home, executor, project, notes = resources.home, resources.executor, finder.project, finder.notes
        self._home, self._executor, self._project, self._notes = home, executor, project, notes
        self._repro, self._options, self._finder = repro, options, finder
        self._device, self._newest = finder.targets.device, builds[-1]
        if repro.build and not isinstance(executor, LocalExecutor):
            notes.add("Builds from source are not offered on a cluster. Run the command on one machine for those.")
        self._pinned = {at: find_one(finder, stage.torch) for at, stage in enumerate(repro.stages) if stage.torch}
        self._held = hold_torch(repro, builds, finder, resources.torch, executor, home.wheels)
        oldest = min((each for each in builds if each.wheel), key=lambda build: build.public, default=builds[0])
        torch = self._held.build if self._held else oldest
        if torch and repro.variant and repro.variant not in (torch.variant, "cpu"):
            notes.fall_back(f"The index has no {repro.variant} wheels, so only its default ones are tested.")
        self._torch = resources.torch
        needs = resources.torch.undeclared_needs(torch) if torch and torch.package == "torch" else ()
        choice = (
            f"{torch and torch.wheel and torch.wheel.filename} {self._device} {repro.variant}" if self._held else ""
        )
        spec = EnvSpec(_requirements(repro), needs, local_requirements_digest(repro), choice, repro.held)
        self._environments = Environments(
            project, resources.torch, self._held, spec, executor.interpreter, home.wheels, home.resolver, home.locks
        )
        inputs = Inputs(repro, self._device, executor.accelerators.identity, Facts(home.database, "inputs"))
        if inputs.changed:
            what = "`setup` and all runs are" if repro.setup else "all runs are"
            notes.add(f"{first_few(inputs.changed)} changed since this repro last ran, so {what} made anew.")
        self.cancel = Cancel()  # raised when the budget runs out
        self.requests = Requests(repro, self._device, self._pinned, self._environments, inputs)
        self._runner = ReproRunner(
            self.requests,
            executor,
            resources.pool,
            home.database,
            home.listener,
            self.cancel,
            may_prefetch=lambda: options.prefetch and home.pruner.has_room_to_spare(),
        )
        compare = Compare(repro.compare, repro.rtol, repro.atol) if repro.compare else None
        self._guide = None if options.cause_first is False else self._cause_first()
        self.oracle = Oracle(
            self._runner,
            Criterion(repro.expect, metric=repro.metric, learns_at_import=bool(repro.environments), compare=compare),
            notes,
            timeout=repro.timeout,
            confirmation=options.confirmation,
            flaky=repro.flaky,
            reuse=not options.fresh,
            control=Candidate(control) if control else None,
            guide=self._guide,
            width=self._width if resources.pool.may_use_spare_cores and self._device == "cpu" else None,
        )
        self._closing = ExitStack()
        self._closing.callback(self._runner.close)
        self._closing.enter_context(resources.pool.stop.waking(self.cancel.set))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def search(self, plan: Plan) -> Finding:
        if plan.timeline is None:
            finding = walk_back(self.oracle, self._finder, self._repro, plan.builds[0], self._options.skip)
        else:
            finding = bisect(self.oracle, plan.timeline, plan.direction)
        # An end that the index lists but refuses is gone, which is no fault of the repro or the build.
        for end in finding.ends if finding.reason == "end_unusable" else ():
            for gone in (run.observation for run in self.oracle.runs(end) if run.observation.gone):
                remedy = self._finder.remedy(nightly=end.build.date is not None)
                raise NoSuchBuildError(f"{end.label} is gone: {gone.detail}. Move that end. {remedy}")
        return finding

    def search_between(self, older: Build, newer: Build, direction: Direction) -> Finding:
        return bisect(self.oracle, BuildTimeline(self._finder, older, newer, self._options.skip), direction)

    def conclude(self, finding: Finding, builder: ResultBuilder) -> Finding:
        """Go as deep as was asked and the evidence allows. Returns the last finding, which `builder` has taken."""
        depth = self._options.depth
        builder.update(repro=self.repro_info)
        if has_nightlies_within(finding) and depth != "release":
            so_far = self._keep(without_false_neighbours(self.oracle, finding), builder)
            if has_index := self._home.settings.nightly_index != "none":
                self._home.note(f"{so_far} Going on into the nightlies.")
            finding = descend(self.oracle, finding, self._notes, has_index=has_index)
        finding = without_false_neighbours(self.oracle, finding)
        while depth == "commit" and finding.status == "found":
            self._keep(finding, builder)
            before, after = (side.label for side in finding.boundary or finding.ends)
            self._home.note(f"Looking for the cause between {before} and {after}.")
            explained, finding = finding, self._explain(finding, builder)
            if finding.span == explained.span:
                self._notes.keep(finding.notes)
                break
            builder.update(cause=None, culprit=None, suspects=[])
        else:
            self.take(finding, builder)
        if self._options.check_newest and finding.span:
            with self._optional("The run on the newest build"):
                builder.update(newest=self._check_newest())
        builder.take_runs(self.oracle)
        return finding

    @property
    def repro_info(self) -> ReproInfo:
        return describe_repro(self._repro, self._device, self._pinned)

    def describe(self, plan: Plan) -> list[str]:
        device = self._executor.accelerators.identity if self._device == "cuda" else "the CPU"
        count, size = self.downloads(plan)
        is_steady = not (self._repro.flaky or self._repro.metric)
        may_guess = bool(count and is_steady and self._guide and plan.timeline and self._guide.covers(plan.timeline))
        cost = plan.cost(count, size, may_guess=may_guess)
        return [plan.sentence, plan.choices(device, self._executor.runtime_name), cost]

    def downloads(self, plan: Plan) -> tuple[int, int | None]:
        """How many wheels, and how many bytes."""
        wheels = self._home.wheels
        count = plan.downloads(
            lambda each: wheels.has(each.wheel), lambda each: bool(self.oracle.runs(Candidate(each)))
        )
        size = self._size_of(plan.builds[-1]) if count else None
        return count, size * count if size else None

    def wheels_of(self, candidates: Sequence[Candidate]) -> list[str]:
        """By SHA-256, with those that they pin and only the index has."""
        return [wheel.sha256 for lock in self.requests.locks(candidates) for wheel in lock.wheels]

    def _size_of(self, build: Build) -> int | None:
        return self._home.wheels.size(build.wheel, self._project.index_of(build)) if build.wheel else None

    def _width(self, seconds: float) -> int:
        return room_for(self._repro) if is_worth_sharing(seconds, self._size_of(self._newest) or 0) else 1

    def _cause_first(self) -> "CauseFirst":
        from bisector.cause.guess import CauseFirst

        home, project = self._home, self._project

        def excerpts(build: Build, stack: ExitStack) -> WheelExcerpts:
            assert build.wheel
            return open_excerpts(home.wheels, home.http, build.wheel, project.index_of(build), self.cancel, stack)

        return CauseFirst(
            project,
            self._environments,
            self._size_of,
            excerpts,
            text_of(self._repro),
            home.listener,
            self.cancel,
            insists=bool(self._options.cause_first),
        )

    def _explain(self, finding: Finding, builder: ResultBuilder) -> Finding:
        """Name the cause. Returns another finding if that cause does not explain the bad end."""
        from bisector.cause import CauseSearch
        from bisector.git.repository import Repository

        def repository(usual: str | None) -> Repository | None:
            source = self._repro.repository or usual
            if source is None and self._project is not self._torch:
                self._notes.add(f"{self._project.name} names no repository. Give --repository to find the commit.")
            if source is None or source == "none":
                return None
            return Repository(source, self._home.layout.clones, self._home.database, self.cancel)

        with self._optional("The search for the cause"), ExitStack() as stack:
            search = CauseSearch(
                finding,
                self.oracle,
                self._project,
                self._environments,
                repository,
                self._notes,
                self.cancel,
                stack,
                repro_text=text_of(self._repro),
                are_near=self._can_be_mixed(finding),
                whole_trees=self._options.whole_trees,
                likely=self._guide.likely if self._guide else (),
            )
            try:
                search.run()
                with self._optional("The search from source"):
                    search.go_on_from_source(self._building(builder.folder), stack)
            finally:
                builder.take_cause(search.fields(), search.commits, search.workaround_patch())
            with self._optional("The check of the cause against the bad end"):
                return search.checked_against_the_bad_end()
        return finding

    def _can_be_mixed(self, finding: Finding) -> bool:
        """Of torch, only two nightlies or two patch releases are near enough to run each other's Python."""
        return self._project is not self._torch or not has_nightlies_within(finding)

    def _building(self, report_folder: Path) -> "Building | None":
        from bisector.cause.source_builds import Building
        from bisector.runner.building import BuildTools, WheelBuilder

        home, executor = self._home, self._executor
        if not (self._repro.build and isinstance(executor, LocalExecutor)):
            return None
        known = Facts(home.database, "built")
        tools = BuildTools(
            executor.launcher, home.workspace, home.installer, home.resolver, home.wheels, home.pruner, known
        )
        return Building(partial(WheelBuilder, tools, self._repro, self.cancel, self._options.fresh), report_folder)

    def _check_newest(self) -> NewestCheck:
        try:
            newest = find_one(self._finder, BuildSpec())
        except MachineError:
            newest = find_one(self._finder, self._finder.latest(nightly=False))
        return NewestCheck(version=newest.version, verdict=self.oracle.verdict(Candidate(newest)))

    def take(self, finding: Finding, builder: ResultBuilder) -> None:
        in_container, lock_of = self._executor.runtime_name != "local", self._environments.known
        sides = Sides(self._repro, self._project, self._torch, self._home.wheels, lock_of, in_container)
        builder.take_finding(finding, self.oracle, sides.ref)
        builder.update(machine=self._machine((finding.boundary or finding.ends)[1]))
        if (packages := sides.packages(finding)) is not None:
            builder.update(repro=self.repro_info.model_copy(update={"packages": packages}))
        self._notes.keep(sides.notes(finding, self.oracle))
        if finding.boundary:
            self._home.pruner.keep_boundary(f"the boundary of {self._repro.name}", self.wheels_of(finding.boundary))

    def _keep(self, finding: Finding, builder: ResultBuilder) -> str:
        """So that the answer so far outlives an interruption. Returns it."""
        self.take(finding, builder)
        builder.take_runs(self.oracle)
        return builder.save(Runs(self._home.database)).message

    def _machine(self, candidate: Candidate) -> MachineInfo:
        build, collect_env = candidate.build, None
        with suppress(CancelledError, MachineError, UnusableBuildError):
            collect_env = self._runner.describe(candidate)
        return MachineInfo(
            runtime=self._executor.runtime_name,
            device=self._device,
            variant=build.variant,
            python=build.python,
            image=self._executor.interpreter(build.python).image,
            collect_env=collect_env,
        )

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A failure here never costs the answer that is already known."""
        try:
            yield
        except CancelledError:
            self._notes.add(f"{what} stopped, because the budget ran out.")
        except (MachineError, UnusableBuildError, OSError) as error:
            self._notes.add(f"{what} stopped: {error}")


def _requirements(repro: Repro) -> tuple[str, ...]:
    """With what the repro plainly needs and may not have listed."""
    runs_pytest = any(re.search(r"(?<!\S)pytest(?!\S)", stage.command or "") for stage in repro.stages)
    return (*repro.requirements, *["pip"] * bool(repro.setup), *["pytest"] * runs_pytest)
