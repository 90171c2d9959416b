import contextlib
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.model.errors import UsageError
from bisector.model.failure import Expectation
from bisector.repro import Metric, Mount, Stage, load_repro, shipped_repros
from bisector.repro.keys import ReproKeys


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes répros [1]"
    (folder / "data" / "__pycache__").mkdir(parents=True)
    for name in ("a.py", "data/x.txt", "data/run.sh", "data/__pycache__/x.pyc", "../outside.py"):
        (folder / name).write_text(name)
    (folder / "data/run.sh").chmod(0o755)
    return folder


@pytest.fixture
def load(folder):
    def load(text, **overrides):
        (folder / "bug.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_repro(folder / "bug.yaml", overrides)

    return load


def test_defaults(load):
    repro = load("script: a.py\ngood:\n")
    assert (repro.name, repro.good, repro.bad.is_latest, repro.timeout, repro.gpus) == ("bug", None, True, 600, 1)
    assert repro.stages == (Stage(script="a.py"),)
    assert pickle.loads(pickle.dumps(repro)) == repro


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("python: 3.10", "python", "3.10"),
        ("python: cp39", "python", "3.9"),
        ("timeout: 90", "timeout", 90),
        ("timeout: 2 min", "timeout", 120),
        ("timeout: 30s 1.5m", "timeout", 120),
        ("shm_size: 64m", "shm_size", 2**26),
        ("variant: CUDA 12.6", "variant", "cu126"),
        ("flaky: Yes", "flaky", True),
        ("gpus: 0", "device", "cpu"),
        (
            "env: {A: 1.10, B: yes, C: 010, D: , E: null}",
            "env",
            {"A": "1.10", "B": "yes", "C": "010", "D": "", "E": "null"},
        ),
        ("env: [A=b=c]", "env", {"A": "b=c"}),
        ("requirements: numpy>=1,<2", "requirements", ("numpy>=1,<2",)),
        ("requirements: |\n  # all\n  a  # why\n  b", "requirements", ("a", "b")),
        ("setup: echo a, b", "setup", ("echo a, b",)),
        ("secrets: A, B", "secrets", ("A", "B")),
        ("metric: ms", "metric", Metric("ms")),
        ("metric: {name: r, worse: lower, threshold: 1e3}", "metric", Metric("r", "lower", 1000)),
        ("expect: [404, {signal: segv}]", "expect", (Expectation(text="404"), Expectation(signal="SIGSEGV"))),
        ("expect:\xa0two\xa0words", "expect", (Expectation(text="two words"),)),
    ],
)
def test_values_as_people_write_them(load, line, field, expected):
    assert getattr(load(f"script: a.py\n{line}\n"), field) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("wrap", ["{}", "---\n{}...\n", "```yaml\n{}```\n"])
