"""What a reader meets first in a report, and whether its words can be misread."""

import io
import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from bisector.model.events import Note, Probed
from bisector.model.failure import Failure
from bisector.model.observation import Observation
from bisector.oracle import Criterion
from bisector.projects.torch.history import releases_around
from bisector.report import render
from bisector.report.listeners import describe_probe
from bisector.report.live import LiveView
from bisector.repro import Metric
from bisector.repro.keys import ConfigKeys, ReproKeys
from tests.support.results import ERROR, found, nightly, wordy
from tests.support.world import BUG, day, nightly_version


def test_markdown_has_the_answer_above_the_first_fold():
    above, _, below = render(wordy(), "markdown").partition("<details>")
    wanted = [ERROR, "/pull/123)", "+        state = torch._utils", "pip install", "torchrun", "torch.load(path)"]
    places = [above.index(text) for text in wanted]
    assert places == sorted(places)
    assert "PR 123: Pickle" in above.splitlines()[0]
    assert "| Verdict |" not in above and "<summary>Probes</summary>" in below


def test_a_long_diff_is_folded_and_none_of_it_is_lost():
    diff = "".join(f"+line {number}\n" for number in range(300))
    text = render(found(cause={"kind": "python", "diff": diff}), "markdown")
    assert text.partition("<details>")[0].count("+line") == 12 and diff in text


@pytest.mark.parametrize("style", ["markdown", "html"])
def test_a_report_on_changed_numbers_has_each_builds_value(style):
    builds = [{"version": nightly(14), "fails": True, "value": "loss 0.6931", "largest": 0.1, "share": 1}]
    text = render(found(difference={"reference": nightly(13), "where": "line 3 of stdout", "builds": builds}), style)
    assert "loss 0.6931" in text and "line 3 of stdout" in text


def test_a_fix_has_no_culprit_and_the_newest_build_is_in_the_past():
    text = render(found(direction="fix"), "terminal")
    assert "Fixed by  PR 123" in text and "Culprit" not in text
    assert f"{nightly(29)} had this failure when it was tried" in text


def test_an_experiment_is_shown_beside_the_published_wheel():
    row = {"version": f"new torch/core.py on {nightly(13)}", "verdict": "fail", "seconds": 1, "cached": False}
    text = render(found(experiments=[row]), "markdown")
    assert "| Verdict | As published |" in text and f"on {nightly(13)}` | fail | pass |" in text


def test_the_rank_is_no_part_of_the_failure_line():
    lines = render(found(), "terminal").splitlines()
    assert f"Failure  RuntimeError: {ERROR}" in lines and "Seen on  rank 0" in lines


def test_the_failure_line_keeps_dynamos_explanation():
    message = "Data-dependent branching\n  Explanation: Detected `if x.sum() > 0`.\n  Hint: Use torch.cond."
    headline = Failure(kind="exception", type="Unsupported", message=message).headline
    assert headline == "Unsupported: Data-dependent branching. Explanation: Detected `if x.sum() > 0`."


def test_the_live_view_breaks_no_word_and_no_url():
    words = [*["incomprehensibilities"] * 9, "https://wheels.example/" + "long-path/" * 12]
    console = Console(file=io.StringIO(), width=100)
    for event in (Note(" ".join(words)), Probed("v1", "fail", 1, " ".join(words[:6]))):
        LiveView(console)(event)
    lines = console.file.getvalue().splitlines()
    assert [line for line in lines if len(line) > 100] == words[-1:]
    assert " ".join(lines).split().count(words[0]) == 15


@pytest.mark.parametrize(("cut", "word"), [(None, "measured"), (20, "fail"), (40, "pass")])
def test_a_metric_passes_only_once_it_is_known_what_is_too_slow(cut, word):
    criterion, seen = (
        Criterion(metric=Metric("ms"), cut=cut),
        Observation(version="", outcome="passed", metrics={"ms": 30}),
    )
    assert describe_probe(Probed("v1", criterion.verdict(seen), 1, is_judged=criterion.can_judge(seen)))[1] == word


@pytest.mark.parametrize(("keys", "name"), [(ReproKeys, "notify"), (ConfigKeys, "nnodes"), (ConfigKeys, "timeout")])
def test_a_key_that_resembles_none_gets_no_guess(keys, name):
    assert "Did you mean" not in keys._unknown(name)


def test_advice_names_no_release_that_may_not_exist():
    assert releases_around(day(1000), day(1010)) == ("2.14.0", "latest")


def test_the_reproduce_blocks_run_as_written_in_a_clean_environment(world, tmp_path_factory):
    world.package("helper", "1.0")
    world.nightlies(2, first_bad=2)
    source = "import os, sys, helper, torch\nassert (sys.argv[1], os.environ['MODE']) == ('a b', 'x y')\ntorch.work()\n"
    repro = world.repro(source, good=1, bad=2, requirements=["helper"], args=["a b"], env={"MODE": "x y"})
    search = world.run(repro, "--out", world.root / "out")
    for number, probe in enumerate(search.json["probes"], 1):
        assert all(path.startswith(f"logs/probe-{number}-") for path in probe["logs"].values())
    assert len(list(world.root.glob("out/logs/*"))) == len(search.json["probes"])

    section = (world.root / "out/report.md").read_text().partition("### Reproduce")[2].partition("\n### ")[0]
    bad, script, versions, good = (token.content for token in MarkdownIt().parse(section) if token.type == "fence")
    assert "helper==1.0" in versions
    folder = tmp_path_factory.mktemp("reader")
    (folder / "repro.py").write_text(script)
    variables = {
        "PATH": f"{sys.base_prefix}/bin:{os.defpath}",
        "HOME": str(folder),
        **{name: world.variables[name] for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE")},
    }
    failed, passed = (
        subprocess.run(["sh", "-ec", block], cwd=folder, env=variables, capture_output=True, text=True, check=False)
        for block in (bad, good)
    )
    assert failed.stderr.endswith("RuntimeError: the storage is not resizable\n")
    assert passed.returncode == 0 and f"torch-{nightly_version(1)}" in passed.stdout


def test_the_verdict_is_printed_once_and_a_nightly_index_that_is_off_is_named(world):
    world.release("2.5.0"), world.release("2.6.0", BUG)
    outcome = world.bisect("run", world.repro(good="2.5.0", bad="2.6.0"), "--nightly-index", "none", "--confirm", 0)
    assert (outcome.err + outcome.out).count("is the first failing release") == 1
    assert "gave no closer answer: --nightly-index is" in outcome.out
