import pytest

from bisector.model.failure import Failure
from bisector.model.result import ProbeRow, Result
from bisector.report import FORMATS, render
from tests.failure.logs import traceback

MARKS = "\u202e\u2066\u200f\u061c\u200b\U000e0041\x9b\x07"
TEXT = f"left{MARKS}right"


def is_harmless(text):
    return "left" in text and "right" in text and not set(MARKS) & set(text)


@pytest.mark.parametrize("style", FORMATS)
def test_none_reaches_a_report(style, tmp_path):
    (tmp_path / "log").write_text(TEXT, encoding="utf-8")
    failure = Failure(kind="exception", type=TEXT, message=TEXT, traceback=TEXT, related=(TEXT,))
    row = ProbeRow(version=TEXT, verdict="fail", seconds=1, cached=False, detail=TEXT, logs={TEXT: "log"})
    result = Result(id="1", message=TEXT, notes=[TEXT], status="inconclusive", failure=failure, probes=[row])
    assert is_harmless(render(result, style, tmp_path))


def test_none_reaches_the_terminal_through_explain(world):
    (world.root / "log").write_text(traceback(f"ValueError: {TEXT}"), encoding="utf-8")
    assert is_harmless(world.bisect("explain", "log").out)


@pytest.mark.parametrize("command", ["explain", "run"])
def test_none_reaches_the_terminal_through_an_error(world, command):
    outcome = world.bisect(command, f"{TEXT}.yaml")
    assert outcome.code == 2 and is_harmless(outcome.err)