def test_files_as_editors_save_them(load, encoding, newline, wrap):
    repro = load(wrap.format("name: café\ngood: 2.10\ncode: |\n  a\n  b\n").replace("\n", newline).encode(encoding))
    assert (repro.name, str(repro.good), repro.files) == ("café", "2.10.0", {"inline.py": b"a\nb\n"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("timout: 3", "unknown key 'timout'. Did you mean 'timeout'"),
        ("nproc-per-node: 2", "Did you mean 'nproc'"),
        ("script: a.py", r"repeated \(first on line 1\)"),
        ("code: pass", "`script` already says"),
        ("nnodes_of_mine: 2", "unknown key 'nnodes_of_mine'. The keys are"),
        ("timeout: 1:30", "not a duration"),
        ("memory: 10 min", "not a size"),
        ("device: tpu", "'tpu' is unknown. Write 'auto', 'cpu' or 'cuda'"),
        ("flaky: maybe", "neither true nor false"),
        ("env: {A=hunter2}", "(?<=2: )env: 'A=…' is not a variable"),
        ("nproc: 0", "whole number"),
        ("nproc: [1, 2]", "one value"),
        ("good: 01/02/2023", "ambiguous"),
        ("good: latest", "same build"),
        ("good: 20230111\nbad: 2.0.0.dev20230111", "same build"),
        ("nproc: 2\nlauncher: python", "need torchrun"),
        ("variant: cpu\ndevice: cuda", "cannot use the device"),
        ("python: 3.1", "like 3.10"),
        ("shm_size: 8", "Add a unit"),
        ("expect: KeyError: x", "in quotes"),
        ("expect: {regex: '('}", "not a regular expression"),
        ("expect: {regex: 'a|'}", "any failure"),
        ("expect: {hang: false}", "exactly one"),
        ("expect: 'open\nnproc: 2", "Close the quote"),
        ("requirements: Torch==2.1", "under test"),
        ("requirements: -r x.txt", "option of pip"),
        ("secrets: A=hunter2", "'A=…' is not"),
        ("secrets: A\nenv: {A: 1}", "both a secret"),
        ("files: data/y.txt", "matches no file.*Did you mean 'x.txt'"),
        ("files: " + "x" * 5000, "matches no file"),
        ("files: ../outside.py\nuntrusted: true", "outside the folder"),
        ("mounts: nowhere", "does not exist"),
        ("mounts: data:rel", "absolute path"),
        ("\tnproc: 2", "not tabs"),
        ("name: a\x07", "control character"),
        ("name: !!python/name:os.system a", "tag"),
        ("env: &a {A: *a}", "no finished anchor"),
        ("args: " + "[" * 5000, "nested deeper"),
        ("args: [&a0 [x]," + "".join(f"&a{n + 1} [*a{n}, *a{n}]," for n in range(60)) + "]", "limit of 10000"),
        ("repros: a", "bisect nightly"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_names_file_line_and_mend(load, line, words):
    with pytest.raises(UsageError, match=f"bug.yaml:2: .*{words}"):
        load(f"script: a.py\n{line}\n")


def test_a_fault_deep_in_a_list_names_its_own_line(load):
    with pytest.raises(UsageError, match=r"bug.yaml:5: nproc: 'two'"):
        load("stages:\n  - script: a.py\n  -\n  - script: a.py\n    nproc: two")


@pytest.mark.parametrize("text", ["é", "±÷ µs", "ÀÉÎÕÜ", "“größe” €"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("end", ["", "\n", "\n\x1a", "\n\0\0\0"])
def test_short_files_keep_their_letters(load, text, encoding, end):
    assert load(f"code: pass\nname: {text}{end}".encode(encoding)).name == text


def test_a_huge_file_is_refused(load):
    with pytest.raises(UsageError, match="larger than the limit"):
        load("#" * 2**21)


def test_flags_override_and_are_named_in_faults(load):
    repro = load(
        "script: a.py\nnproc: 4\nexpect: x\ngood: wrong", nproc=2, good="2.10", flaky=True, bad=None, expect=()
    )
    assert (repro.gpus, str(repro.good), repro.flaky, repro.expect) == (2, "2.10.0", True, (Expectation(text="x"),))
    with pytest.raises(UsageError, match=r"^--timeout: 'soon'"):
        load("script: a.py", timeout="soon")
    with pytest.raises(UsageError, match="--launcher"):
        load("script: a.py\nnproc: 2", launcher="python")


def test_stages_inherit(load):
    repro = load("""
nproc: 2
stages:
  - &save {script: a.py, args: save 'a b', torch: 2.3.1}
  - {<<: *save, args: [load, 1.10], torch: null, nproc: 4}
  - {code: pass, launcher: python, env: {A: 1}}
  - command: [pytest, -k, a or b]
""")
    assert [(stage.args, stage.nproc, str(stage.torch)) for stage in repro.stages[:2]] == [
        (("save", "a b"), 2, "2.3.1"),
        (("load", "1.10"), 4, "None"),
    ]
    assert repro.stages[2] == Stage(script="inline_3.py", launcher="python", env={"A": "1"})
    assert (repro.stages[3].command, repro.gpus) == ("pytest -k 'a or b'", 4)
    with pytest.raises(UsageError, match="no stage runs on the build under test"):
        load("stages: [{script: a.py, torch: 2.3.1}]")


def test_files_stay_inside_one_folder(load, folder):
    (folder / "data" / "loop").symlink_to(folder / "data")
    repro = load("script: .\\a.py\nfiles: [data, 'data/*.txt', ../outside.py]\nmounts: [data, 'data:/d:ro']")
    assert list(repro.files) == ["a.py", "data/run.sh", "data/x.txt", "outside.py"]
    assert repro.extra_files == ("data/run.sh", "data/x.txt", "outside.py")
    assert repro.executables == {"data/run.sh"}
    assert repro.mounts == (Mount(folder / "data", str(folder / "data")), Mount(folder / "data", "/d"))


def test_files_that_cannot_be_taken(load, folder, monkeypatch):
    os.mkfifo(folder / "pipe")
    (folder / "outside.py").touch()
    for files, words in [("pipe", "not a regular file"), ("[outside.py, ../outside.py]", "both be called")]:
        with pytest.raises(UsageError, match=words):
            load(f"script: a.py\nfiles: {files}")
    monkeypatch.setattr("bisector.repro.bundle.MAX_BYTES", 10)
    with pytest.raises(UsageError, match="under `mounts`"):
        load("script: a.py\nfiles: data")


def test_a_script_or_a_folder_is_a_source(folder):
    assert load_repro(folder / "a.py", {"nproc": "2"}).stages == (Stage(script="a.py", nproc=2),)
    (folder / "repro.yaml").write_text("script: a.py")
    assert load_repro(folder).path == folder / "repro.yaml"


def test_shipped_repros_are_named_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, path in shipped_repros().items():
        assert {load_repro(form).path for form in (name, f"{name}.yaml", f"repros/{name}.yaml")} == {path}
    with pytest.raises(UsageError, match="Did you mean 'parameter_state'"):
        load_repro("parameter_stat")
    Path("parameter_state.yaml").write_text("code: pass")
    assert load_repro("parameter_state.yaml").path.parent == tmp_path


WORDS = st.sampled_from(["a.py", "2.4", "1", "[", "]", "{", "}", "name: ", ", ", "~", "*", "&a ", '"\\0"', "\n  - "])


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.sampled_from(list(ReproKeys.model_fields)), st.lists(WORDS | st.text(max_size=3), max_size=6))
def test_any_value_loads_or_is_a_usage_error(tmp_path_factory, key, words):
    path = tmp_path_factory.mktemp("any") / "repro.yaml"
    path.write_text(f"code: pass\nuntrusted: true\n{key}: {''.join(words)}", encoding="utf-8")
    with contextlib.suppress(UsageError):
        assert load_repro(path).stages
