"""Small reports and logs in the shapes that people post, each with its right values (model-labelled)."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from bisector.cli import cli
from bisector.repro import load_repro

REPORTS = Path(__file__).parent / "reports"
STAGED = {
    "good": "2.3.1",
    "bad": "2.4.0",
    "stages": [{"script": "save.py", "torch": "2.3.1"}, {"script": "repro.py"}],
    "expect": "Can't get attribute 'OldNorm' on",
}
# Each report's whole set of keys, so that a value too many is a fault as well.
KEYS = {
    "writer-version-taken-as-bad": STAGED,
    "save-half-only": STAGED,
    "two-transcripts": {"good": "2.8.0", "bad": "2.9.0", "expect": "the scan has no kernel"},
    "my-version-is-refused": {
        "bad": "2.7.1",
        "expect": "StepLR.__init__() got an unexpected keyword argument 'chatty'",
    },
    "was-supported-in": {"good": "2.7.0", "bad": "2.8.0"},
    "expected-output-of-version": {"good": "2.6.0", "bad": "2.8.0", "compare": "stdout"},
    "pt-prefix-table": {"good": "2.8.0", "bad": "2.9.0", "metric": "script_seconds"},
    "printed-version-and-time": {"good": "2.12.0.dev20260309", "bad": "2.12.0.dev20260310", "metric": "script_seconds"},
    "fixed-in-version-missed": {"good": "2.10.0", "bad": "2.9.0", "metric": "peak_rss_mb"},
    "memory-report-told-to-assert": {"good": "2.6.0", "bad": "2.7.0", "metric": "peak_rss_mb"},
    "torchvision-unknown": {"good": "2.8.0", "bad": "2.9.0", "requirements": ["torchvision"]},
    "pieces-not-joined": {"bad": "2.6.0", "compare": "stdout"},
    "generic-dynamo-expect": {
        "good": "2.6.0",
        "bad": "2.7.0",
        "expect": "Dynamo does not know how to trace method `union`",
    },
    "package-version-dropped": {"good": "2.6.0", "bad": "2.7.0", "requirements": ["einops==0.8.1"]},
    "hardcoded-cuda-cpu-advice": {"good": "2.8.0", "bad": "2.9.0", "device": "cuda", "expect": "the sum has no kernel"},
}
FAILURES = {
    "gdb-signal": {"kind": "signal", "type": "SIGSEGV"},
    "terminate-after-test-name": {"kind": "signal", "type": "SIGABRT"},
    "quoted-error": {"kind": "exception", "type": "RuntimeError", "message": "the two tensors differ in size"},
    "commented-error": {"kind": "exception", "type": "RuntimeError", "message": "the two tensors differ in size"},
    "vscode-error": {"kind": "exception", "type": "KeyError", "message": "'momentum'"},
}


def bisect(*arguments, **options):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0
    return result.output


def init(folder, name):
    return bisect("init", folder, "--from-issue", REPORTS / f"init-{name}.txt")


def test_every_sample_has_its_values():
    assert {path.stem for path in REPORTS.iterdir()} == {f"init-{n}" for n in KEYS} | {f"explain-{n}" for n in FAILURES}


@pytest.mark.parametrize("name", KEYS)
def test_a_report_gives_its_keys_and_no_others(tmp_path, name):
    init(tmp_path, name)
    keys = yaml.safe_load((tmp_path / "repro.yaml").read_bytes())
    usual = {"launcher": "python", "device": "cpu", "untrusted": True}
    assert {key: keys[key] for key in keys.keys() - {"description", "script"}} == usual | KEYS[name]
    assert load_repro(tmp_path).untrusted


@pytest.mark.parametrize(
    ("name", "file", "has", "lacks"),
    [
        ("save-half-only", "save.py", ["torch.save("], "torch.load"),
        ("save-half-only", "repro.py", ["torch.load("], "torch.save"),
        ("my-version-is-refused", "repro.py", ["StepLR("], "Without"),
        ("pieces-not-joined", "repro.py", ["class Squares", "class Shifted", "DataLoader(", "utils.data import"], "`"),
    ],
)
def test_a_report_gives_its_code(tmp_path, name, file, has, lacks):
    init(tmp_path, name)
    script = (tmp_path / file).read_text()
    assert [part for part in has if part not in script] == []
    assert lacks not in script


@pytest.mark.parametrize(
    ("name", "words"),
    [("fixed-in-version-missed", "fixed in 2.10.0"), ("hardcoded-cuda-cpu-advice", "edit it, or use REPRO_DEVICE")],
)
def test_a_report_gives_its_advice(tmp_path, name, words):
    assert words in init(tmp_path, name)


@pytest.mark.parametrize("name", FAILURES)
def test_a_log_gives_its_failure(name):
    (failure,) = json.loads(bisect("explain", "--json", REPORTS / f"explain-{name}.txt"))["failures"]
    assert {key: failure[key] for key in FAILURES[name]} == FAILURES[name]


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ('Thread 1 "python" received signal SIGFPE, Arithmetic exception.', ["SIGFPE"]),
        ("* thread #1, stop reason = EXC_BAD_ACCESS (code=1, address=0x0)", ["SIGSEGV"]),
        ("Process finished with exit code 139 (interrupted by signal 11: SIGSEGV)", ["SIGSEGV"]),
        ("fish: Job 3, 'python a.py' terminated by signal SIGFPE (Floating point exception)", ["SIGFPE"]),
        ("==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000000", ["SIGSEGV"]),
        ("**ValueError: no rows** is all that I get", ["ValueError: no rows"]),
        ("I get `ValueError: no rows` every time", ["ValueError: no rows"]),
        ("# load() raises TypeError: “no rows (got 0)” in PyTorch 2.6.0", ["TypeError: no rows (got 0)"]),
        ("# load() raises TypeError: no rows in torch 2.6", ["TypeError: no rows"]),
        ("    except ValueError: pass", []),
        ("Program received signal SIGINT, Interrupt.", []),
    ],
)
def test_other_ways_to_retell_a_failure(log, found):
    failures = json.loads(bisect("explain", "--json", "-", input=log))["failures"]
    assert [
        f"{each['type']}: {each['message']}" if each["kind"] == "exception" else each["type"] for each in failures
    ] == found
