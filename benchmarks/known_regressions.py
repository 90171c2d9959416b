"""Bisect known regressions on real releases, and grade the boundary and the cause.

    python -m benchmarks.known_regressions [CASE...] [--depth LEVEL] [--boundary] [--grafts-only] [--confirm N]

A case is the name of a folder in benchmarks/corpus, or the path of another; by default all of benchmarks/corpus. It
holds `repro.yaml` and `expected.json`, which has `status`, `direction`, `before` and `after`, and what is known of the
cause: `functions`, `files`, `culprit_files`, `commit` or `native`. The BISECT_ variables choose the home, the indexes
and PyTorch's repository.
"""

import argparse
import json
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from packaging.version import Version

from bisector import flow
from bisector.model.events import ignore
from bisector.model.result import Result
from bisector.model.settings import load_settings
from bisector.oracle import Confirmation
from bisector.repro import load_repro
from bisector.runner.resources import open_resources

Json = dict[str, Any]

CORPUS = Path(__file__).with_name("corpus")
_COLUMNS = ("case", "answer", "narrowed to", "lines", "grafts", "hunks", "runs", "seconds", "boundary", "cause")


def grade(result: Result, expected: Json) -> str:
    """`range` is an honest answer that says less than was expected; `wrong` blames another build."""
    if not (result.before and result.after):
        return "no answer"
    before, after = (Version(side.version.partition("+")[0]) for side in (result.before, result.after))
    true_before, true_after = Version(expected["before"]), Version(expected["after"])
    if result.direction != expected["direction"] or before > true_before or after < true_after:
        return "wrong"
    if (result.status, before, after) != (expected["status"], true_before, true_after):
        return "range" if result.status == "range" else "wrong"
    return "right"


def grade_cause(result: Result, expected: Json) -> str:
    """`found` is a cause with nothing recorded to check it against; `wider` has the recorded one and too much else."""
    cause, commit = result.cause, expected.get("commit")
    if cause is None:
        return "not sought"
    if commit and result.culprit and result.culprit.commit != commit:
        return "wrong"
    if expected.get("native"):
        return "wrong" if cause.kind == "python" else "right"
    if cause.kind != "python":
        return "missed"
    if commit:
        return "right" if result.suspects and result.suspects[0].commit == commit else "no commit"
    if recorded := {(each["file"], each["name"]) for each in expected.get("functions", ())}:
        found = {(each.file, each.name) for each in cause.functions}
        return "wrong" if not recorded <= found else "right" if len(found) <= len(recorded) + 1 else "wider"
    if files := set(expected.get("files") or expected.get("culprit_files") or ()):
        return "right" if set(cause.files) <= files else "wider" if files & set(cause.files) else "wrong"
    return "found"


def mixtures(result: Result) -> tuple[int, int]:
    """How many different experiments were made to find the definitions, and then the lines. Confirming repeats one."""
    labels = {row.version for row in result.experiments}
    of_lines = sum(bool(re.search(r"\d hunks? \(", label)) for label in labels)
    return len(labels) - of_lines, of_lines


def row(name: str, result: Result, expected: Json, seconds: float) -> str:
    sides = [side.version for side in (result.before, result.after) if side]
    answer = f"{result.status}: {' to '.join(sides)}" if sides else result.message
    where, lines = "", 0
    if cause := result.cause:
        where = ", ".join(f"`{name}`" for name in [each.name for each in cause.functions] or cause.files) or cause.kind
        where += f", commit {result.culprit.commit[:9]}" if result.culprit else ""
        lines = sum(line[:1] in "+-" and line[:3] not in ("+++", "---") for line in (cause.diff or "").splitlines())
    counts = (lines or "", *mixtures(result), len(result.probes) + len(result.experiments), round(seconds))
    cells = (name, answer, where, *counts, grade(result, expected), grade_cause(result, expected))
    return f"| {' | '.join(map(str, cells))} |"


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


def bisect(case: Path, arguments: argparse.Namespace) -> Result:
    expected, settings = expectation(case), load_settings()
    ends = ("good", "bad") if expected["direction"] == "regression" else ("bad", "good")
    overrides = dict(zip(ends, (expected["before"], expected["after"]), strict=True)) if arguments.boundary else {}
    repro = load_repro(case / "repro.yaml", overrides | {"repository": arguments.repository})
    options = flow.Options(arguments.depth, Confirmation.of(arguments.confirm), whole_trees=not arguments.grafts_only)
    return flow.run(repro, options, open_resources(settings, ignore), settings, ignore)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--depth", choices=("release", "commit"), default="commit", help="`release` seeks no cause")
    parser.add_argument("--boundary", action="store_true", help="start from the recorded boundary")
    parser.add_argument("--grafts-only", action="store_true", help="never swap whole Python trees")
    parser.add_argument("--confirm", type=int, help="as for `bisect run`")
    parser.add_argument("--repository", help="of a case's package")
    arguments = parser.parse_args()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|", flush=True)
    boundaries: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    costs = []
    for case in find_cases(arguments.cases):
        started, expected = time.monotonic(), expectation(case)
        result = bisect(case, arguments)
        boundaries[grade(result, expected)] += 1
        causes[grade_cause(result, expected)] += 1
        if result.cause and 1 <= len(result.cause.functions) <= 3:
            costs.append(sum(mixtures(result)))
        print(row(case.name, result, expected, time.monotonic() - started), flush=True)
    for name, grades in (("Boundaries", boundaries), ("Causes", causes)):
        print(f"\n{name}: {', '.join(f'{count} {outcome}' for outcome, count in grades.most_common())}.", end="")
    print(
        f"\n{len(costs)} came down to three definitions or fewer, in a median of {statistics.median(costs or [0]):g}."
    )
    return 1 if boundaries["wrong"] or causes["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
