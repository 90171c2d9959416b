"""Collect what a repro compares, from a run that passed."""

import json
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bisector.envs.lock import Lock
from bisector.envs.venv import Venv
from bisector.failure import diagnose_run
from bisector.machine import Accelerators
from bisector.model.cancel import Cancel
from bisector.model.observation import Observation
from bisector.model.output import STDOUT, Output
from bisector.repro import Stage
from bisector.runner.agent.outputs import UNWRITTEN, matching_files
from bisector.runner.launch import Finished, Launcher, tidier
from bisector.runner.observing import has_passed
from bisector.runner.rendezvous import Rendezvous, free_port
from bisector.runner.request import RunRequest
from bisector.runner.stages import RunFolders, stage_job

_LONGEST_ANSWER = 2**28
_PATIENCE = 600.0


class _UnreadableError(Exception):
    pass


def mark_unwritten(patterns: Sequence[str], scratch: Path) -> None:
    """Before a run. A file that came with the repro and is left alone would be the same on every build."""
    for pattern in patterns:
        for path in matching_files(pattern, str(scratch)):
            os.utime(path, (UNWRITTEN, UNWRITTEN), follow_symlinks=False)


def collect_outputs(
    launcher: Launcher,
    request: RunRequest,
    stages: Sequence[Finished],
    place: Callable[[Lock], Venv],
    folders: RunFolders,
    cancel: Cancel,
) -> tuple[Output, ...] | str:
    """The outputs, or why there are none. `folders` are as the last stage left them."""
    if not request.repro.compare or request.terms.traced or not has_passed(stages[-1]):
        return ()
    try:
        printed = _printed(stages) if STDOUT in request.repro.compare else []
        return (*printed, *_written(launcher, request, place(request.lock), folders, cancel))
    except _UnreadableError as error:
        return str(error)


def joined(by_node: Sequence[tuple[Output, ...] | str]) -> tuple[Output, ...] | str:
    """Nodes may each have a folder of their own, and need not all write to it."""
    found: dict[str, Output] = {}
    for node, outputs in enumerate(by_node):
        for output in () if isinstance(outputs, str) else outputs:
            if found.setdefault(output.name, output) != output:
                name = f"{output.name} on node {node}"
                found[name] = output.model_copy(update={"name": name})
    return tuple(found.values()) or by_node[0]


def with_outputs(observation: Observation, outputs: tuple[Output, ...] | str) -> Observation:
    """A run that cannot be compared is no pass."""
    if observation.outcome != "passed":
        return observation
    if isinstance(outputs, str):
        return observation.model_copy(update={"outcome": "unusable", "detail": outputs, "lasting": False})
    return observation.model_copy(update={"outputs": outputs})


def _printed(stages: Sequence[Finished]) -> list[Output]:
    texts: dict[str, str] = {}
    for number, stage in enumerate(stages, 1):
        for stream, text in stage.stdout.items():
            if text is None:
                raise _UnreadableError("it prints more than the 2 MB that can be compared. Print less, or save tensors")
            owner = f"rank {stream}" if stream.isdigit() else stream
            name = STDOUT if stream in ("main", "0") else f"{owner}'s {STDOUT}"
            name += f" in stage {number}" if len(stages) > 1 else ""
            texts[name] = texts.get(name, "") + text
    return [Output(name=name, text=text) for name, text in texts.items() if text.strip()]


def _written(launcher: Launcher, request: RunRequest, venv: Venv, folders: RunFolders, cancel: Cancel) -> list[Output]:
    patterns = [name for name in request.repro.compare if name != STDOUT]
    if not patterns:
        return []
    reader = Stage(command=shlex.join(["python", str(launcher.agent / "outputs.py"), *patterns]))
    job = stage_job(replace(request, patch={}), reader, venv, folders, Accelerators(), Rendezvous(free_port()))
    finished = launcher.run(
        replace(job, ranks=0, shown_as=None, timeout=_PATIENCE, stdout_limit=_LONGEST_ANSWER, raw_stdout=True), cancel
    )
    if finished.output.exit_code != 0 or not (printed := finished.stdout["main"]):
        reasons = [failure.headline for failure in diagnose_run(finished.output).failures]
        raise _UnreadableError(f"{', '.join(patterns)} cannot be read: {next(iter(reasons), 'there is too much')}")
    answer, tidy = json.loads(printed.splitlines()[-1]), tidier(job)
    if "trouble" in answer:
        raise _UnreadableError(tidy(answer["trouble"]))
    for output in answer["outputs"]:
        output["text"] = tidy(output["text"])
        for named in (output, *output["tensors"]):
            named["name"] = tidy(named["name"])
    return list(map(Output.model_validate, answer["outputs"]))
