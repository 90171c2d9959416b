"""The contenders of the speed benchmarks: the loop that people write, and `bisect run`. Each starts cold."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from bisector.index import pip_config
from bisector.repro import Repro

# Settings that users do not have would skew one side or the other.
_DROPPED = ("PYTHONDONTWRITEBYTECODE", "PIP_FIND_LINKS", "PIP_CONSTRAINT", "BISECT_CACHE_SIZE")


@dataclass(frozen=True)
class Timing:
    seconds: float
    first_bad: str
    runs: int  # experiments included
    functions: Sequence[object] = ()


def variables(**more: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    index = pip_config.index_url()
    return kept | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index, "UV_DEFAULT_INDEX": index, **more}


@contextmanager
def scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="benchmark-"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        os.sync()  # or the next contender pays for these writes


def uv_loop(builds: dict[str, str], repro: Repro) -> Timing:
    """One venv; check both ends, then halve. `builds` maps each version, oldest first, to its requirement."""
    (stage,) = repro.stages
    versions, started, runs = list(builds), time.monotonic(), 0
    with scratch() as folder:
        python = str(folder / "venv/bin/python")
        env = variables(UV_CACHE_DIR=str(folder / "cache"), REPRO_DEVICE="cpu")
        uv = [find_uv_bin(), "--quiet"]
        install = [*uv, "pip", "install", "--python", python]
        subprocess.run([*uv, "venv", "--python", sys.executable, str(folder / "venv")], env=env, check=True)
        torchrun = ["-m", "torch.distributed.run", f"--nproc_per_node={stage.nproc}", "--master_addr=127.0.0.1"]
        launch = [
            python,
            *(torchrun if stage.launcher == "torchrun" else []),
            str(repro.path.parent / str(stage.script)),
        ]

        def fails(position: int) -> bool:
            nonlocal runs
            runs += 1
            subprocess.run([*install, builds[versions[position]], "numpy<2"], env=env, check=True)
            return subprocess.run(launch, env=env, cwd=folder, capture_output=True, check=False).returncode != 0

        good, bad = 0, len(versions) - 1
        if not fails(bad) or fails(good):
            sys.exit("The ends are not as the repro says.")
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if fails(middle) else (middle, bad)
        return Timing(time.monotonic() - started, versions[bad], runs)


def bisect_run(home: Path, repro: Repro, arguments: Sequence[str]) -> Timing:
    argv = [sys.executable, "-m", "bisector", "run", str(repro.path), "--json", "--home", str(home), "--device=cpu"]
    started = time.monotonic()
    argv += ["--runtime=local", *arguments]
    ran = subprocess.run(argv, env=variables(), stdout=subprocess.PIPE, check=False)
    if ran.returncode:
        sys.exit(ran.stdout.decode())
    result = json.loads(ran.stdout)
    runs = sum(not probe["cached"] for probe in result["probes"] + result["experiments"])
    functions = result["cause"]["functions"] if result["cause"] else ()
    return Timing(time.monotonic() - started, result["after"]["version"], runs, functions)
