"""Bisect every known regression in a folder on real releases, and count the answers: right, range or wrong.

    python -m benchmarks.corpus FOLDER [CASE...] [-- options of `bisect run`]

A case is a subfolder with `repro.yaml` and `expected.json`, which has `status`, `direction`, `before`, `after`, and
optionally `files` (what the cause must be narrowed to).
"""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from packaging.version import Version

Json = dict[str, Any]


def grade(result: Json, expected: Json) -> str:
    """`range` is an honest answer that says less than was expected; `wrong` blames another build or other files."""
    if not (result.get("before") and result.get("after")):
        return "no answer"
    before, after = (Version(result[side]["version"].partition("+")[0]) for side in ("before", "after"))
    true_before, true_after = Version(expected["before"]), Version(expected["after"])
    if result["direction"] != expected["direction"] or before > true_before or after < true_after:
        return "wrong"
    if (result["status"], before, after) != (expected["status"], true_before, true_after):
        return "range" if result["status"] == "range" else "wrong"
    files = cause_files(result)
    if expected.get("files") and files != sorted(expected["files"]):
        return "wrong" if files and not set(expected["files"]) <= set(files) else "range"
    return "right"


def cause_files(result: Json) -> list[str]:
    cause = result.get("cause") or {}
    return sorted(cause["files"]) if cause.get("kind") == "python" else []


def row(name: str, result: Json, outcome: str, seconds: float) -> str:
    sides = [result[side]["version"] for side in ("before", "after") if result.get(side)]
    answer = f"{result.get('status')}: {' to '.join(sides)}" if sides else result.get("message") or result.get("error")
    failure = (result.get("failure") or {}).get("type", "")
    cause = ", ".join(cause_files(result)) or (result.get("cause") or {}).get("kind", "")
    runs = len(result.get("probes", [])) + len(result.get("experiments", []))
    return f"| {name} | {answer} | {failure} | {cause} | {runs} | {seconds:.0f} | {outcome} |"


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    if split == 0:
        sys.exit(__doc__)
    folder, names, options = Path(arguments[0]), arguments[1:split], arguments[split + 1 :]
    cases = [folder / name for name in names] or sorted(path.parent for path in folder.glob("*/expected.json"))
    print("| case | answer | failure | cause | runs | seconds | grade |\n|---|---|---|---|---|---|---|", flush=True)
    grades: Counter[str] = Counter()
    for case in cases:
        started = time.monotonic()
        argv = [sys.executable, "-m", "bisector", "run", str(case / "repro.yaml"), "--json", *options]
        result = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout)
        outcome = grade(result, json.loads((case / "expected.json").read_text()))
        grades[outcome] += 1
        print(row(case.name, result, outcome, time.monotonic() - started), flush=True)
    print("\n" + ", ".join(f"{grades[name]} {name}" for name in ("right", "range", "no answer", "wrong")))
    return 1 if grades["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
