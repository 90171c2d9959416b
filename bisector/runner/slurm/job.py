"""One call of srun, from the queue to its answer. However it ends, it leaves nothing in the queue."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bisector.model.cancel import Cancel
from bisector.model.errors import UnreachableError
from bisector.runner.rendezvous import post, posted
from bisector.runner.slurm import task
from bisector.runner.slurm.commands import Needs, Partition, Slurm, why_no_answer

_FIRST_LOOK, _LONGEST_PAUSE = 5.0, 60.0  # the controller is shared with the whole cluster
_TIME_TO_END = 10.0

Waiting = Callable[[float, str], None]  # is told the seconds in the queue so far, and Slurm's reason; may raise


def run_job(
    slurm: Slurm, partition: Partition, needs: Needs, work: task.Work, folder: Path, waiting: Waiting, cancel: Cancel
) -> list[task.Answer]:
    """By node. Either each has given its answer, or one has given an error. `folder` is seen by all of them."""
    name = f"bisect-{uuid.uuid4().hex[:12]}"
    post(folder, "work.0", work)
    program = [f"--chdir={folder}", sys.executable, "-P", "-m", str(__package__), str(folder)]
    with (folder / "srun.log").open("wb") as log:
        srun = subprocess.Popen(
            [*slurm.srun(name, needs, partition), *program],
            env={**slurm.variables, "PYTHONPATH": os.pathsep.join(str(Path(each).resolve()) for each in sys.path)},
            stdin=subprocess.PIPE,  # the tasks end when it closes, also if we are killed
            stdout=log,
            stderr=log,
            process_group=0,  # Ctrl-C goes to us alone, and we end it in good order
        )
    try:
        submitted, next_look, has_started = time.monotonic(), _FIRST_LOOK, False
        while srun.poll() is None:
            cancel.sleep(0.1)
            if not has_started and (waited := time.monotonic() - submitted) > next_look:
                next_look = waited + min(waited, _LONGEST_PAUSE)
                if not (has_started := bool(posted(folder, task.STARTED))):
                    with suppress(UnreachableError):
                        waiting(waited, slurm.why_waiting(name))
    finally:
        _end(srun, slurm, name, folder)
    answers: list[task.Answer] = posted(folder, task.ANSWER)
    printed = (folder / "srun.log").read_text(errors="replace")
    # srun also fails when Slurm's memory limit has killed a rank, which is the repro's own result.
    is_whole = len(answers) == needs.nodes and (srun.returncode == 0 or "Out Of Memory" in printed)
    if is_whole or any(answer.error for answer in answers):
        return answers
    raise why_no_answer(printed, has_started=bool(posted(folder, task.STARTED)))


def _end(srun: "subprocess.Popen[bytes]", slurm: Slurm, name: str, folder: Path) -> None:
    """Tasks get time to clear up. Then srun gives up its job, and if it cannot, the job is cancelled by its name."""
    assert srun.stdin
    srun.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        srun.wait(_TIME_TO_END if posted(folder, task.STARTED) else 0)
    srun.terminate()
    with suppress(subprocess.TimeoutExpired):
        srun.wait(_TIME_TO_END)
    srun.kill()
    if srun.wait() and not slurm.allocation:
        with suppress(UnreachableError):
            slurm.cancel(name)
