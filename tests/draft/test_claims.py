"""Which versions a report says to work and to fail."""

import pytest

from bisector.draft import draft_from_report

CODE = "\n\n```python\nimport torch\ntorch.ones(1)\n```\n"


def ends(prose):
    values = {entry.key: entry.value for entry in draft_from_report(prose + CODE).entries}
    return values.get("good"), values.get("bad")


@pytest.mark.parametrize(
    "prose",
    [
        "This works in 2.3 and fails in 2.4.",
        "It fails on torch 2.4.0 but is fine on 2.3.0.",
        "2.3 works, 2.4 crashes",
        "torch==2.4.0+cu121 raises, whereas torch==2.3.0+cu121 doesn't raise.",
        "The bug does not occur with pytorch '2.3.0'\n\nThe bug occurs with pytorch '2.4.0'",
        "It no longer works with v2.4. There was no error with v2.3.",
        "I can't reproduce it on 2.3.0. I can reproduce it on 2.4.0.",
        "After upgrading from PyTorch 2.3 to 2.4, my model gives an error.",
        "Downgrading from 2.4.0 to 2.3.0 fixes the problem.",
        "I updated to torch 2.4 and got this. Reverting to 2.3 helps.",
        "A regression between 2.3.0 and 2.4.0",
        "Regression in 2.4 (worked in 2.3)",
        "This happens in 2.4.0 but not in 2.3.0",
        "Broken since 2.4. Last known good version: 2.3",
        "It passes on 2.1, 2.2 and 2.3, and breaks on 2.4 and 2.5.",
        "| torch | result |\n|---|---|\n| 2.3.0 | ✅ |\n| 2.4.0 | ❌ |",
        "Works with:\n- 2.2.2\n- 2.3.0\n\nFails with:\n- 2.4.0",
        "Good: `2.3.0`\nBad: `2.4.0`",
        "Works with torch 2.3, Python 3.10 and numpy 1.26. Fails with torch 2.4, triton 2.1 and CUDA 12.1.",
        "Fine with 2.3. With 2.4 it is 2.5x slower and takes 1.5 s.",
        "It used to work in 2.3.\n\nPyTorch version: 2.4.0+cu121",
        "It fails in versions later than torch==2.3.0.\n\nPyTorch version: 2.4.0",
        "It works in 2.3, fails in 2.4, and is fixed in 2.6.",
        "Works on pytorch-2.3 but the problem shows with pytorch-2.4+",
        "It ran without any problems on PT2.3. On PT2.4 it segfaults.",
        "In 2.3 this works, in 2.4 it throws.",
        "Worked fine in 2.3.0, and in 2.4.0 I get an error",
        "This is a regression from 2.3.0.\n\nPyTorch version: 2.4.0",
        "Works in 2.3. It doesn't work in 2.4. The error says: bad thing.",
        "It runs in torch 2.3, but in 2.4 it dies.",
        "This is new in 2.4; 2.3 is unaffected.",
        "The error is not present in 2.3 and I am seeing it in 2.4",
        "The bug does not show up with 2.3 and it is broken on 2.4",
        "[2.3 -> 2.4 regression] saving",
        "2.4.0 is much slower than 2.3.0",
        "The error occurs in 2.4.0, not in 2.3.0.",
        "With 2.3.0 it runs. With 2.4.0 it doesn't.",
        "Everything was fine until 2.4.0. The last working release is 2.3.0.\nPyTorch version: 2.4.0",
        "Fails in 2.4 (but not 2.3)",
        "Works on 2.3, but broken in 2.4RC",
        "2.3.0 is faster than 2.4.0",
        "The error started in torch 2.4 and was absent in torch 2.3",
        "A workaround for the crash in 2.4 is to use torch 2.3",
        "This runs on torch 2.3 cpu, but doesn't anymore on torch 2.4",
        "In torch 2.4 the backward pass gives zeros, whereas in torch 2.3 it gave ones.",
        "With torch 2.4 eager works, but compile fails. With torch 2.3 both work.",
        "```\nx = torch.ones(1)  # ok in 2.3, error in 2.4\n```",
    ],
)
def test_ways_to_say_that_2_3_works_and_2_4_fails(prose):
    assert ends(prose) == ("2.3.0", "2.4.0")


