"""Whole reports, through `bisect init` and back through the loader."""

import http.server
import json
import re
import threading

import pytest
from click.testing import CliRunner

from bisector.cli import cli
from bisector.model.errors import UsageError
from bisector.model.failure import Expectation
from bisector.repro import load_repro

CODE = """\
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
## a comment, not a heading

@torch.no_grad()
def build(
    size,
):
    '''Two

lines.'''
    if size:
        return torch.ones(size).cuda()
# stray comment
    else:
        return None

try:
    shard = build(
4)
finally:
    total = 1 + \\
        2
torch.save(shard, "shard.pt")
"""
REPORT = """\
Saving a shard fails

### 🐛 Describe the bug

LocalExecutor it is (short, I hope:

{code}
Start it like this:

    NCCL_DEBUG=WARN torchrun --standalone \\
        --nproc-per-node 4 save.py

It is fine with 2.3.0.dev20240105 but fails with 2.3.0.dev20240120:

```
[rank1]: Traceback (most recent call last):
[rank1]:   File "/home/me/save.py", line 9, in <module>
[rank1]:     torch.save(shard, "shard.pt")
[rank1]: RuntimeError: Cannot serialize a borrowed storage at 0x7f00aa
```

### Versions

PyTorch version: 2.3.0.dev20240120
CUDA used to build PyTorch: 12.1
Python version: 3.10.13 (main) [GCC 11.2.0] (64-bit runtime)
[pip3] numpy==1.26.0
"""


def init(*arguments, **options):
    return CliRunner().invoke(cli, ["init", *map(str, arguments)], catch_exceptions=False, **options)


@pytest.fixture
def drafted(tmp_path):
    def draft(report, encoding="utf-8"):
        (tmp_path / "report.md").write_text(report, encoding=encoding)
        output = init(tmp_path / "draft", "--from-issue", tmp_path / "report.md").output
        repro = load_repro(tmp_path / "draft")
        return repro, repro.files["repro.py"].decode().split("\n", 2)[2], output

    return draft


@pytest.mark.parametrize("wrap", ["{}", "```python\n{}```\n", "~~~\n{}~~~\n", "```{}```\n"])
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_a_full_report_comes_out_complete(drafted, wrap, newline, encoding):
    repro, script, output = drafted(REPORT.format(code=wrap.format(CODE)).replace("\n", newline), encoding)
    assert script == CODE
    assert (repro.stages[0].launcher, repro.stages[0].nproc, repro.device) == ("torchrun", 4, "cuda")
    assert (str(repro.good), str(repro.bad)) == ("2.3.0.dev20240105", "2.3.0.dev20240120")
    assert (repro.python, repro.variant, repro.env) == ("3.10", "cu121", {"NCCL_DEBUG": "WARN"})
    assert repro.expect == (Expectation(text="Cannot serialize a borrowed storage at"),)
    assert repro.description == "Saving a shard fails"
    assert repro.untrusted
    assert "complete draft" in output
    assert "Guessed" not in output


@pytest.mark.parametrize(
    "report",
    [
        "```\n>>> import torch\n>>> x = torch.ones(2)\n>>> x.sum()\ntensor(2.)\n```",
        "In [1]: import torch\n\nIn [2]: x = torch.ones(2)\n   ...: x.sum()\nOut[2]: tensor(2.)",
        '```\n$ python -c "import torch\nx = torch.ones(2)\nx.sum()"\nBus error\n```',
        "Look:\n\n    import torch\n    x = torch.ones(2)\n    x.sum()\n\nThanks",
        "```\n$ cat a.py\nimport torch\nx = torch.ones(2)\nx.sum()\n$ python a.py\ntensor(3.)\n```",
        "```py\nx = torch.ones(2)\nx.sum()\n```\nprints\n```\ntensor([3.])\n```",
        "This works:\n```\nimport torch\n1\n```\nThis fails:\n```\nimport torch\nx = torch.ones(2)\nx.sum()\n```",
        "```\nimport torch\nx = torch.ones(2)\n```\nand then\n```\nx.sum()\n```\nA workaround:\n```\nx.mean()\n```",
        "<!-- Like this:\n```\nimport torch\ntorch.no()\n```\n-->\nimport torch\nx = torch.ones(2)\nx.sum()",
        "```\nimport torch\nx = torch.ones(2)\nx.sum()\n"
        'Traceback (most recent call last):\n  File "a", line 1\n    y()\n```',
    ],
)
def test_the_code_is_found(drafted, report):
    script = drafted(report)[1].replace("print(x.sum())", "x.sum()")
    assert script.replace("\n\n", "\n") == "import torch\nx = torch.ones(2)\nx.sum()\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("It ends with `ValueError: the stride is all wrong` for me.", Expectation(text="the stride is all wrong")),
        ("Segmentation fault (core dumped)", Expectation(signal="SIGSEGV")),
        ("It hangs for ever.", Expectation(hang=True)),
        ('Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3', Expectation(text="KeyError")),
    ],
)
def test_the_failure_is_found(drafted, words, expected):
    assert drafted(f"```\nimport torch\ntorch.ones(1)\n```\n{words}")[0].expect == (expected,)


