import pytest

from bisector.model.errors import UsageError
from bisector.repro import Cell, GitHubTarget, NightlyConfig, load_config, shipped_repros


@pytest.fixture
def load(tmp_path):
    (tmp_path / "r" / "sub").mkdir(parents=True)
    for name in ("r/b.yaml", "r/a.yaml", "r/a.py", "r/sub/repro.yaml"):
        (tmp_path / name).write_text("not loaded: [")

    def load(text):
        (tmp_path / "nightly.yaml").write_text(text)
        return load_config(tmp_path / "nightly.yaml")

    return load


def test_blank_repros_are_refused(load):
    with pytest.raises(UsageError, match="repros: this is empty"):
        load("repros: ' '")


def test_every_key(load, tmp_path):
    config = load("""
repros: [r/*.yaml, r/a.yaml, parameter_state]
matrix: {variant: [cpu, cu130, CPU], python: 3.10}
schedule: 30 6 * * mon-fri
keep_wheels: all
site: ./site
junit: out/junit.xml
depth: nightly
budget: 2h
github: {repo: owner/name, labels: good first issue, post_api_errors: yes}
""")
    assert config == NightlyConfig(
        path=tmp_path / "nightly.yaml",
        repros=tuple(sorted([tmp_path / "r/a.yaml", tmp_path / "r/b.yaml", shipped_repros()["parameter_state"]])),
        cells=(Cell("cpu", "3.10"), Cell("cu130", "3.10")),
        schedule="30 6 * * mon-fri",
        keep_wheels="all",
        site=tmp_path / "site",
        junit=tmp_path / "out/junit.xml",
        depth="nightly",
        budget=7200,
        github=GitHubTarget("owner/name", ("good first issue",), True),
    )


@pytest.mark.parametrize("glob", ["r/*", "'**/*.yaml'", "[r, r/sub]"])
def test_wide_globs_take_neither_scripts_nor_the_config(load, glob):
    config = load(f"repros: {glob}")
    assert [path.name for path in config.repros] == ["a.yaml", "b.yaml", "repro.yaml"]
    assert (config.cells, config.schedule, config.github) == ((Cell(),), "0 13 * * *", None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("  - x/*.yaml", "matches no repro"),
        ("schedule: 0 25 * * *", "bad hour"),
        ("schedule: 0 0 30 2 *", "not a cron schedule"),
        ("schedule: nightly", "five fields"),
        ("schedule: */5 * * * *", "quotes"),
        ("matrix: {variants: cpu}", "Did you mean 'variant'"),
        ("github: {labels: a}", "`repo` is missing"),
        ("github: a/..", "owner/name"),
        ("site: r/a.py", "Name a folder"),
    ],
)
def test_faults(load, line, words):
    with pytest.raises(UsageError, match=f"nightly.yaml:3: .*{words}"):
        load(f"repros:\n  - r\n{line}")
