"""`bisector.run`, `Result`, `UsageError`, and the events that `on_event` receives."""

import dataclasses
import inspect
import json
import os

import pytest

import bisector
from bisector.model import events
from tests.released.fields import RESULT, assert_fields
from tests.support.index_server import serving
from tests.support.world import day, nightly_version

UNSET = """
    good bad nproc launcher expect device variant python timeout flaky confirm budget jobs ray out home nightly_index
    release_index pytorch_repo runtime image cache_size
"""
DEFAULTS = {**dict.fromkeys(UNSET.split()), "depth": "commit", "skip": (), "fresh": False}
EVENTS = {
    "Note": "text",
    "Window": "labels low high steps_left",
    "Step": "label doing",
    "Transfer": "filename done total finished background",
    "Probed": "label verdict seconds detail",
}


@pytest.fixture(autouse=True)
def in_the_world(world, monkeypatch):
    for name in set(os.environ) - set(world.variables):
        monkeypatch.delenv(name)
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)


def test_the_signature_of_run():
    assert {"run", "Result", "UsageError"} <= set(bisector.__all__)
    parameters = inspect.signature(bisector.run).parameters
    first, *others = parameters.values()
    assert (first.name, first.kind) == ("repro", first.POSITIONAL_OR_KEYWORD)
    assert {name: parameters[name].default for name in DEFAULTS} == DEFAULTS
    assert "on_event" in parameters
    assert all(each.default is not each.empty for each in others)


@pytest.mark.parametrize("name", EVENTS)
def test_an_event_has_its_fields_in_order(name):
    released = EVENTS[name].split()
    assert [field.name for field in dataclasses.fields(getattr(events, name))][: len(released)] == released


def test_a_search_returns_its_result_prints_nothing_and_tells_its_progress(world, capfd):
    world.nightlies(3, first_bad=2)
    heard, out, nights = [], world.root / "out", tuple(map(nightly_version, (1, 2, 3)))
    with serving(world.nightly_dir) as index:
        where = {"nightly_index": index.url, "out": out, "on_event": heard.append}
        result = bisector.run(world.repro(), good=str(day(1)), bad=str(day(3)), depth="nightly", confirm=1, **where)

    assert isinstance(result, bisector.Result)
    assert (result.status, result.exit_code, result.is_replay, result.schema_version) == ("found", 0, False, 1)
    assert (result.before.version, result.after.date, result.failure.type) == (nights[0], day(2), "RuntimeError")
    assert_fields(json.loads(result.model_dump_json()), RESULT)
    assert bisector.Result.model_validate_json((out / "result.json").read_text()) == result
    assert tuple(capfd.readouterr()) == ("", "")

    notes, windows, steps, transfers, probed = (
        [event for event in heard if isinstance(event, getattr(events, name))] for name in EVENTS
    )
    assert notes and all(isinstance(note.text, str) for note in notes)
    assert [(each.labels, each.low, each.high) for each in (windows[0], windows[-1])] == [
        (nights, 0, 2),
        (nights, 0, 1),
    ]
    assert {"installing", "running", ""} <= {step.doing for step in steps}
    assert set(nights) <= {step.label for step in steps}
    assert {each.filename for each in transfers if each.finished} >= {each.name for each in world.nightly_dir.iterdir()}
    assert sorted((each.label, each.verdict) for each in probed) == sorted(
        (row.version, row.verdict) for row in result.probes
    )
    assert all("not resizable" in each.detail for each in probed if each.verdict == "fail")


@pytest.mark.parametrize(
    "wrong", [{"repro": "absent.yaml"}, {"depth": "deep"}, {"budget": "soon"}, {"jobs": 0}], ids=str
)
def test_a_wrong_call_raises_usage_error(world, wrong):
    world.nightlies(2, first_bad=2)
    with pytest.raises(bisector.UsageError) as raised:
        bisector.run(**{"repro": world.repro(good=1, bad=2), **wrong})
    assert raised.value.exit_code == 2


def test_trouble_with_the_machine_is_a_result(world):
    world.nightlies(2, first_bad=2)
    result = bisector.run(world.repro(good=1, bad=2), device="cuda")
    assert (result.status, result.exit_code, result.after) == ("environment", 3, None)
