"""What the command costs by itself: `--help` beside a bare Python, and a huge index page beside a small one."""

import datetime as dt
import functools
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.loops import scratch, variables

_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64", "macosx_14_0_arm64", "linux_s390x")
_PYTHONS = ("cp310", "cp311", "cp312", "cp313", "cp314", "cp315")


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def measure(name: str, argv: list[str], against: float | None = None) -> float:
    times, peak = [], 0
    for _ in range(5):
        started = time.monotonic()
        process = subprocess.Popen([sys.executable, *argv], env=variables(), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        times.append(time.monotonic() - started)
        peak = max(peak, usage.ru_maxrss // 1024)
    seconds = statistics.median(times)
    print(f"| {name} | {seconds:.2f} | {peak} | {f'{seconds / against:.1f}' if against else ''} |", flush=True)
    return seconds


def links(count: int) -> Iterator[str]:
    for number in range(count):
        day = dt.date(2026, 1, 1) - dt.timedelta(days=number // 30)
        python = _PYTHONS[number % 6]
        name = f"torch-2.9.0.dev{day:%Y%m%d}+cpu-{python}-{python}-{_PLATFORMS[number % 5]}.whl"
        metadata = f'"sha256={number:064x}"'
        yield (
            f'<a href="/whl/nightly/cpu/{name.replace("+", "%2B")}" data-dist-info-metadata={metadata} '
            f'data-core-metadata={metadata} data-upload-time="{day}T09:00:00Z">{name}</a><br/>\n'
        )


def main() -> None:
    print("| command | median seconds of 5 | peak MB | ratio to the row above |\n|---|---|---|---|")
    measure("bisect --help", ["-m", "bisector", "--help"], measure("python -c pass", ["-c", "pass"]))
    with (
        scratch() as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (folder / "cpu/torch").mkdir(parents=True)
        index = f"--nightly-index=http://127.0.0.1:{server.server_port}"
        argv = ["-m", "bisector", "builds", "2025-12-30..latest", index, "--runtime=local", f"--home={folder}/home"]
        small = None
        for count in (600, 60_000):
            with (folder / "cpu/torch/index.html").open("w") as page:
                page.writelines(links(count))
            small = measure(f"bisect builds, on a page of {count:,} links", argv, small)
        server.shutdown()


if __name__ == "__main__":
    main()
