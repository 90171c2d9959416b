"""A release that has a wheel for a Python on which it cannot compile."""

from tests.support.pythons import other_python
from tests.support.world import BUG

SCRIPT = "import torch\ntorch.work()  # under torch.compile\n"


def test_a_repro_that_compiles_gets_a_python_that_both_ends_can_compile_on(world):
    world.release("2.0.1"), world.release("2.1.0", BUG)
    path = f"{other_python('3.10').parent}:{world.variables['PATH']}"
    outcome = world.run(world.repro(SCRIPT, good="2.0.1", bad="2.1.0"), "--dry-run", PATH=path)
    assert outcome.json["machine"]["python"] == "3.10"


def test_dynamos_refusal_gets_advice_on_the_python(world):
    world.release("2.3.1", "raise RuntimeError('Dynamo is not supported on Python 3.12+')"), world.release("2.4.0", BUG)
    notes = world.run(world.repro(good="2.3.1", bad="2.4.0")).json["notes"]
    assert any(note.startswith("2.3.1 cannot use torch.compile") and "Pass --python 3." in note for note in notes)
