import math

import pytest

from bisector.report import render, write_reports
from bisector.report.plot import BOTTOM, TOP, PlotPoint, metric_plot
from tests.support.browser import chromium, is_on_screen, visit
from tests.support.results import ERROR, found, nightly, saturated, wordy, write_logs


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def published(result, folder):
    write_reports(result, folder)
    return folder / "report.html"


@pytest.mark.browser
def test_a_reader_goes_from_the_timeline_to_each_ranks_log(browser, tmp_path):
    result = found(metric={"name": "step_ms", "worse": "higher", "before": 12, "after": 18})
    for row in result.probes:
        row.metric = 18 if row.verdict == "fail" else 12
    write_logs(result, tmp_path)
    with visit(browser, published(result, tmp_path)) as page:
        assert not page.is_visible(".timeline")
        for evidence in ("timeline", "traceback"):
            page.click(f"#{evidence} > summary")
        assert "✓ pass" in page.inner_text(".timeline .before") and "✗ fail" in page.inner_text(".timeline .after")
        assert ERROR in page.inner_text("#traceback pre")
        assert "_get_obj_state" in page.inner_text("#cause pre")
        heights = [page.locator(f".point.{verdict}").first.bounding_box()["y"] for verdict in ("fail", "pass")]
        assert heights[0] < heights[1]
        assert not page.is_visible("#probe-6")
        page.click(".timeline .after a")
        assert page.is_visible("#probe-6")
        assert all(f"rank{rank} began on {nightly(14)}" in page.inner_text("#probe-6") for rank in (0, 1))


@pytest.mark.browser
@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(17, 20, 24)")])
def test_the_first_screen_has_the_failure_the_pr_the_lines_and_the_commands(
    browser, tmp_path, scheme, background, width
):
    with visit(browser, published(wordy(), tmp_path), scheme, width) as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "PR 123: Pickle" in page.inner_text("h1")
        parts = (f".card code:has-text('{ERROR}')", "a[href$='/pull/123']", "pre .added", "#reproduce pre.sh")
        assert [part for part in parts if not is_on_screen(page, part)] == []
        assert page.locator(".evidence[open]").count() == 0


@pytest.mark.browser
def test_the_copy_button_copies_the_commands(browser, tmp_path):
    with visit(browser, published(found(), tmp_path)) as page:
        page.locator("#reproduce .copy").first.click()
        page.evaluate("document.body.append(document.createElement('textarea'))")
        page.press("textarea", "Control+v")
        assert page.input_value("textarea") == page.locator("#reproduce pre").first.text_content()
        assert f"pip install torch=={nightly(14)}\ntorchrun" in page.input_value("textarea")


@pytest.mark.browser
@pytest.mark.parametrize("text", ["\"'></title></pre><img src=x onerror=alert(1)>{{ 7*7 }}", "javascript:alert(1)"])
def test_borrowed_text_stays_text(browser, tmp_path, text):
    (tmp_path / "log.txt").write_text(text)
    with visit(browser, published(saturated(text), tmp_path)) as page:
        assert page.locator("img, script, [onerror], a[href]:not([href^='#'])").count() == 0
        assert page.text_content("#probe-1 pre") == page.text_content("#traceback pre") == text


def test_embedded_logs_are_bounded_and_the_boundary_comes_first(tmp_path):
    result = found()
    for row in result.probes:
        row.logs = {f"rank{rank}": f"{row.version}.log" for rank in range(5)}
        (tmp_path / f"{row.version}.log").write_text(f"START\n{'x' * 300_000}\nEND of {row.version}")
    page = render(result, "html", tmp_path)
    assert len(page) < 2_200_000
    assert page.count(f"END of {nightly(14)}") == 15 and "Left out to keep this page small" in page


def test_only_logs_in_the_folder_are_embedded(tmp_path):
    (tmp_path / "private").write_text("not for the page")
    result = found()
    result.probes[0].logs = {"rank0": "../private", "rank1": "absent.log"}
    page = render(result, "html", tmp_path / "report")
    assert "not for the page" not in page and "absent.log cannot be read" in page


@pytest.mark.parametrize("values", [[0], [5, 5], [-3, 2e-9], [1e-320, 0], [1e300, 1], [1, 1 + 1e-15], [1, math.nan]])
def test_any_numbers_stay_inside_the_plot(values):
    plot = metric_plot("m", ["a"], [PlotPoint("a", value, "pass") for value in values])
    assert plot.points and all(TOP <= y <= BOTTOM for _, y, _ in plot.points)
    assert 2 <= len(plot.ticks) <= 8
