"""`bisect run` beside the pip and uv loops, on a 60-night replay served on loopback. Every cache starts empty."""

import argparse
import dataclasses
from pathlib import Path
from urllib.parse import quote

from benchmarks.loops import HEADER, Timing, bisect_run, plain_loop, scratch, show
from bisector.model.events import ignore
from bisector.replay.download import download_wheel
from bisector.replay.folder import Replay
from bisector.replay.plan import ReplayPlan, version_of
from bisector.replay.wheel import SourceWheel
from bisector.repro import load_repro
from tests.support.replay_server import ReplayServer


def compare(replay: Replay, mbit: int | None, installers: list[str], confirms: list[str]) -> None:
    repro = load_repro("local_state_dict")
    print(f"\n{f'At {mbit} Mbit/s' if mbit else 'At full speed'}:\n\n{HEADER}", flush=True)
    with ReplayServer(replay, mbit_per_second=mbit) as server:
        builds = {version_of(day): f"{server.files_url}/cpu/{quote(name)}" for name, day in replay.listing.items()}
        baselines: dict[str, Timing] = {}
        for installer in installers:
            baselines[f"the {installer} loop"] = plain_loop(installer, builds, repro)
            show(f"the {installer} loop", baselines[f"the {installer} loop"], {})
        window = ["--nightly-index", server.url, "--bad=latest", "--depth=nightly"]
        for confirm in confirms:
            arguments = window if confirm == "default" else [*window, f"--confirm={confirm}"]
            with scratch() as home:
                show(f"bisect run, confirm {confirm}", bisect_run(home, repro, arguments), baselines)
                server.requests.clear()
                again = bisect_run(home, repro, arguments)
                show(f"the same again ({len(server.downloaded)} downloads)", again, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, help="the real wheel to make the replay from")
    parser.add_argument("--mbit", type=int, nargs="*", default=[0, 200], help="link speeds; 0 is no limit")
    parser.add_argument("--loops", nargs="*", default=["pip", "uv"], help="pip runs at full speed only")
    parser.add_argument("--confirm", nargs="*", default=["default", "0"])
    options = parser.parse_args()
    with scratch() as folder:
        source = SourceWheel.read(options.wheel or download_wheel("pypi", folder, ignore))
        # The plain loop cannot step round a broken night.
        replay = Replay(source, dataclasses.replace(ReplayPlan.of(60), missing=None, broken=None), folder / "pytorch")
        for mbit in options.mbit:
            compare(
                replay, mbit or None, [each for each in options.loops if each != "pip" or not mbit], options.confirm
            )


if __name__ == "__main__":
    main()
