"""One real Python process, pytest or unittest."""

import pytest

from bisector.failure import diagnose_log, diagnose_run, is_api_error, matches, same_failure
from bisector.model.failure import Expectation
from bisector.model.observation import RunOutput
from tests.failure.logs import failure, headlines, run_python, traceback

HANDLED = """
import atexit, logging, sys, threading, traceback
def handled():
    try:
        {}["handled"]
    except KeyError:
        logging.exception("going on")
class Noisy:
    def __del__(self):
        raise OSError("in a finaliser")
def in_thread():
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
handled(); in_thread()
keep = Noisy(); atexit.register(handled)
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (HANDLED, []),
        (HANDLED + "raise ValueError('real')", ["ValueError: real"]),
        (HANDLED + "import ctypes; ctypes.string_at(0)", ["SIGSEGV: Segmentation fault"]),
        (HANDLED + "import os; print('off by 3'); os._exit(1)", ["exit 1: off by 3"]),
        ("import traceback\ntry: 1/0\nexcept Exception: traceback.print_exc()\nassert 0", ["AssertionError"]),
        (
            "import traceback\ntry: 1/0\nexcept Exception: traceback.print_exc(); exit(2)",
            ["ZeroDivisionError: division by zero"],
        ),
        ("import sys; sys.exit(3)", ["exit 3"]),
        ("import os; os.abort()", ["SIGABRT: Aborted"]),
        ("class odd(Exception): pass\nraise odd('lower case')", ["odd: lower case"]),
        ("def f():\n  class Local(Exception): pass\n  raise Local('x')\nf()", ["f.<locals>.Local: x"]),
        ("x = (", ["SyntaxError: '(' was never closed"]),
        ("import sys; sys.stderr.write('50%|##'); raise OSError('mid-line')", ["OSError: mid-line"]),
        ("try: {}['a']\nexcept KeyError as e: kept = e\nraise ExceptionGroup('two', [kept])", ["KeyError: 'a'"]),
        (
            "import multiprocessing as m\nwith m.get_context('fork').Pool(1) as p: p.map(int, ['x'])",
            ["ValueError: invalid literal for int() with base 10: 'x'"],
        ),
    ],
)
def test_names_what_ended_the_process(tmp_path, source, expected):
    assert headlines(diagnose_run(run_python(tmp_path, source))) == expected


def test_a_crash_keeps_its_stack(tmp_path):
    output = run_python(tmp_path, "import ctypes\ndef f():\n    ctypes.string_at(0)\nf()")
    for code in (output.exit_code, 139):
        (crash,) = diagnose_run(RunOutput(code, output.main_log)).failures
        assert [(frame.function, frame.line) for frame in crash.frames[:2]] == [("<module>", 4), ("f", 3)]
        assert matches([Expectation(signal="SIGSEGV")], crash)


def test_one_wrapper_round_two_causes_is_two_failures(tmp_path):
    source = "try: {}['%s']\nexcept KeyError as error: raise RuntimeError('step failed') from error"
    first, second = (diagnose_run(run_python(tmp_path, source % key)).failures[0] for key in "ab")
    assert (first.headline, first.related) == ("RuntimeError: step failed", ("KeyError: 'a'",))
    assert matches([Expectation(text="KeyError: 'a'")], first)
    assert not same_failure(first, second)


def test_exit_125_gives_the_last_words(tmp_path):
    diagnosis = diagnose_run(run_python(tmp_path, "print('needs FSDP2'); raise SystemExit(125)"))
    assert (diagnosis.untestable, diagnosis.failures) == ("needs FSDP2", ())


TESTS = """
import traceback, unittest
def helper():
    try:
        {}["k"]
    except KeyError as error:
        raise RuntimeError("helper broke") from error
class Case(unittest.TestCase):
    def test_a(self):
        helper()
    def test_b(self):
        assert 1 + 1 == 3, "sum is off"
    @unittest.skip("no GPU")
    def test_skipped(self):
        pass
    def test_passes(self):
        try:
            1 / 0
        except ZeroDivisionError:
            traceback.print_exc()
