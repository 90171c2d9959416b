"""Check the things that a bisection needs from this machine."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bisector.index.http import without_credentials
from bisector.index.indexes import Index
from bisector.index.names import ANY_VARIANT
from bisector.machine import detect_accelerators
from bisector.model.cancel import Cancel
from bisector.model.errors import BisectError, MachineError
from bisector.model.units import format_size
from bisector.projects.torch.history import KNOWN_PYTHONS, KNOWN_VARIANTS
from bisector.runner.home import Home
from bisector.runner.launch import Job
from bisector.runner.runtimes import Confinement
from bisector.runner.runtimes.local import OWN_PYTHON

_ROOM_FOR_A_BISECTION = 15 * 2**30  # of releases with their CUDA libraries

State = Literal["ok", "warning", "failed"]
Answer = tuple[State, str]


@dataclass(frozen=True)
class Check:
    name: str
    state: State
    detail: str


def check_machine(depot: Home) -> list[Check]:
    """`failed` stops every bisection; a `warning` only some."""
    checks: list[tuple[str, Callable[[], Answer], State]] = [
        ("runtime", lambda: _runtime(depot), "failed"),
        ("GPUs", _gpus, "warning"),
        ("disk", lambda: _disk(depot), "failed"),
        ("database", lambda: _database(depot), "failed"),
        ("nightlies", lambda: _index(depot.sources.nightlies.index), "warning"),
        ("releases", lambda: _index(depot.sources.releases.index), "warning"),
        ("packages", lambda: _packages(depot), "warning"),
        ("repository", lambda: _repository(depot.settings.pytorch_repo), "warning"),
        ("GitHub", _github, "warning"),
    ]
    results = []
    for name, check, on_error in checks:
        try:
            results.append(Check(name, *check()))
        except BisectError as error:
            results.append(Check(name, on_error, str(error)))
    return results


def _runtime(depot: Home) -> Answer:
    runtime = depot.runtime
    pythons = [python for python in KNOWN_PYTHONS if runtime.has_python(python)]
    interpreter = runtime.interpreter(OWN_PYTHON if OWN_PYTHON in pythons or not pythons else pythons[-1])
    job = Job(interpreter, [interpreter.path, "-c", "import ctypes"], Path("/"), 60, Confinement())
    output = depot.launcher.run(job, Cancel()).output
    if output.exit_code:
        raise MachineError(f"A trial job failed in the {runtime.name} runtime: {output.main_log[-300:]}")
    where = f"docker, image {interpreter.image}" if interpreter.image else "local (no isolation)"
    return "ok", f"{where}; Python {', '.join(pythons)}"


def _gpus() -> Answer:
    found = detect_accelerators()
    if not found.gpus:
        return "warning", "None is visible: repros run on the CPU, and those with `device: cuda` cannot run."
    suitable = [variant for variant in KNOWN_VARIANTS if found.unsuitable(variant) is None]
    return "ok", f"{len(found.gpus)} x {found.identity}; suits {', '.join(suitable) or 'no known variant'}"


def _disk(depot: Home) -> Answer:
    free = shutil.disk_usage(depot.layout.root).free
    detail = f"{format_size(free)} free for {depot.layout.root}, whose limit is {format_size(depot.pruner.limit)}"
    if free < _ROOM_FOR_A_BISECTION:
        return "warning", f"{detail}. A release takes up to 5 GB: free some space, or use another --home."
    return "ok", detail


def _database(depot: Home) -> Answer:
    depot.database.verify()
    return "ok", str(depot.database.path)


def _index(index: Index) -> Answer:
    if index.name == "none":
        return "ok", "turned off"
    variants = ["cpu"] if index.hides_old_files else index.variants(discover=False)
    versions = {offer.name.public for variant in variants for offer in index.wheels("torch", variant)}
    return "ok" if versions else "warning", f"{len(versions)} listed on {index.name}"


def _packages(depot: Home) -> Answer:
    if depot.sources.packages.wheels("numpy", ANY_VARIANT):
        return "ok", "the package index answers"
    return "warning", "The package index has no numpy, which every environment gets. Check pip's index-url."


def _repository(source: str) -> Answer:
    if source == "none":
        return "ok", "turned off: causes are narrowed to files, not commits"
    if shutil.which("git") is None:
        return "warning", "git is not installed, so causes are narrowed to files, not commits."
    if source.startswith("/") and not Path(source).is_dir():
        return "warning", f"{source} does not exist. Mend --pytorch-repo."
    return "ok", f"{without_credentials(source)} (asked only when a boundary is found)"


def _github() -> Answer:
    has_token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    return "ok", "a token is set" if has_token else "no token, which only posting needs (GITHUB_TOKEN)"