@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        (
            "It works till 2.1.0.dev20230610+cpu, but starts to fail from 2.1.0.dev20230612+cpu.",
            ("2.1.0.dev20230610", "2.1.0.dev20230612"),
        ),
        ("I upgraded nightlies (from 2.7.0.dev20250110+cu126 to 20250120).", ("2.7.0.dev20250110", "2025-01-20")),
        ("The 2024-03-01 nightly passes, and the 2024-03-05 nightly fails.", ("2024-03-01", "2024-03-05")),
        ("Fine on nightly <= 2.2.0.dev20231001, but not later.", ("2.2.0.dev20231001", None)),
        ("It fails on 2.1 and is fixed in 2.3.", ("2.3.0", "2.1.0")),
        ("It fails on torch 2.3.0. It is fine with torch>2.3.", ("2.4.0", "2.3.0")),
        ("Anything newer than 2.3 works.", ("2.4.0", "2.3.0")),
        ("It fails on 2.2 and works with torch>=2.3.", ("2.3.0", "2.2.0")),
        ("It crashes on torch 2.4.1. The loader of torch 2.4 skips a key.", (None, "2.4.1")),
        ("It crashes on torch 2.4.1. Last month I had torch 2.4.0.", ("2.4.0", "2.4.1")),
        ("I have torch 2.3.1.\n\nIt still fails with torch 2.5.", (None, "2.5.0")),
        ("It works in 2.3. It still fails with torch 2.5.", ("2.3.0", "2.5.0")),
        ("It failed on 2024-03-05 in our CI.", (None, None)),
        ("It works with numpy 2.0 and 2.1, and fails with transformers version 2.3.", (None, None)),
        ("I upgraded numpy from 2.0 to 2.1.", (None, None)),
        ("Works in 2.3.\n\nPyTorch version: 2.5.0a0+git1234567", ("2.3.0", "2.5.0")),
        ("Fine in 2.3.1, fails in the 2.4 nightly (2.4.0.dev20240611).", ("2.3.1", "2.4.0.dev20240611")),
        ("It worked in 1.9.1 and fails on torch 2.1.", ("1.9.1", "2.1.0")),
        ("Works in 2.3.\n\nPyTorch version: 2.3.0", ("2.3.0", None)),
        ("The loss should be 1.5 but is wrong: 2.3", (None, None)),
    ],
)
def test_other_claims(prose, expected):
    assert ends(prose) == expected


@pytest.mark.parametrize(
    "prose",
    [
        "Unlike 2.3, torch 2.4 raises an error",
        "torch 2.3 correctly raises an error. torch 2.4 silently passes.",
        "In 2.3 this raised a helpful error, as expected. In 2.4 it segfaults.",
        "With torch 2.4, passing a tuple returns None. With torch 2.3 it returns a tensor.",
        "To avoid the error I pinned torch to 2.3. It crashes with torch 2.4.",
        "This is a regression: 2.3 handles it, 2.4 does not",
        "Since 2.4 only float32 works",
        "Error when loading a checkpoint from torch 2.1 in torch 2.4",
        "Error in torch 2.4: the result is 1.5 instead of 2.0",
        "In torch 2.4 a scale of 2.0 fails, and a scale of 1.5 works",
        "It fails for lr = 1.0 and works with 1.1\nPyTorch version: 2.4.0",
        "It fails on torch 2.4 (Ubuntu, 2.1 GHz)",
        "It fails with lightning (2.2.1).\nPyTorch version: 2.4.0",
        "With PyTorch 2.3, the output is a NaN matrix, but with PyTorch 2.4, it is a zeros matrix.",
    ],
)
def test_what_may_be_misread_is_never_listed_as_found(prose):
    found = {(entry.key, entry.value) for entry in draft_from_report(prose + CODE).entries if not entry.guessed}
    assert {entry for entry in found if entry[0] in ("good", "bad")} <= {("good", "2.3.0"), ("bad", "2.4.0")}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("torch version\tsum\n2.2.0\t1.5\n2.3.0\t1.5\n2.4.0\t2.1 (wrong)", ("2.3.0", "2.4.0")),
        ("PyTorch   result\n-------   ------\n2.3       ok\n2.4       crash", ("2.3.0", "2.4.0")),
        ("scale   result\n2.3     ok\n2.4     crash", (None, None)),
        ("torch   result\n2.4     crash\n\n2.3     ok", (None, "2.4.0")),
    ],
)
def test_a_table_without_bars(table, expected):
    assert ends(f"```\n{table}\n```") == expected
