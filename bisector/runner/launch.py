"""Hand one job to the supervisor inside a runtime, and read back what happened."""

import dataclasses
import json
import os
import shlex
import shutil
import statistics
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bisector.envs.interpreter import Interpreter
from bisector.envs.workspace import Workspace
from bisector.model.cancel import Cancel
from bisector.model.errors import MachineError, says_disk_full
from bisector.model.observation import RunOutput
from bisector.model.redaction import Redactor
from bisector.runner.echo import following
from bisector.runner.runtimes import Confinement, Runtime, SandboxLostError

NOT_THE_REPRO = {"BISECT_NOT_THE_REPRO": "1"}  # for a job whose first process only checks or launches
# Not through PYTHONPATH, which a repro may set for itself. A child with variables of its own takes its parent's.
_START_HOOK = """
import os, sys
if "BISECT_HOOK" not in os.environ:
    try:
        with open(f"/proc/{os.getppid()}/environ", "rb") as file:
            theirs = dict(entry.partition("=")[::2] for entry in os.fsdecode(file.read()).split(chr(0)))
    except OSError:
        theirs = {}
    theirs.pop("BISECT_NOT_THE_REPRO", None)
    if "BISECT_HOOK" in theirs:
        os.environ.update({name: value for name, value in theirs.items() if name.startswith("BISECT_")})
if "BISECT_HOOK" in os.environ:
    sys.path.append(os.environ["BISECT_HOOK"])
    import bisect_watch
    sys.path.remove(os.environ["BISECT_HOOK"])
"""
_GRACE = 60.0  # for the supervisor to start, take stacks and clean up


@dataclass(frozen=True)
class Job:
    interpreter: Interpreter
    argv: Sequence[str]
    cwd: Path
    timeout: float
    confinement: Confinement
    path: Sequence[Path] = ()  # put before the sandbox's own PATH
    variables: Mapping[str, str] = field(default_factory=dict)
    ranks: int = 0  # how many get a log of their own
    aliases: Mapping[str, str] = field(default_factory=dict)  # paths of this machine, and their names in logs
    stdout_limit: int = 0  # if not 0, stdout is also kept apart from the logs, up to so many bytes
    raw_stdout: bool = False  # it is data, which masking would damage; whoever reads it must tidy its texts
    shown_as: str | None = None  # its output is shown as it comes, under this label
    group: Mapping[str, Any] | None = None  # how it keeps in step with the stage's other nodes


@dataclass(frozen=True)
class Finished:
    output: RunOutput
    seconds: float
    metrics: dict[str, float]
    modules: tuple[str, ...]  # files below site-packages that it imported
    other_modules: tuple[str, ...]  # and those from elsewhere on the machine
    origins: tuple[tuple[str, str], ...]  # the receipt: each watched package that it imported, and from which file
    torch_versions: tuple[str, ...]  # as its processes imported it
    trace: tuple[str, ...] = ()  # the lines that the tracer wrote
    stdout: Mapping[str, str | None] = field(default_factory=dict)  # of "main" and each rank; None if it is too long
    started_at: float = 0.0  # by the wall clock, which nodes share
    local_ranks: int = 0  # how many it started
    group_rank: int | None = None  # the number that torchrun gave its node
    is_split: bool = False  # its nodes each started a world of their own
    was_stopped: bool = False  # because another node had failed