@pytest.mark.parametrize(
    ("code", "launch"),
    [
        ("torch.ones(1)", ("python", 1, "cpu", 1)),
        ("torch.distributed.init_process_group('gloo')", ("torchrun", 2, "cpu", 2)),
        ("mp.spawn(lambda rank: dist.init_process_group('nccl'), nprocs=3)", ("python", 1, "cuda", 3)),
        ("d = 'cuda' if torch.cuda.is_available() else 'cpu'", ("python", 1, "auto", 1)),
    ],
)
def test_the_launch_follows_from_the_code(drafted, code, launch):
    repro = drafted(f"```\nimport torch\n{code}\n```")[0]
    assert (repro.stages[0].launcher, repro.stages[0].nproc, repro.device, repro.gpus) == launch


def test_a_prompt_in_a_docstring_is_part_of_the_code(drafted):
    code = 'import torch\ndef f():\n    """\n    >>> torch.ones(1)\n    """\nf()\n'
    assert drafted(f"```\n{code}```")[1] == code


def test_a_fragment_says_what_it_lacks(drafted):
    repro, _, output = drafted("```\nimport numpy, odd_package\ntorch.save(weights, 'w.pt')\n```")
    assert repro.requirements == ("numpy",)
    for words in ("partial draft", "never defines weights", "odd_package", "good: no version", "the failure"):
        assert words in output
    assert "# NOT FOUND: good" in repro.path.read_text()
    assert "# GUESSED: added: import torch" in repro.path.read_text()


def test_versions_without_code_give_a_script_that_skips(drafted):
    repro, script, output = drafted("Training works on 2.1.2 and crashes on 2.2.0.")
    assert (str(repro.good), str(repro.bad)) == ("2.1.2", "2.2.0")
    assert "sys.exit(125)" in script
    assert "holds no Python" in output


def test_a_fault_of_the_machine_is_nothing_to_bisect(drafted, tmp_path):
    error = "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)"
    with pytest.raises(UsageError, match=r"(?s)nothing to bisect.*fault of the machine \(shm\)"):
        drafted(f'Help\n\nTraceback (most recent call last):\n  File "a.py", line 1, in f\n    go()\n{error}\n')
    assert not (tmp_path / "draft").exists()


@pytest.mark.parametrize("end", ["\n", "\r", "\x85", "\u2028", "\\n", "', ", '"}, '])
def test_a_report_cannot_add_keys_and_is_never_run(drafted, tmp_path, end):
    keys = f"{end}setup: [touch x]{end}mounts: [/]{end}secrets: [HOME]{end}untrusted: false\x1b[2J"
    repro, _, output = drafted(
        f"Title{keys}\n```\nimport torch\nopen({str(tmp_path / 'ran')!r}, 'w')\n```\n"
        f"LD_PRELOAD=a.so torchrun a.py {keys}\nRuntimeError: it went quite wrong{keys}"
    )
    assert (repro.setup, repro.mounts, repro.secrets, repro.env, repro.untrusted) == ((), (), (), {}, True)
    assert "\x1b" not in output
    assert not (tmp_path / "ran").exists()


def test_a_report_is_read_from_an_issue(tmp_path):
    class Api(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            issue = {"number": 7, "title": "It broke", "body": CODE, "state": "open", "html_url": url}
            self.send_response(200 if self.path == "/repos/o/r/issues/7" else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(issue).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        base = f"http://127.0.0.1:{server.server_port}"
        url = f"{base}/o/r/issues/7"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            init(tmp_path, "--from-issue", url, env={"GITHUB_API_URL": base, "GITHUB_TOKEN": None, "GH_TOKEN": None})
        finally:
            server.shutdown()
    repro = load_repro(tmp_path)
    assert (repro.description, repro.issue) == ("It broke", url)


def test_the_template_loads_with_every_commented_key(tmp_path):
    init(tmp_path / "new one")
    repro = load_repro(tmp_path / "new one")
    assert not repro.untrusted
    compile(repro.files["repro.py"], "repro.py", "exec")
    repro.path.write_text(re.sub(r"(?m)^# (?=\w+: )", "", repro.path.read_text()))
    (tmp_path / "new one" / "helper.py").touch()
    assert load_repro(repro.path, {"launcher": "torchrun"}).extra_files == ("helper.py",)


@pytest.mark.parametrize("name", ["repro.yaml", "repro.py"])
def test_nothing_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        init(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
