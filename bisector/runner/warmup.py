"""Give an environment its bytecode before a time limit counts, and check that it imports its own build."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from bisector.envs.bytecode import BytecodePool
from bisector.envs.lock import Lock
from bisector.envs.venv import Venv
from bisector.envs.workspace import Workspace
from bisector.index.wheel_cache import CacheLayout
from bisector.machine import Accelerators
from bisector.model.cancel import Cancel
from bisector.model.errors import UnusableBuildError
from bisector.model.observation import RunOutput
from bisector.projects.torch.launch import is_version_of
from bisector.runner.launch import NOT_THE_REPRO, Finished, Job, Launcher
from bisector.runner.runtimes import Confinement
from bisector.store.locks import file_lock

_PATIENCE = 600.0


class NotReadyError(UnusableBuildError):
    """A step before the repro failed, and left output that says why."""

    def __init__(self, step: str, output: RunOutput, *, lasting: bool) -> None:
        super().__init__(step)
        self.output = output
        self.lasting = lasting  # trying again in a later command would give the same


class Warmup:
    def __init__(self, launcher: Launcher, workspace: Workspace, layout: CacheLayout, venv: Venv, module: str) -> None:
        self._launcher = launcher
        self._workspace = workspace
        self._layout = layout
        self._module = module
        self._imports = f"import {module}"  # the name under which the pool lists what that loads
        self._venv = venv
        self._checked = venv.root / "checked"
        self._pool = BytecodePool(layout.bytecode, venv.interpreter)

    def warm(self, lock: Lock, repro_name: str, cancel: Cancel, *, may_check_later: bool) -> None:
        """With `may_check_later`, the caller must pass its first run to `check_run`, which saves an import of torch."""
        # The first build compiles nearly everything. Others wait for that, and do not repeat it.
        first_import = self._layout.lock_file("first-import")
        with nullcontext() if self._pool.wanted(self._imports) else file_lock(first_import, cancel):
            if not (self._checked.exists() or (may_check_later and self._pool.wanted(self._imports))):
                self._check(lock, repro_name, cancel)
                return
        self._compile(self._wanted(repro_name), cancel)

    def check_run(self, lock: Lock, repro_name: str, run: Finished, cancel: Cancel) -> bool:
        """Raises unless the environment imports its own build. Returns whether the run counts."""
        if self._checked.exists():
            return True
        if f"{self._module}/__init__.py" in run.modules and not _other_torch(lock, run):
            self._checked.touch()
        else:
            self._check(lock, repro_name, cancel)
        return run.output.timed_out_after is None  # a slow first import must never pass for a hang

    def learn(self, repro_name: str, modules: Iterable[str], cancel: Cancel) -> None:
        """After a run: what it imported will be wanted on every other build."""
        if new := set(modules) - self._pool.wanted(repro_name):
            self._pool.want(repro_name, new)
            self._compile(new, cancel)

    def link_overlay(self, site: Path, repro_name: str) -> None:
        self._pool.link(site, self._wanted(repro_name))

    def check_gpus(self, gpus: Accelerators, env: Mapping[str, str], cancel: Cancel) -> None:
        """Of the repro's `env`, it takes what a machine may need for NCCL to work at all."""
        nccl = {"NCCL_SOCKET_IFNAME": "lo"} | {name: value for name, value in env.items() if name.startswith("NCCL_")}
        finished = self._run(cancel, gpus=gpus, variables=nccl)
        if finished.output.exit_code != 0:
            what = "a kernel and an all-reduce" if len(gpus.gpus) > 1 else "a kernel"
            raise NotReadyError(f"it cannot run {what} on the GPUs", finished.output, lasting=False)

    def collect_env(self, gpus: Accelerators, cancel: Cancel) -> str | None:
        job = self._job(
            [str(self._launcher.agent / "describe.py")],
            self._venv.root,
            Confinement((self._venv.root,), gpus=gpus),
        )
        output = self._launcher.run(job, cancel).output
        return output.main_log[max(output.main_log.find("PyTorch version"), 0) :] if output.exit_code == 0 else None

    def _check(self, lock: Lock, repro_name: str, cancel: Cancel) -> None:
        lacking = self._pool.link(self._venv.site, self._wanted(repro_name))
        finished = self._run(cancel, check=True, to_compile=lacking)
        if finished.output.exit_code != 0:
            raise NotReadyError(
                f"`import {self._module}` fails", finished.output, lasting=finished.output.timed_out_after is None
            )
        if other := _other_torch(lock, finished):
            raise UnusableBuildError(other)
        self._pool.want(self._imports, finished.modules)
        self._pool.link(self._venv.site, {*lacking, *finished.modules})
        self._checked.touch()

    def _wanted(self, repro_name: str) -> set[str]:
        return self._pool.wanted(self._imports) | self._pool.wanted(repro_name)

    def _compile(self, modules: set[str], cancel: Cancel) -> None:
        if lacking := self._pool.link(self._venv.site, modules):
            self._run(cancel, to_compile=lacking)
            self._pool.link(self._venv.site, lacking)

    def _run(
        self,
        cancel: Cancel,
        *,
        check: bool = False,
        to_compile: Sequence[str] = (),
        gpus: Accelerators | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Finished:
        gpus = gpus or Accelerators()
        request = {
            "check": self._module if check else None,
            "compile": [str(self._venv.site / each) for each in to_compile],
            "gpus": len(gpus.gpus),
        }
        with self._workspace.folder() as folder:
            (folder / "request.json").write_text(json.dumps(request))
            arguments = [str(self._launcher.agent / "warm.py"), str(folder / "request.json"), str(folder)]
            job = self._job(arguments, folder, Confinement((self._venv.root,), (folder,), gpus=gpus))
            finished = self._launcher.run(replace(job, variables={**job.variables, **(variables or {})}), cancel)
            if finished.output.exit_code == 0:  # else its bytecode may be half written
                self._pool.take(folder)
            return finished

    def _job(self, arguments: list[str], cwd: Path, confinement: Confinement) -> Job:
        return Job(
            self._venv.interpreter,
            [str(self._venv.python), *arguments],
            cwd,
            _PATIENCE,
            confinement,
            path=[self._venv.bin],
            variables=NOT_THE_REPRO,
            aliases={str(self._venv.root): "/venv", str(self._launcher.agent): "/bisect"},
        )


def _other_torch(lock: Lock, finished: Finished) -> str | None:
    for imported in finished.torch_versions or [""] * (lock.package == "torch"):
        if lock.torch and not is_version_of(lock.torch.filename, imported):
            return f"its torch.__version__ is {imported[:60]!r}, not {lock.torch.version}"
    return None
