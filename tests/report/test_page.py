import math

import pytest

from bisector.report import render, write_reports
from bisector.report.page import BOTTOM, TOP, PlotPoint, metric_plot
from tests.support.browser import chromium, visit
from tests.support.results import ERROR, found, nightly, saturated, write_logs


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
        assert "✓ pass" in page.inner_text(".timeline .before") and "✗ fail" in page.inner_text(".timeline .after")
        assert ERROR in page.inner_text("#failure pre")
        assert "_get_obj_state" in page.inner_text("#cause pre")
        heights = [page.locator(f".point.{verdict}").first.bounding_box()["y"] for verdict in ("fail", "pass")]
        assert heights[0] < heights[1]
        assert not page.is_visible("#probe-6")
        page.click(".timeline .after a")
        assert page.is_visible("#probe-6")
        assert all(f"rank{rank} began on {nightly(14)}" in page.inner_text("#probe-6") for rank in (0, 1))


@pytest.mark.browser
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(17, 20, 24)")])
def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, tmp_path, scheme, background):
    with visit(browser, published(found(tag="cpu.replay"), tmp_path), scheme, width=375) as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.browser
@pytest.mark.parametrize("text", ["\"'></title></pre><img src=x onerror=alert(1)>{{ 7*7 }}", "javascript:alert(1)"])
def test_borrowed_text_stays_text(browser, tmp_path, text):
    (tmp_path / "log.txt").write_text(text)
    with visit(browser, published(saturated(text), tmp_path)) as page:
        assert page.locator("img, script, [onerror], a[href]:not([href^='#'])").count() == 0
        assert page.text_content("#probe-1 pre") == page.text_content("#failure pre") == text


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
