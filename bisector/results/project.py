"""What is said of the user's own project: what was taken, and what differs from what the user has. Pure."""

import re
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from bisector.envs.lock import Lock
from bisector.model.observation import Observation
from bisector.report.text import counted, first_few
from bisector.repro import Repro


def project_summary(repro: Repro) -> str:
    assert repro.project
    project = repro.project
    parts = [counted(len(repro.files), "file")]
    if repro.requirements:
        declared = f" from {first_few(project.declared_in)}" if project.declared_in else ""
        versions = f", at the versions of {project.versions_from}" if project.versions_from else ""
        parts.append(f"{counted(len(repro.requirements), 'requirement')}{declared}{versions}")
    return f"The project in {project.root} has {' and '.join(parts)}."


def note_on_files(repro: Repro) -> str | None:
    if not (repro.project and repro.project.left_out):
        return None
    return (
        f"Too large to copy for each run, and left out: {first_few(repro.project.left_out)}. If the command needs "
        "one, move it out of the project and give its absolute path; for a container, list that under `mounts`."
    )


def note_on_versions(repro: Repro, lock: Lock) -> str | None:
    """A version gives way where the build needs another, or where the index has none for this Python."""
    if repro.project is None:
        return None
    wanted = {name: version for name, first, version in repro.held if version and not first}
    others = [
        f"{name} {got} (not {wanted[name]})"
        for name, got in lock.packages.items()
        if name in wanted and "://" not in got and not _is_same(got, wanted[name])
    ]
    if repro.project.versions_from and not repro.python and lock.interpreter.version != repro.project.python:
        others.insert(0, f"Python {lock.interpreter.version} (not {repro.project.python})")
    if not others:
        return None
    return f"{lock.main.version} could not have all the project's versions. It has {first_few(others, 6)}."


def advice_on_what_is_missing(repro: Repro, observation: Observation, *, in_container: bool) -> str | None:
    """Where an end fails for want of something that the user's own folder or environment has."""
    if repro.project is None:
        return None
    detail = observation.detail or ""
    if re.match("its dependencies cannot be (resolved|installed)", detail):
        wheels = " Containers get wheels only: install any other package under `setup`, or use --runtime local."
        return (
            "To leave a dependency out, run `bisect init .` and write `project: {exclude: NAME}` in repro.yaml. A "
            f"private index is named in pip's settings, such as PIP_EXTRA_INDEX_URL.{wheels * in_container}"
        )
    if detail.startswith("`setup` fails") and repro.setup[0].endswith(" -e ."):
        return (
            "If the project runs without being installed, run `bisect init .` and write `project: {install: false}` "
            "in repro.yaml. --show-output shows what pip says."
        )
    said = "".join(f"{failure.type}: {failure.message}" for failure in observation.failures[:1])
    if module := re.match(r"ModuleNotFoundError: No module named '(\w+)'", said):
        return (
            f"No dependency of the project brings the module {module[1]}. Add its package to pyproject.toml or "
            "requirements.txt, or activate an environment that has it."
        )
    if file := re.search(r"No such file or directory:? ['\"]?(?:/scratch/)?([^'\"\n]+)", said):
        return (
            f"{file[1]} is not in the copy of the project, which lacks what git ignores. Run `bisect init .`, and "
            "list it in repro.yaml under `files`, or under `mounts` if it is large or lies outside the project."
        )
    return None


def _is_same(one: str, other: str) -> bool:
    with suppress(InvalidVersion):
        return Version(one.partition("+")[0]) == Version(other)
    return one == other
