import pytest

from bisector.model.errors import UsageError
from bisector.repro import load_repro


def load(tmp_path, text, **flags):
    (tmp_path / "repro.yaml").write_text(f"code: print(1)\n{text}")
    return load_repro(tmp_path / "repro.yaml", flags)


def test_one_thing_or_several_can_be_compared(tmp_path):
    assert load(tmp_path, "compare: STDOUT").compare == ("stdout",)
    repro = load(tmp_path, "compare: [./out/weights.pt, stdout]\nrtol: 1e-5\natol: 0")
    assert (repro.compare, repro.rtol, repro.atol) == (("out/weights.pt", "stdout"), 1e-5, 0)


def test_flags_win_over_the_file(tmp_path):
    repro = load(tmp_path, "compare: stdout\nrtol: 1", compare=["a.npy"], rtol="2%")
    assert (repro.compare, repro.rtol, repro.atol) == (("a.npy",), 0.02, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("compare: /tmp/weights.pt", "working folder"),
        ("compare: ../weights.pt", "working folder"),
        ("compare: true", "Write stdout"),
        ("compare: stdout\nrtol: -1", "not a tolerance"),
        ("compare: stdout\natol: nan", "not a tolerance"),
        ("rtol: 1e-3", "needs something to compare"),
        ("compare: stdout\nmetric: seconds", "Keep one"),
        ("compare: stdout\nexpect: boom", "Keep one"),
    ],
)
def test_mistakes_are_named(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        load(tmp_path, text)
