import io
import json
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from bisector.model.errors import UsageError
from bisector.model.result import Result
from bisector.report import FORMATS, print_result, render, write_reports
from tests.support.results import ERROR, found, nightly, saturated

SUSPECT = {"commit": "cd" * 20, "title": "Speed up loading", "why": "touches the traceback"}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_tells_the_whole_story(format):
    text = render(found(), format)
    facts = [found().message, ERROR, "_get_obj_state", "ab" * 20, "OS: Linux", "torch.load(path)", found().command]
    for fact in [*facts, f"pip install torch=={nightly(13)}", f"pip install torch=={nightly(14)}", "torchrun --nproc"]:
        assert fact in text
    assert "replay" not in text


@pytest.mark.parametrize("format", FORMATS)
def test_a_bare_result_renders(format):
    assert "No index answers." in render(Result(id="1", message="No index answers.", status="environment"), format)


@pytest.mark.parametrize("format", FORMATS)
def test_no_control_code_gets_through(format):
    text = render(saturated("a\x1b[31m\x1b]0;title\x07\x9b\x00\x08\r\u202e\udc80\uffffz"), format)
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("format", ["terminal", "markdown", "html", "junit"])
def test_a_replay_says_so(format):
    assert "This is a replay" in render(found(tag="cpu.replay"), format)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"direction": "fix"}, [f"Last bad          {nightly(13)}", f"First good        {nightly(14)}"]),
        ({"status": "range", "untestable": ["1.2"]}, ["Last known good", "First known bad", "Untestable"]),
        ({"confidence": 0.99999}, ["99.9%"]),
        ({"culprit": None, "suspects": [SUSPECT]}, ["None of these is proven", "touches the traceback"]),
        ({"metric": {"name": "ms", "worse": "higher", "before": 10, "after": 15}}, ["from 10 to 15 (+50.0%"]),
        ({"cause": {"kind": "native", "git_bisect": ["git bisect start"]}}, ["native code", "git bisect start"]),
    ],
)
def test_the_words_claim_no_more_than_was_found(changes, words):
    text = render(found(**changes), "terminal")
    assert [word for word in words if word not in text] == []


def test_json_is_strict_and_reads_back():
    assert Result.model_validate_json(render(found(), "json")) == found()
    assert json.loads(render(found(confidence=float("nan")), "json"))["confidence"] is None
    assert json.loads(render(found(), "json"))["schema"] == 1


@pytest.mark.parametrize(
    ("changes", "tag"),
    [
        ({}, "failure"),
        ({"direction": "fix"}, "system-out"),
        ({"status": "inconclusive"}, "skipped"),
        ({"status": "environment"}, "error"),
    ],
)
def test_junit_has_the_finding_and_each_probe(changes, tag):
    finding, probes = ET.fromstring(render(found(message="é ]]> <b>", **changes), "junit"))
    assert "é ]]> <b>" in finding.find(f"testcase/{tag}").text
    assert (probes.get("tests"), probes.get("failures")) == ("11", "6")


def test_an_unknown_format_names_the_known_ones():
    with pytest.raises(UsageError, match="markdown"):
        render(found(), "pdf")


def test_a_failed_write_leaves_the_old_reports_whole(tmp_path, monkeypatch):
    write_reports(found(), tmp_path)
    before = {path.name: path.read_text() for path in tmp_path.iterdir()}

    def fill_the_disk(path, text, encoding):
        path.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_reports(found(id="run-2"), tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before
    assert set(before) == {"result.json", "report.md", "report.html"}


class Screen(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_summary_is_short_and_suits_the_terminal(monkeypatch, tmp_path, no_color):
    screen = Screen(io.BytesIO(), encoding="ascii")
    for name, value in {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "60"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stdout", screen)
    cause = {"kind": "python", "diff": "+line\n" * 500}
    print_result(found(notes=["café"], cause=cause, culprit=None, suspects=[SUSPECT] * 40), tmp_path)
    text = screen.buffer.getvalue().decode()
    assert ("\x1b[" in text) == (not no_color)
    assert all(words in text for words in ("caf?", "470 more lines", "35 more", str(tmp_path / "report.md")))
    assert len(text.splitlines()) < 72


def test_importing_loads_no_display_library():
    code = "import sys, bisector.report; sys.exit(bool({'rich', 'jinja2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
