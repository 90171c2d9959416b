"""Start a sandbox as a child of this process, for the runtimes that have no engine."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from bisector.envs.workspace import OWNER_VARIABLE, remove_marked
from bisector.model.cancel import Cancel


def output_of(argv: Sequence[str], variables: Mapping[str, str], mark: str, limit: float | None, cancel: Cancel) -> str:
    """Run to the end, or for `limit` seconds. If it is killed, what bears its `mark` is removed."""
    with subprocess.Popen(
        argv,
        env={**variables, OWNER_VARIABLE: mark},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,  # Ctrl-C goes to us alone, and we stop it in good order
    ) as process:
        try:
            with cancel.waking(process.terminate):
                return process.communicate(timeout=limit)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return "it ran past its time limit"
        finally:
            _stop(process)
            if process.returncode < 0:  # the supervisor was killed, and could not clean up
                remove_marked(mark)


def on_this_terminal(argv: Sequence[str], variables: Mapping[str, str]) -> int:
    terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's
    try:
        return subprocess.run(argv, env={**variables, **terminal}, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, before)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()  # the supervisor takes its descendants with it
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
