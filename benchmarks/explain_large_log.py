"""Time and memory of `bisect explain` on large logs of several shapes, beside a plain loop over their lines.

Each shape is run at a quarter of the size too: linear reading takes at most four times as long for the whole.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    step()\n{}\n'
NEEDLE = "\n\n" + TRACEBACK.format("ValueError: the needle") + "\n\n"
LETTERS = str.maketrans("0123456789", "ghijklmnop")
SHAPES: dict[str, Callable[[int], str]] = {
    "CI output": lambda n: f"2024-05-01T10:00:00.{n % 10**7:07}Z \x1b[32mstep {n}\x1b[0m loss 0.{n} ✓\n",
    "one line": lambda n: f"{n} " * 20,
    "empty lines": lambda n: "\n" * 200,
    "repeated tracebacks": lambda n: TRACEBACK.format(f"OSError: try {n} failed"),
    "distinct tracebacks": lambda n: TRACEBACK.format(f"OSError: no {str(n).translate(LETTERS)}"),
    "error lines": lambda n: f"KeyError: {n}\n",
}
LINE_LOOP = "import sys\nfor line in open(sys.argv[1], encoding='utf-8'): 'Traceback' in line"


def write_log(path: Path, shape: Callable[[int], str], size: int) -> None:
    numbers = itertools.count()
    with path.open("wb") as log:
        for end, text in ((size // 2, NEEDLE), (size, "")):
            while log.tell() < end:
                log.write("".join(map(shape, itertools.islice(numbers, 1000))).encode())
            log.write(text.encode())


def measure(*args: str) -> tuple[float, float, float, bytes]:
    """Seconds on the clock and on the CPU, peak megabytes, and the output."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *args], stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    size = parser.parse_args().megabytes * 10**6
    print("| log | seconds | CPU seconds | peak MB | CPU / line loop | CPU / quarter size | finds the needle |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        explain = ("-m", "bisector", "explain", "--json", str(path))
        for name, shape in SHAPES.items():
            write_log(path, shape, size // 4)
            quarter = measure(*explain)[1]
            write_log(path, shape, size)
            seconds, cpu, peak, output = measure(*explain)
            loop = measure("-c", LINE_LOOP, str(path))[1]
            found = any(failure["message"] == "the needle" for failure in json.loads(output)["failures"])
            figures = f"{seconds:.1f} | {cpu:.1f} | {peak:.0f} | {cpu / loop:.1f} | {cpu / quarter:.1f}"
            print(f"| {name} | {figures} | {'yes' if found else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
