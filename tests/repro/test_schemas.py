import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from bisector.repro import shipped_repros
from bisector.repro.keys import ConfigKeys, ReproKeys
from bisector.repro.schemas import write_schemas

ROOT = Path(__file__).parents[2]


def accepts(name, text):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    # Editors read YAML 1.2, in which a date is a string.
    document = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return jsonschema.Draft7Validator(schema).is_valid(document)


def test_the_published_schemas_are_current(tmp_path):
    write_schemas(tmp_path)
    for path in tmp_path.iterdir():
        jsonschema.Draft7Validator.check_schema(json.loads(path.read_text()))
        assert (ROOT / "schemas" / path.name).read_text() == path.read_text(), (
            "python -m bisector.repro.schemas schemas"
        )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("repro", "{script: a.py, good: 2.10, bad: 2023-01-11, python: 3.10, timeout: 90, nproc: '2', device: CUDA}"),
        ("repro", "{code: x, env: {A: 1, B: true, C: }, requirements: numpy, flaky: 'Yes', metric: ms, good: }"),
        ("repro", "{stages: [{command: [a, 1], torch: 2.3.1}], expect: [x, {signal: 11}], args: a b, env: [A=1]}"),
        ("nightly", "{repros: a.yaml, matrix: {python: 3.10, variant: [cpu]}, github: o/r, keep_wheels: last_good}"),
    ],
)
def test_lenient_forms_are_accepted(name, text):
    assert accepts(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [("repro", "scirpt: a.py"), ("repro", "nproc: 0"), ("repro", "device: tpu"), ("nightly", "site: x")],
)
def test_faults_are_marked(name, text):
    assert not accepts(name, text)


def test_shipped_repros_are_accepted():
    assert {accepts("repro", path.read_text()) for path in shipped_repros().values()} == {True}


def test_the_reference_names_every_key():
    for form, name in ((ReproKeys, "repro-files.md"), (ConfigKeys, "every-night.md")):
        page = (ROOT / "docs" / name).read_text()
        assert [key for key in form.model_fields if f"`{key}`" not in page] == []
