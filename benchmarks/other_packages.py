"""Bisect known regressions of other packages, on their real wheels and repositories, down to the commit.

    python -m benchmarks.other_packages [CASE...] [--clones FOLDER] [-- options of `bisect run`]

A case is the name of a folder in benchmarks/stack, or the path of another; by default all of them. Its `expected.json`
has the boundary and the commit that `git bisect run` gave. Each repository is the one that the wheels name, unless
FOLDER has a clone of it as OWNER/NAME.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

Json = dict[str, Any]

STACK = Path(__file__).with_name("stack")


def grade(result: Json, expected: Json) -> str:
    """`less` is an honest answer that stops short of the commit."""
    sides = [(result.get(side) or {}).get("version") for side in ("before", "after")]
    culprit = (result.get("culprit") or {}).get("commit")
    if result.get("status") == "found" and sides != [expected["before"], expected["after"]]:
        return "wrong"
    return "less" if culprit is None else "right" if culprit == expected["commit"] else "wrong"


def row(name: str, result: Json, outcome: str, seconds: float) -> str:
    sides = " to ".join(result[side]["version"] for side in ("before", "after") if result.get(side))
    commit = (result.get("culprit") or {}).get("commit", "")[:9]
    runs = f"{len(result.get('probes', []))} + {len(result.get('experiments', []))}"
    answer = sides or result.get("message") or result.get("error")
    return f"| {name} | {answer} | {commit} | {runs} | {seconds:.0f} | {outcome} |"


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--clones", type=Path)
    given = parser.parse_args(arguments[:split])
    cases = [STACK / name if (STACK / name).is_dir() else Path(name) for name in given.cases]
    print("| case | boundary | commit | runs + experiments | seconds | grade |\n|---|---|---|---|---|---|", flush=True)
    grades: Counter[str] = Counter()
    for case in cases or sorted(path.parent for path in STACK.glob("*/expected.json")):
        expected, started = json.loads((case / "expected.json").read_text()), time.monotonic()
        argv = [sys.executable, "-m", "bisector", "run", str(case / "repro.yaml"), "--json", *arguments[split + 1 :]]
        if given.clones and (given.clones / expected["repository"]).is_dir():
            argv += ["--repository", str(given.clones / expected["repository"])]
        result = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout)
        grades[outcome := grade(result, expected)] += 1
        print(row(case.name, result, outcome, time.monotonic() - started), flush=True)
    print("\n" + ", ".join(f"{grades[name]} {name}" for name in ("right", "less", "wrong")))
    return 1 if grades["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
