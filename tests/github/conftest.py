import pytest

from tests.support.gitea import running_gitea
from tests.support.github_standin import running_standin


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN", raising=False)
    monkeypatch.delenv("GH_TOKEN", raising=False)
    monkeypatch.setenv("GITHUB_API_URL", "http://127.0.0.1:9")


@pytest.fixture
def standin():
    with running_standin() as forge:
        yield forge


@pytest.fixture(scope="session")
def gitea():
    with running_gitea() as forge:
        yield forge


@pytest.fixture(params=["standin", pytest.param("gitea", marks=pytest.mark.gitea)])
def forge(request):
    return request.getfixturevalue(request.param)
