"""Run one job: keep its time limit, collect a log per rank, leave no process behind, and write what happened.

It writes nothing if it is told to stop or if its owner dies, so an interrupted run can never pass for a result.
"""

from __future__ import annotations

import fcntl
import glob
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisector.runner.agent import capture, group, processes
else:
    import capture
    import group
    import processes

STACK_SIGNAL = signal.SIGURG  # ignored by any process that does not ask for it
MAIN = "main"
STDOUT = ".out"  # ends the name of a stream that is read apart from its log


class Supervisor:
    def __init__(self, job: dict[str, Any], folder: str) -> None:
        self._job = job
        self._folder = folder
        self._pipes = os.path.join(folder, "p")
        os.mkdir(self._pipes)
        self._streams: dict[int, str] = {}
        values = [os.environb.get(name.encode(), b"") for name in job["secrets"]]
        secrets = [part for value in values for part in value.splitlines() if part.strip()]
        self._captures = {name: capture.Capture(secrets) for name in [MAIN, *map(str, range(job["ranks"]))]}
        self._echo = capture.Echo(job["echo"], secrets) if job.get("echo") else None
        self._stdout: dict[str, bytearray] = {}
        self._started = time.monotonic()
        # Some file systems do not pass locks into a container; there the owner always looks gone.
        self._watches_owner = not _is_unlocked(job["owner_lock"])
        self._group = group.Group(job["group"]) if job["group"] else None

    def run(self) -> dict[str, Any]:
        if self._group:
            self._group.start_together()
        child, started_at = self._start(), time.time()
        try:
            timed_out = not self._wait(child)
            seconds = self._now()
            stacks = self._dump_stacks(child.pid) if timed_out else {}
            code = child.returncode
            if self._group:
                self._group.end(failed=bool(code), timed_out=timed_out)
        finally:
            processes.kill_all(child.pid)
        while self._pump(0):
            pass
        if self._echo:
            self._echo.finish()
        logs = {name: each.finish(self._now()) for name, each in self._captures.items()}
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        return {
            "exit_code": -signal.SIGKILL if code is None else code,
            "was_stopped": code is None and not timed_out,
            "started_at": started_at,
            "local_ranks": self._local_ranks(),
            "group_ranks": self._recorded("group"),
            "timed_out": timed_out,
            "seconds": seconds,
            "peak_rss_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
            "logs": logs,
            "stdout": {
                name: data.decode(errors="replace") if len(data) <= self._job["stdout_limit"] else None
                for name, data in self._stdout.items()
            },
            "first_error_at": {name: each.first_error_at for name, each in self._captures.items()},
            "metrics": [pair for each in self._captures.values() for pair in each.metrics],
            "stacks": stacks,
            "modules": self._recorded("modules"),
            "trace": self._recorded("trace"),
            "origins": self._recorded("origins"),
            "torch_versions": self._recorded("version"),
        }

    def _start(self) -> subprocess.Popen[bytes]:
        endings = [STDOUT, ""] if self._job.get("stdout_limit") else [""]
        write_ends = []
        for ending in endings:
            read_end, write_end = os.pipe()
            self._streams[read_end] = MAIN + ending
            write_ends.append(write_end)
            for rank in range(self._job["ranks"]):
                path = os.path.join(self._pipes, f"{rank}{ending}")
                os.mkfifo(path)
                self._streams[os.open(path, os.O_RDWR)] = f"{rank}{ending}"
        self._stdout = {name: bytearray() for name in self._captures if STDOUT in endings}
        variables = {
            **os.environ,
            "TMPDIR": self._folder,
            **(self._group.own_gpus() if self._group else {}),
            **self._job["variables"],
            "BISECT_PIPES": self._pipes,
            "BISECT_MAIN_PIPE": str(os.fstat(write_end).st_ino),
            "BISECT_STDOUT_PIPE": str(os.fstat(write_ends[0]).st_ino),
            "BISECT_STACK_SIGNAL": str(int(STACK_SIGNAL)),
        }
        variables["PATH"] = os.pathsep.join([*self._job["path"], variables.get("PATH", os.defpath)])
        self._started = time.monotonic()
        return subprocess.Popen(
            self._job["argv"],
            cwd=self._job["cwd"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=write_ends[0],
            stderr=write_end,
            start_new_session=True,
        )

    def _wait(self, child: subprocess.Popen[bytes]) -> bool:
        """Whether it ended in time."""
        next_look = 0.0
        while child.poll() is None and not (self._group and self._group.must_stop()):
            if self._now() > self._job["timeout"]:
                return False
            if self._watches_owner and self._now() > next_look:
                next_look = self._now() + 0.5
                if _is_unlocked(self._job["owner_lock"]):
                    sys.exit("the owner is gone")
            self._pump(0.01)
        return True

    def _pump(self, patience: float) -> bool:
        ready = select.select(list(self._streams), [], [], patience)[0]
        for stream in ready:
            chunk = os.read(stream, 2**16)
            name, is_stdout, _ = self._streams[stream].partition(STDOUT)
            self._captures[name].add(chunk, self._now())
            if is_stdout and len(self._stdout[name]) <= self._job["stdout_limit"]:
                self._stdout[name] += chunk
            if self._echo:
                self._echo.add(name, chunk)
        return bool(ready)

    def _dump_stacks(self, main_pid: int) -> dict[str, str]:
        alive = processes.descendants()
        files = {}
        for path in glob.glob(os.path.join(self._pipes, "*.stack")):
            pid, rank, _ = os.path.basename(path).split(".")
            if int(pid) in alive:
                files[f"rank {rank}" if rank else MAIN if int(pid) == main_pid else f"pid {pid}"] = path
                processes.send(int(pid), STACK_SIGNAL)
        deadline = self._now() + 3
        while self._now() < deadline and not all(map(os.path.getsize, files.values())):
            time.sleep(0.02)
        time.sleep(0.1)  # a dump is written in many small pieces
        return {name: text for name, text in ((name, _read(path)) for name, path in sorted(files.items())) if text}

    def _local_ranks(self) -> int:
        ranks = [os.path.basename(path).split(".")[1] for path in glob.glob(os.path.join(self._pipes, "*.*.stack"))]
        return max((int(rank) + 1 for rank in ranks if rank.isdigit()), default=0)

    def _recorded(self, what: str) -> list[str]:
        files = glob.glob(os.path.join(self._pipes, "*." + what))
        return sorted({line for path in files for line in _read(path, 2**23).splitlines()})

    def _now(self) -> float:
        return time.monotonic() - self._started


def _read(path: str, limit: int = 2**16) -> str:
    with open(path, errors="replace") as file:
        return file.read(limit)


def _is_unlocked(path: str) -> bool:
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass
    return True


def main(job_files: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("told to stop"))
    if len(job_files) > 1:
        group.supervise_each(__file__, job_files)
        return
    with open(job_files[0]) as file:
        job = json.load(file)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    processes.adopt_orphans()
    folder = tempfile.mkdtemp(prefix=f"bisect-{os.environ.get('BISECT_OWNER', '')}-")  # short: sockets go in it
    try:
        report = Supervisor(job, folder).run()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    with open(job["report"] + ".tmp", "w") as file:
        json.dump(report, file)
    os.replace(job["report"] + ".tmp", job["report"])


if __name__ == "__main__":
    main(sys.argv[1:])
