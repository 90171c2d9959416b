"""Check the things that a bisection needs from this machine."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bisector.flow import Bisection, Options, look_up
from bisector.github.transport import configured_token
from bisector.index.catalog import Nightlies
from bisector.index.indexes import Index, PackageIndex
from bisector.index.names import ANY_VARIANT
from bisector.machine import detect_accelerators
from bisector.model.build import BuildSpec, Candidate
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, MachineError
from bisector.model.events import Notes
from bisector.model.redaction import without_credentials
from bisector.model.units import format_size
from bisector.projects.torch import Torch
from bisector.projects.torch.history import KNOWN_PYTHONS
from bisector.projects.torch.variants import current_variants, why_no_current_nightly, why_unsuitable
from bisector.report.text import counted
from bisector.repro import load_repro
from bisector.runner.agent import collective
from bisector.runner.home import Home
from bisector.runner.launch import Job, Launcher
from bisector.runner.resources import Resources
from bisector.runner.runtimes import Confinement
from bisector.runner.runtimes.local import OWN_PYTHON
from bisector.store.file_systems import shared_file_system
from bisector.timelines.ends import find_one

_ROOM_FOR_A_BISECTION = 15 * 2**30  # of releases with their CUDA libraries

State = Literal["ok", "warning", "failed"]
_Checked = tuple[State, str]


@dataclass(frozen=True)
class Diagnostic:
    name: str
    state: State
    detail: str


def check_machine(home: Home) -> list[Diagnostic]:
    """`failed` stops every bisection; a `warning` only some."""
    torch = Torch(home.settings, home.http, home.wheels, home.note)
    checks: list[tuple[str, Callable[[], _Checked], State]] = [
        ("runtime", lambda: _runtime(home), "failed"),
        ("GPUs", lambda: _gpus(torch.nightlies), "warning"),
        ("disk", lambda: _disk(home), "failed"),
        ("database", lambda: _database(home), "failed"),
        ("nightlies", lambda: _index(torch.nightlies.index), "warning"),
        ("releases", lambda: _index(torch.releases.index), "warning"),
        ("packages", lambda: _packages(home), "warning"),
        ("repository", lambda: _repository(home.settings.pytorch_repo), "warning"),
        ("GitHub", _github, "warning"),
    ]
    results = []
    for name, check, on_error in checks:
        try:
            results.append(Diagnostic(name, *check()))
        except BisectError as error:
            results.append(Diagnostic(name, on_error, str(error)))
    return results


def check_run(resources: Resources, spec: BuildSpec, nnodes: int) -> Diagnostic:
    """Install a build, and run an all-reduce as any repro is run: on every GPU, or else on two CPU ranks."""
    gpus = len(resources.executor.accelerators.gpus) // (1 if resources.executor.is_cluster else nnodes)
    keys = {"nproc": gpus or 2, "nnodes": nnodes, "device": "cuda" if gpus else "cpu", "timeout": 180}
    repro, notes = load_repro(collective.__file__, keys), Notes(resources.home.listener)
    try:
        build, finder = look_up(resources, repro, notes, lambda finder: find_one(finder, spec), "try")
        with Bisection(resources, repro, Options(fresh=True), finder, [build]) as bisection:
            (run,) = bisection.oracle.observe([Candidate(build)])
            trouble = bisection.oracle.criterion.detail(run.observation)
    except MachineError as error:
        return Diagnostic("real run", "failed", str(error))
    ranks = counted(nnodes * gpus, "GPU") if gpus else f"{2 * nnodes} CPU ranks"
    what = f"an all-reduce over {ranks} with {build.version}, in the {resources.executor.runtime_name} runtime"
    if run.observation.outcome != "passed":
        return Diagnostic("real run", "failed", f"{what}: {trouble}")
    return Diagnostic("real run", "ok", what)


def _runtime(home: Home) -> _Checked:
    runtime = home.open_runtime()
    pythons = [python for python in KNOWN_PYTHONS if runtime.has_python(python)]
    interpreter = runtime.interpreter(OWN_PYTHON if OWN_PYTHON in pythons or not pythons else pythons[-1])
    job = Job(interpreter, [interpreter.path, "-c", "import ctypes"], Path("/"), 60, Confinement())
    output = Launcher(runtime, home.workspace).run(job, Cancel()).output
    if output.exit_code:
        raise MachineError(f"A trial job failed in the {runtime.name} runtime: {output.main_log[-300:]}")
    where = f"{runtime.name}, image {interpreter.image}" if interpreter.image else "local (no isolation)"
    return "ok", f"{where}; Python {', '.join(pythons)}"


def _gpus(nightlies: Nightlies) -> _Checked:
    found = detect_accelerators()
    if found.trouble:
        return "failed", f"{found.trouble}. Only repros with `device: cpu` can run until that is fixed."
    if not found.gpus:
        return "warning", "None is visible: repros run on the CPU, and those with `device: cuda` cannot run."
    suitable = []
    with suppress(MachineError):  # the check of the index tells of that
        if reason := why_no_current_nightly(nightlies, found):
            return "warning", f"{len(found.gpus)} x {found.identity}. {reason}"
        suitable = [each for each in current_variants(nightlies, found) if why_unsuitable(each, found) is None]
    current = f"; current nightlies that suit: {', '.join(suitable)}" if suitable else ""
    return "ok", f"{len(found.gpus)} x {found.identity}{current}"


def _disk(home: Home) -> _Checked:
    free = shutil.disk_usage(home.layout.root).free
    detail = f"{format_size(free)} free for {home.layout.root}, whose limit is {format_size(home.pruner.limit)}"
    if free < _ROOM_FOR_A_BISECTION:
        return "warning", f"{detail}. A release takes up to 5 GB: free some space, or use another --home."
    return "ok", detail


def _database(home: Home) -> _Checked:
    home.database.verify()
    if (mount := shared_file_system(home.database.path)) and mount.local_locks:
        return "warning", (
            f"{home.database.path} is on {mount.kind} mounted with {mount.local_locks}, so other machines do not see "
            "its locks. Run bisect on one machine only, or give each its own --home."
        )
    return "ok", str(home.database.path)


def _index(index: Index) -> _Checked:
    if index.name == "none":
        return "ok", "turned off"
    versions = {offer.name.public for variant in index.covering_variants() for offer in index.wheels("torch", variant)}
    return "ok" if versions else "warning", f"{len(versions)} listed on {index.name}"


def _packages(home: Home) -> _Checked:
    if PackageIndex(home.http).wheels("numpy", ANY_VARIANT):
        return "ok", "the package index answers"
    return "warning", "The package index has no numpy, which every environment gets. Check pip's index-url."


def _repository(source: str) -> _Checked:
    if source == "none":
        return "ok", "turned off: causes are narrowed to lines, but no commit is named"
    if shutil.which("git") is None:
        return "warning", "git is not installed, so causes are narrowed to lines, but no commit is named."
    if source.startswith("/") and not Path(source).is_dir():
        return "warning", f"{source} does not exist. Correct --pytorch-repo."
    return "ok", f"{without_credentials(source)} (asked only when a boundary is found)"


def _github() -> _Checked:
    return "ok", "a token is set" if configured_token() else "no token, which only posting needs (GITHUB_TOKEN)"
