import os

import pytest

from tests.service.team import Team
from tests.support.gitea import running_gitea
from tests.support.github_standin import running_standin


@pytest.fixture
def standin():
    with running_standin() as forge:
        yield forge


@pytest.fixture
def gitea():
    with running_gitea() as forge:
        yield forge


@pytest.fixture
def team(world, standin, monkeypatch):
    for name in set(os.environ) - set(world.variables):
        monkeypatch.delenv(name)
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    return Team(world, standin)
