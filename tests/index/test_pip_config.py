import os
import subprocess

import pytest

from bisector.index import pip_config
from bisector.model.errors import MachineError


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return tmp_path / "pip.conf"


def test_pip_is_asked_once_whatever_else_its_file_sets(config, monkeypatch):
    config.write_text(
        "[global]\nquiet = 2\nuser = true\nindex-url = http://127.0.0.1:9/global\n"
        "extra_index_url =\n  http://127.0.0.1:9/a\n  http://127.0.0.1:9/it's\n"
        "[install]\nindex-url = http://127.0.0.1:9/install/\n"
    )
    assert pip_config.index_url() == "http://127.0.0.1:9/install"
    monkeypatch.setattr(subprocess, "run", None)
    assert pip_config.extra_index_urls() == ["http://127.0.0.1:9/a", "http://127.0.0.1:9/it's"]


def test_a_variable_settles_it_without_pip(config, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:9/variable")
    assert pip_config.index_url() == "http://127.0.0.1:9/variable"


def test_a_file_that_pip_cannot_read_is_not_taken_for_an_empty_one(config):
    config.write_text("index-url = http://me:sesame@127.0.0.1:9\n")
    with pytest.raises(MachineError, match="pip config list") as caught:
        pip_config.index_url()
    assert "sesame" not in str(caught.value)
