import json
import random
from itertools import chain, repeat

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.cli import cli
from bisector.failure import diagnose_log, diagnose_run, diagnose_stream, fingerprint, same_failure
from bisector.failure.lines import excerpt
from bisector.model.observation import RunOutput
from tests.failure.logs import LOST_PEER, crash, headlines, prefixed, stack, summary, traceback

BOOM = traceback("ValueError: boom")


def explain(text):
    return diagnose_log(text.splitlines())


@pytest.mark.parametrize(
    "prefix",
    [
        "2024-05-01T10:00:00.1234567Z ",
        "build\tRun tests\t2024-05-01T10:00:00.1234567Z [rank1]: ",
        "[default1]:[rank1]: ",
        " 3: ",
        "[1,0]<stderr>:",
        "trainer-1  | ",
        "(Worker pid=4242) ",
        "[2024-05-01 10:00:00,123] ",
        "E0501 10:00:00.123000 77 torch/testing/common.py:733] ",
        "> ",
        "    ",
        "\ufffd[31m",
        "^[[1;31m",
        "[0m",
    ],
)
def test_prefixes_and_colours_are_seen_through(prefix):
    (found,) = explain(prefixed(prefix, BOOM)).failures
    assert (found.headline, [frame.code for frame in found.frames]) == ("ValueError: boom", ["step()", "return op(x)"])


def interleaved(first, second):
    return "".join(chain(*zip(first.splitlines(True), second.splitlines(True), strict=True)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("all is well\n", []),
        (BOOM.split("\n", 3)[3], ["ValueError: boom"]),
        ("".join(line.lstrip() for line in BOOM.splitlines(True)), ["ValueError: boom"]),
        ("It says\nValueError: boom\nWhy?", ["ValueError: boom"]),
        (BOOM * 3 + traceback("KeyError: 'k'"), ["ValueError: boom", "KeyError: 'k'"]),
        ("Exception ignored in: <f>\n" + traceback("OSError: late") + BOOM, ["ValueError: boom"]),
        ("WARNING:root:retrying\n" + traceback("OSError: once") + BOOM, ["ValueError: boom", "OSError: once"]),
        (interleaved(prefixed("[rank0]: ", traceback(LOST_PEER)), prefixed("[rank1]: ", BOOM)), ["ValueError: boom"]),
        (interleaved(traceback(LOST_PEER), BOOM), ["ValueError: boom"]),
        (
            interleaved(BOOM, BOOM).replace("ValueError: boom\n" * 2, "ValueErrorValueError: : boomboom\n"),
            ["ValueError: boom"],
        ),
        (crash() + traceback(LOST_PEER) + summary({1: 1, 0: -11}), ["SIGSEGV: Segmentation fault"]),
        ("run.sh: line 3:  4242 Killed                  python train.py\n", ["SIGKILL: Killed"]),
        (BOOM + "##[error]Process completed with exit code 1.\n", ["ValueError: boom"]),
        ("##[error]Process completed with exit code 2.\n", ["exit 2: Process completed with exit code 2."]),
        ("Timeout (0:01:00)!\n" + stack(4), ["timeout: Timeout (0:01:00)!"]),
        ("Cannot connect to the Docker daemon\n", ["error: Cannot connect to the Docker daemon"]),
    ],
)
def test_names_each_distinct_failure(text, expected):
    assert headlines(explain(text)) == expected


def test_a_failure_deep_in_a_long_log_is_found_whole():
    generator = random.Random(1)
    for _ in range(8):
        # Near the edge of a block, where the excerpt is stitched.
        filler = ("." * 1023 + "\n") * 511 + "." * generator.randrange(750, 1100) + "\n"
        (found,) = diagnose_stream([filler, BOOM, "\n\n", filler, filler]).failures
        assert found.traceback == BOOM.rstrip()


def test_one_rare_failure_among_very_many_repeats():
    many = [traceback(f"OSError: try {number} failed") for number in range(6000)]
    assert [found.type for found in diagnose_stream([*many, BOOM, *many]).failures] == ["OSError", "ValueError"]


@pytest.mark.parametrize("piece", ["x" * 4096, BOOM * 20, "".join(f"E{letter}Error: x\n" for letter in "abc") * 99])
def test_what_is_kept_does_not_grow_with_the_log(piece):
    assert len(excerpt(repeat(piece, 4000))) < 2**20


def test_a_short_log_is_kept_whole():
    text = "".join(f"{number}\n" for number in range(120_000))
    assert excerpt([text[:5], text[5:]]) == text


FRAGMENTS = [
    *(BOOM + crash() + summary({0: 1, 1: 125})).splitlines(),
    *["Original Traceback (most recent call last):", "During handling of the above exception", "", "[rank0]: "],
    *["___ test ___", "E   assert 0", "t.py:1: in f", "> x", "=== 1 skipped in 1s ===", "Ran 1 test in 1s", "OK"],
]
LOGS = st.lists(st.tuples(st.sampled_from(FRAGMENTS) | st.text(), st.sampled_from(["\n", "\n", "", "\r"])), max_size=40)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(LOGS.map(lambda parts: "".join(chain(*parts))), st.integers(-70, 255), st.booleans(), st.booleans())
def test_any_text_is_read(text, code, ranks, timed_out):
    output = RunOutput(
        code, text, {0: text[::2], 1: text} if ranks else {}, {}, 1 if timed_out else None, {"main": text}
    )
    diagnosis = diagnose_run(output)
    assert code == 0 or diagnosis.failures or diagnosis.untestable
    for found in diagnosis.failures + explain(text).failures:
        assert same_failure(found, found) and fingerprint(found) and found.model_dump_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_command_reads_any_encoding(tmp_path, encoding):
    text = traceback("AssertionError: Torch not compiled with CUDA enabled").replace("\n", "\r\n")
    (tmp_path / "log").write_bytes(text.encode(encoding) + b"\xff")
    result = CliRunner().invoke(cli, ["explain", str(tmp_path / "log"), "--json"])
    document = json.loads(result.stdout)
    assert (result.exit_code, document["failures"][0]["type"]) == (0, "AssertionError")
    assert document["machine_fault"]["id"] == "cpu_wheel"


def test_command_reads_standard_input_and_prints_no_control_codes():
    result = CliRunner().invoke(cli, ["explain", "-"], input=traceback("ValueError: \x1b]0;title\x07boom\x08"))
    assert result.stdout.startswith("1. ValueError: boom\n")


def test_command_refuses_a_missing_file(tmp_path):
    assert CliRunner().invoke(cli, ["explain", str(tmp_path / "gone")]).exit_code == 2
