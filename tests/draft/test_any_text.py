"""Any text gives a draft that loads, or a reason, for work that grows with its length."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.draft import draft_from_report, render_files, render_summary, script, snippets
from bisector.model.errors import UsageError
from bisector.repro import load_repro

PIECES = [
    *("\n", "\n\n", " ", "    ", "```", "```python\n", "(", ")", "'''", '"', "\\", "@a\n", "# ", ">>> ", "... ", ": "),
    *("import torch\n", "x = torch.ones(1).cuda()\n", "def f():\n", "import argparse\n", "mp.spawn(f, nprocs=2)\n"),
    *(
        "works in ",
        "fails in ",
        "not ",
        "but ",
        "from ",
        " to ",
        "2.3",
        "2.4.0",
        "2.4.0.dev20240501",
        "20240501 nightly",
    ),
    *("torchrun --nproc_per_node=", "0", "9999", " a.py ", "python -c ", "TORCH_LOGS=+all ", "hangs", "SIGSEGV"),
    *("slower", "memory leak", "print(x)\n", "torch.save(x)\n", "torch.load(x)\n", "# on torch ", "|", "|---|---|\n"),
    *("\nPyTorch version: ", "+cpu", "\nPython version: 3.", "\nCUDA used to build PyTorch: ", "None", "12.1"),
    *("RuntimeError: ", 'Traceback (most recent call last):\n  File "a", line 1\n', "\nsetup: [x]\n", "<!--", "null"),
]
DRAFT_KEYS = {
    *("description", "script", "args", "requirements", "launcher", "nproc", "gpus", "env", "device"),
    *("good", "bad", "python", "variant", "expect", "timeout", "flaky", "untrusted", "compare", "metric", "stages"),
}


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=60).map("".join))
def test_any_text_gives_a_draft_that_loads(tmp_path_factory, text):
    draft = draft_from_report(text + "\n```\n```\nIt fails on torch 2.9.\n```\nimport torch\n```")
    folder = tmp_path_factory.getbasetemp()
    for name, content in render_files(draft).items():
        (folder / name).write_text(content, encoding="utf-8")
    assert load_repro(folder).untrusted
    assert set(yaml.safe_load((folder / "repro.yaml").read_bytes())) <= DRAFT_KEYS
    assert render_summary(draft).replace("\n", "").isprintable()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=["Nd"], exclude_characters="o")))
def test_text_with_no_code_and_no_version_gives_the_reason(text):
    with pytest.raises(UsageError, match="nothing to bisect"):
        draft_from_report(text)


@pytest.mark.parametrize("line", ["f(", "x = [1,", "'''", "if x:", "@a", "a \\", " else:", "x = 1"])
def test_the_text_parsed_grows_with_the_length_alone(monkeypatch, line):
    parsed = []
    parse = snippets.parse
    for module in (script, snippets):
        monkeypatch.setattr(module, "parse", lambda code: parsed.append(len(code)) or parse(code))
    text = "import torch\n" + f"{line}\n" * 3000
    draft_from_report(text)
    assert sum(parsed) < 60 * len(text)
