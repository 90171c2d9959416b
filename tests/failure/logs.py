"""Logs for the tests: real ones from a Python child, and made-up ones in the formats of torchrun."""

import os
import subprocess
import sys
import textwrap

from bisector.failure import diagnose_run
from bisector.model.observation import RunOutput

TORCH = "/venv/lib/python3.11/site-packages/torch"
LOST_PEER = "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4242"


def run_python(folder, source, *args, name="repro.py"):
    (folder / name).write_text(textwrap.dedent(source))
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "-u", "-X", "faulthandler", *(args or [name])],
        cwd=folder,
        env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return RunOutput(done.returncode, done.stdout)


def traceback(last, code="step()", line=7, inner=("nn/functional.py", "linear", "return op(x)")):
    text = f'Traceback (most recent call last):\n  File "/repro/repro.py", line {line}, in <module>\n    {code}\n'
    if inner:
        text += f'  File "{TORCH}/{inner[0]}", line {line * 10}, in {inner[1]}\n    {inner[2]}\n'
    return f"{text}{last}\n"


def failure(last, **where):
    return diagnose_run(RunOutput(1, traceback(last, **where))).failures[0]


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def stack(line, waits_in="barrier", file="distributed/distributed_c10d.py"):
    inner = f'  File "{TORCH}/{file}", line 90 in {waits_in}\n' if waits_in else ""
    return f'Thread 0x00007f (most recent call first):\n{inner}  File "/repro/repro.py", line {line} in <module>\n'


def crash(line=5):
    return "Fatal Python error: Segmentation fault\n\n" + stack(line, None).replace("Thread", "Current thread")


def summary(codes, colon="  : "):
    """The first rank in `codes` is named as the root cause."""
    entries = [
        f"[{index}]:\n  rank{colon}{rank} (local_rank: {rank})\n  exitcode{colon}{code} (pid: {100 + rank})\n"
        for index, (rank, code) in enumerate(codes.items())
    ]
    error = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n" + "=" * 40
    body = f"{error}\nFailures:\n{''.join(entries[1:])}Root Cause (first observed failure):\n{entries[0]}"
    return f'Traceback (most recent call last):\n  File "<frozen runpy>", line 1, in _run_module_as_main\n{body}'


def headlines(diagnosis):
    return [failure.headline for failure in diagnosis.failures]
