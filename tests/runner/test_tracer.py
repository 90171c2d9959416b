"""The tracer, on both of Python's ways to watch calls."""

import subprocess
from pathlib import Path

import pytest

from bisector.runner import agent
from tests.support.pythons import other_python

LIBRARY = "def early(): pass\ndef both(): pass\ndef in_thread(): pass\ndef idle(): pass\nearly(); both()\n"
SCRIPT = """
import os, sys, threading
tracer = {}
exec(open(sys.argv[1]).read(), tracer)
tracer["start"]("out", False)
sys.path.append(os.path.abspath("site-packages"))
import library
library.both(); library.both()
thread = threading.Thread(target=library.in_thread); thread.start(); thread.join()
os._exit(0)
"""


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_each_function_is_written_once_and_importing_is_told_apart(version, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY)
    subprocess.run(
        [other_python(version), "-S", "-c", SCRIPT, Path(agent.__file__).with_name("trace.py")],
        cwd=tmp_path,
        check=True,
    )
    lines = [line.split() for line in (tmp_path / "out").read_text().splitlines() if line.endswith("library.py")]
    assert [(what, int(line)) for what, _, line, _ in lines] == [
        ("imported", 1),
        ("called_on_import", 1),
        ("called_on_import", 2),
        ("called", 2),
        ("called", 3),
    ]
