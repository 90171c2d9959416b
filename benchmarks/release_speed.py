"""`bisect run --confirm 0` beside the uv loop, on real releases from the package index. Both caches start empty."""

import argparse
import json
import subprocess
import sys

from benchmarks.loops import HEADER, bisect_run, plain_loop, scratch, show, variables
from bisector.repro import load_repro


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repro", nargs="?", default="parameter_state", help="a regression with one script")
    repro = load_repro(parser.parse_args().repro)
    arguments = ["--release-index=pypi", "--depth=release", "--confirm=0"]
    with scratch() as home:
        argv = [sys.executable, "-m", "bisector", "run", str(repro.path), "--dry-run", "--json", "--home", str(home)]
        plan = json.loads(subprocess.check_output([*argv, *arguments], env=variables(), stderr=subprocess.DEVNULL))
    print(HEADER, flush=True)
    baseline = plain_loop("uv", {version: f"torch=={version}" for version in plan["builds"]}, repro)
    show("the uv loop", baseline, {})
    with scratch() as home:
        show("bisect run, confirm 0", bisect_run(home, repro, arguments), {"the uv loop": baseline})
        show("the same again", bisect_run(home, repro, arguments), {})


if __name__ == "__main__":
    main()
