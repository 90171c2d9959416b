"""JUnit XML, for the test views of CI systems."""

import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from bisector.model.observation import Verdict
from bisector.model.result import ProbeRow, Result
from bisector.report.outline import outline, repro_name
from bisector.report.terminal import TextWriter
from bisector.report.text import clean, one_line

Outcome = Literal["passed", "failure", "error", "skipped"]
OUTCOMES: dict[Verdict, Outcome] = {
    "pass": "passed",
    "fail": "failure",
    "other_failure": "error",
    "unusable": "skipped",
}


@dataclass(frozen=True)
class Case:
    name: str
    outcome: Outcome
    message: str = ""
    details: str = ""
    seconds: float = 0.0


def junit_xml(suites: Mapping[str, Sequence[Case]]) -> str:
    root = ET.Element("testsuites", _totals([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        suite = ET.SubElement(root, "testsuite", {"name": one_line(name), **_totals(cases)})
        suite.extend(_case(name, case) for case in cases)
    ET.indent(root)
    text = ET.tostring(root, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def result_junit(result: Result) -> str:
    """One case for the finding, which holds the whole report, and one for each probe."""
    name = repro_name(result)
    finding = Case("bisection", _outcome(result), result.message, TextWriter().write(outline(result)), result.seconds)
    probes = [_probe(number, probe) for number, probe in enumerate(result.probes, 1)]
    return junit_xml({name: [finding], **({f"{name}.probes": probes} if probes else {})})


def _outcome(result: Result) -> Outcome:
    if result.status == "environment":
        return "error"
    if result.status == "inconclusive":
        return "skipped"
    return "passed" if result.direction == "fix" else "failure"


def _probe(number: int, probe: ProbeRow) -> Case:
    return Case(f"{probe.version} (run {number})", OUTCOMES[probe.verdict], probe.detail or "", seconds=probe.seconds)


def _case(suite: str, case: Case) -> ET.Element:
    element = ET.Element("testcase", classname=one_line(suite), name=one_line(case.name), time=f"{case.seconds:.3f}")
    if case.outcome != "passed":
        ET.SubElement(element, case.outcome, message=one_line(case.message)).text = clean(case.details)
    elif case.details:
        ET.SubElement(element, "system-out").text = clean(case.details)
    return element


def _totals(cases: Sequence[Case]) -> dict[str, str]:
    outcomes = [case.outcome for case in cases]
    return {
        "tests": str(len(cases)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