class Launcher:
    def __init__(self, runtime: Runtime, workspace: Workspace, note: Callable[[str], None] | None = None) -> None:
        self._note = note
        self._runtime = runtime
        self._workspace = workspace
        # A copy, because a sibling container can only mount what lies under the home.
        self.agent = workspace.root / "agent"
        shutil.copytree(Path(__file__).parent / "agent", self.agent, ignore=shutil.ignore_patterns("__*"))
        self._hook = self.agent / "hook"
        self._hook.mkdir()
        (self.agent / "watch.py").rename(self._hook / "bisect_watch.py")
        (self.agent / "trace.py").rename(self._hook / "bisect_trace.py")

    def run(self, job: Job, cancel: Cancel) -> Finished:
        return self.run_together([job], cancel)[0]

    def run_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Finished]:
        """At the same time, each with a supervisor of its own, and all in the first one's sandbox."""
        cancel.check()
        first = jobs[0]
        with ExitStack() as stack:
            folders = {stack.enter_context(self._workspace.folder()): job for job in jobs}
            files = [str(self._write_job(job, folder)) for folder, job in folders.items()]
            argv = [first.interpreter.path, "-E", "-S", str(self.agent / "supervise.py"), *files]
            confinement = self._confinement(first, *folders)
            for folder, job in folders.items():
                if job.shown_as:
                    stack.enter_context(following(folder / "echo", partial(self._show, job)))
            printed = self._runtime.execute(first.interpreter, argv, confinement, first.timeout + _GRACE, cancel)
            cancel.check()
            try:
                reports = [(json.loads((folder / "report.json").read_text()), job) for folder, job in folders.items()]
                return [_finished(report, job, self._workspace.root) for report, job in reports]
            except (FileNotFoundError, ValueError):
                raise _lost(printed, self._workspace.root) from None

    def _write_job(self, job: Job, folder: Path) -> Path:
        request = {
            "argv": list(job.argv),
            "cwd": str(job.cwd),
            "path": list(map(str, job.path)),
            "variables": {**self._variables(job, folder / "home"), "BISECT_HOOK": str(self._hook)},
            "timeout": job.timeout,
            "stdout_limit": job.stdout_limit,
            "ranks": 0 if "LOCAL_RANK" in job.variables else job.ranks,
            "secrets": list(job.confinement.secrets),
            "owner_lock": str(self._workspace.owner_lock),
            "report": str(folder / "report.json"),
            "echo": job.shown_as and str(folder / "echo"),
            "group": job.group,
        }
        (folder / "job.json").write_text(json.dumps(request))
        return folder / "job.json"

    def shell(self, job: Job) -> int:
        with self._workspace.folder() as folder:
            exports = [f"export {shlex.quote(f'{k}={v}')}" for k, v in self._variables(job, folder / "home").items()]
            lines = [
                *exports,
                f"export PATH={shlex.quote(os.pathsep.join(map(str, job.path)))}:$PATH",
                f"cd {shlex.quote(str(job.cwd))}",
                "command -v bash >/dev/null && exec bash --norc; exec sh",
            ]
            argv = ["/bin/sh", "-c", "\n".join(lines)]
            return self._runtime.interact(job.interpreter, argv, self._confinement(job, folder))

    def _show(self, job: Job, lines: Iterable[str]) -> None:
        assert self._note
        tidy = tidier(job)
        self._note("\n".join(f"  {job.shown_as} | {tidy(line)}" for line in lines))

    def _confinement(self, job: Job, *folders: Path) -> Confinement:
        return dataclasses.replace(
            job.confinement,
            readable=(*job.confinement.readable, self.agent, self._workspace.owner_lock.parent),
            writable=(*job.confinement.writable, *folders),
        )

    @staticmethod
    def _variables(job: Job, home: Path) -> dict[str, str]:
        home.mkdir()
        return {
            "HOME": str(home),
            "USER": "repro",  # the caller's uid has no name in a container, and torch asks for one
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            **job.variables,
        }


def install_hook(site_packages: Path) -> None:
    if not (site_packages / "bisect_watch.pth").exists():
        draft = site_packages / f"{uuid.uuid4().hex}.draft"
        draft.write_text(f"import sys; exec({_START_HOOK!r}, {{}})\n")  # a .pth file runs one line
        draft.replace(site_packages / "bisect_watch.pth")


def tidier(job: Job) -> Callable[[str], str]:
    redactor = Redactor(job.confinement.secrets.values())

    def tidy(text: str) -> str:
        for path in sorted(job.aliases, key=len, reverse=True):
            text = text.replace(path, job.aliases[path])
        return redactor.text(text)

    return tidy


def _finished(report: dict[str, Any], job: Job, workspace: Path) -> Finished:
    tidy = tidier(job)
    logs = {name: tidy(text) for name, text in report["logs"].items()}
    last_rank = max((int(name) for name, text in logs.items() if text and name.isdigit()), default=-1)
    output = RunOutput(
        exit_code=report["exit_code"],
        main_log=logs["main"],
        rank_logs={rank: logs[str(rank)] for rank in range(last_rank + 1)},
        first_error_at={int(k): at for k, at in report["first_error_at"].items() if k.isdigit() and at is not None},
        timed_out_after=job.timeout if report["timed_out"] else None,
        stacks={name: tidy(text) for name, text in report["stacks"].items()},
    )
    samples: dict[str, list[float]] = {}
    for name, value in report["metrics"]:
        samples.setdefault(name, []).append(value)
    metrics = {name: statistics.median(values) for name, values in samples.items()}
    built_in = {name: report[name] for name in ("seconds", "peak_rss_mb")}
    ours = (*job.aliases, str(workspace), tempfile.gettempdir() + "/bisect-")
    inside = [path for path in report["modules"] if path.startswith(ours)]
    return Finished(
        output,
        report["seconds"],
        built_in | metrics,
        modules=tuple(path.rpartition("site-packages/")[2] for path in inside if "site-packages/" in path),
        other_modules=tuple(path for path in report["modules"] if path.startswith("/") and not path.startswith(ours)),
        origins=tuple((line.partition(" ")[0], tidy(line.partition(" ")[2])) for line in report["origins"]),
        torch_versions=tuple(report["torch_versions"]),
        started_at=report["started_at"],
        local_ranks=report["local_ranks"],
        group_rank=max((int(text) for text in report["group_ranks"] if text.isdecimal()), default=None),
        was_stopped=report["was_stopped"],
        trace=tuple(report["trace"]),
        stdout={name: text if job.raw_stdout else text and tidy(text) for name, text in report["stdout"].items()},
    )


def _lost(printed: str, folder: Path) -> MachineError:
    if says_disk_full(printed):
        return MachineError.disk_full(folder)
    last_words = " ".join(printed.strip().splitlines()[-1:]) or "it was killed"
    return SandboxLostError(
        f"The sandbox ended without a result ({last_words[:300]}). Check that the machine has memory to spare and "
        "that the engine is running, then run the command again."
    )
