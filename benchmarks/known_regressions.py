"""Bisect known regressions on real releases, and count the answers: right, range or wrong.

    python -m benchmarks.known_regressions [CASE...] [-- options of `bisect run`]

A case is the name of a folder in benchmarks/corpus, or the path of another; by default all of benchmarks/corpus. It
holds `repro.yaml` and `expected.json`, which has `status`, `direction`, `before`, `after`, and optionally `files` (what
the cause must be narrowed to).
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

CORPUS = Path(__file__).with_name("corpus")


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


def expectation(case: Path) -> Json:
    expected: Json = json.loads((case / "expected.json").read_text())
    return expected


def find_cases(names: list[str]) -> list[Path]:
    """In the order of their boundaries, so that a release is still in the cache when the next case needs it."""
    cases = [CORPUS / name if (CORPUS / name).is_dir() else Path(name) for name in names]
    if unknown := [case for case in cases if not (case / "expected.json").is_file()]:
        sys.exit(f"{unknown[0]} is no case. Name a folder of {CORPUS}.\n\n{__doc__}")
    cases = cases or [path.parent for path in CORPUS.glob("*/expected.json")]
    return sorted(cases, key=lambda case: (Version(expectation(case)["before"]), case.name))


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    cases, options = find_cases(arguments[:split]), arguments[split + 1 :]
    print("| case | answer | failure | cause | runs | seconds | grade |\n|---|---|---|---|---|---|---|", flush=True)
    grades: Counter[str] = Counter()
    for case in cases:
        started = time.monotonic()
        argv = [sys.executable, "-m", "bisector", "run", str(case / "repro.yaml"), "--json", *options]
        result = json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=False).stdout)
        outcome = grade(result, expectation(case))
        grades[outcome] += 1
        print(row(case.name, result, outcome, time.monotonic() - started), flush=True)
    print("\n" + ", ".join(f"{grades[name]} {name}" for name in ("right", "range", "no answer", "wrong")))
    return 1 if grades["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
