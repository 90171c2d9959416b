import pytest

from tests.support.github_standin import running_standin


@pytest.fixture
def standin():
    with running_standin() as forge:
        yield forge