"""


@pytest.mark.parametrize(
    "runner",
    ["unittest", "pytest", "pytest -s --color=yes", "pytest --tb=short", "pytest --tb=native", "pytest -vv --tb=no"],
)
def test_reads_failed_tests(tmp_path, runner):
    output = run_python(tmp_path, TESTS, "-m", *runner.split(), name="test_it.py")
    expected = ["RuntimeError: helper broke", "AssertionError: sum is off"]
    assert headlines(diagnose_run(output)) == expected
    assert headlines(diagnose_log(output.main_log.splitlines()))[:2] == expected


@pytest.mark.parametrize(
    ("runner", "untestable"),
    [
        ("unittest -k skipped", True),
        ("unittest -k skipped -k passes", False),
        ("pytest -k skipped", True),
        ("pytest -qq -k skipped", True),
        ("pytest -q -k nothing", True),
        ("pytest -q -k skipped|passes", False),
    ],
)
def test_a_run_of_only_skipped_tests_is_untestable(tmp_path, runner, untestable):
    args = [word.replace("|", " or ") for word in runner.split()]
    diagnosis = diagnose_run(run_python(tmp_path, TESTS, "-m", *args, name="test_it.py"))
    assert (bool(diagnosis.untestable), diagnosis.failures) == (untestable, ())


def test_pytest_asserts_of_one_shape_stay_apart(tmp_path):
    source = "a, b = 1, 2\ndef test_a():\n    assert a == 5\ndef test_b():\n    assert b == 6\n"
    first, second = diagnose_run(run_python(tmp_path, source, "-m", "pytest", name="test_it.py")).failures
    assert (first.headline, second.frames[-1].code) == ("AssertionError: assert 1 == 5", "assert b == 6")


def test_a_missing_module_at_collection_is_an_api_error(tmp_path):
    (error,) = diagnose_run(run_python(tmp_path, "import json.gone", "-m", "pytest", name="test_it.py")).failures
    assert error.type == "ModuleNotFoundError" and is_api_error(error)


@pytest.mark.parametrize(
    ("last", "inner", "expected"),
    [
        ("ModuleNotFoundError: No module named 'torch.gone'", None, True),
        ("AttributeError: module 'torch' has no attribute 'gone'", ("__init__.py", "__getattr__", "raise e"), True),
        ("AttributeError: 'Tensor' object has no attribute 'gone'", ("optim/adam.py", "step", "p.gone"), False),
        ("AttributeError: 'NoneType' object has no attribute 'sum'", None, False),
        ("RuntimeError: no", None, False),
    ],
)
def test_api_errors(last, inner, expected):
    assert is_api_error(failure(last, inner=inner)) is expected


def test_an_abort_during_shutdown_does_not_hide_the_exception():
    log = traceback("ValueError: real") + "terminate called without an active exception\n"
    assert headlines(diagnose_run(RunOutput(-6, log))) == ["ValueError: real"]


def test_an_error_relayed_twice_is_unwrapped():
    worker = "Original " + traceback("KeyError: 'label'")
    child = traceback(f"KeyError: Caught KeyError in DataLoader worker process 0.\n{worker}")
    wrapper = (
        "torch.multiprocessing.spawn.ProcessRaisedException: \n\n-- Process 1 terminated with the following error:"
    )
    found = failure(f"{wrapper}\n{child}")
    assert (found.headline, found.rank, len(found.related)) == ("KeyError: 'label'", 1, 2)


def test_a_stack_quoted_in_a_message_is_no_new_traceback():
    quoted = 'from user code:\n   File "/repro/repro.py", line 3, in f\n    return g(x)\n\nSet TORCH_LOGS for more'
    found = failure(f"torch._dynamo.exc.Unsupported: graph break\n\n{quoted}")
    assert found.headline == "torch._dynamo.exc.Unsupported: graph break"
    assert not matches([Expectation(text="return g(x)")], found)
