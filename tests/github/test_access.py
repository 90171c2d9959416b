import pytest

from bisector.github import GitHub, PostTarget, parse_target, read_issue
from bisector.model.errors import MachineError, UsageError
from tests.support.github_standin import Fault
from tests.support.github_state import Answer

TOKEN = "a-token-that-nobody-knows"


def test_targets():
    assert parse_target("my-org/my.repo") == PostTarget("my-org/my.repo")
    assert parse_target(" o/.github#12\n") == PostTarget("o/.github", 12)


@pytest.mark.parametrize("text", ["", "repo", "a/b/c", "a/b#", "a/b#0", "a/b#x", "../b", "a/..", "a/b?x", "a/é"])
def test_wrong_targets(text):
    with pytest.raises(UsageError, match="OWNER/REPO"):
        parse_target(text)


def test_the_environment_gives_the_token_and_netrc_does_not(standin, monkeypatch, tmp_path):
    with pytest.raises(MachineError, match="GITHUB_TOKEN or GH_TOKEN"):
        GitHub.from_environment("a/b")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("GITHUB_API_URL", standin.api_url + "/")
    monkeypatch.setenv("GH_TOKEN", standin.tokens["bot"] + "\n")
    assert GitHub.from_environment("a/b").account == "bot"


@pytest.mark.parametrize(
    ("url", "token", "advice"),
    [
        ("http://127.0.0.1:9", TOKEN, "Check the network"),
        ("standin", TOKEN, "wrong or has expired"),
        ("standin", f"{TOKEN}\nmore", "Correct GITHUB_TOKEN"),
        (f"http://me:{TOKEN}@127.0.0.1:9", TOKEN, "plain URL"),
        ("127.0.0.1", TOKEN, "plain URL"),
    ],
)
def test_bad_settings_name_the_advice_and_never_the_token(standin, monkeypatch, url, token, advice):
    monkeypatch.setenv("GITHUB_API_URL", standin.api_url if url == "standin" else url)
    monkeypatch.setenv("GITHUB_TOKEN", token)
    with pytest.raises((MachineError, UsageError), match=advice) as caught:
        GitHub.from_environment("a/b", sleep=lambda seconds: None).check_access()
    assert TOKEN not in str(caught.value)


def test_a_servers_words_are_masked_and_cleaned(standin):
    standin.inject(Fault(Answer(400, f"\x1b[2J {standin.tokens['bot']} is odd")))
    with pytest.raises(MachineError, match=r"400: \[2J \*\*\* is odd"):
        standin.client("a/b").check_access()


@pytest.mark.parametrize(("setting", "value", "word"), [("archived", True, "archived"), ("has_issues", False, "off")])
def test_a_repository_that_takes_no_issues(standin, setting, value, word):
    repo = standin.new_repo()
    setattr(standin.state.repos[repo], setting, value)
    with pytest.raises(MachineError, match=word):
        standin.client(repo).check_access()
    assert standin.writes == []


def test_a_classic_token_needs_its_scope(standin):
    client = standin.client(standin.new_repo())
    standin.scopes = "gist, public_repo"
    client.check_access()
    standin.scopes = "gist, repo:status"
    with pytest.raises(MachineError, match="public_repo"):
        client.check_access()


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("https://git.example/a/b/issues/1", "Set GITHUB_API_URL"),
        ("http://127.0.0.1/a/b", "not an issue's address"),
        ("http://127.0.0.1/a/b/issues/1", "Check the name"),
    ],
)
def test_addresses_that_cannot_be_read(standin, monkeypatch, url, advice):
    monkeypatch.setenv("GITHUB_API_URL", standin.api_url)
    with pytest.raises(UsageError, match=advice):
        read_issue(url)
