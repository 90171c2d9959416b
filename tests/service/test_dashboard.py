import shutil

import pytest

from bisector.model.settings import load_settings
from bisector.report.outline import cause_in_brief
from bisector.repro import load_config
from bisector.service.dashboard import build_site
from bisector.service.nightly import read_status
from bisector.service.store import ServiceStore
from bisector.service.watched import load_watched
from bisector.store import Database
from tests.service.incidents import incident, write_history
from tests.support.browser import chromium, is_on_screen, visit
from tests.support.results import ERROR, LONG_NAME, found, wordy, write_logs
from tests.support.world import day, nightly_version

MARKUP = '"><img src=x onerror=alert(1)>'


@pytest.fixture
def site(team):
    world = team.world
    world.repro(stem="saving")
    world.repro(stem="step", metric={"name": "step_ms"})
    world.repro(stem="odd", name=MARKUP)
    world.nightly(20)
    team.config.write_text("{repros: '*.yaml', site: site}")
    config, passing = load_config(team.config), dict.fromkeys(range(1, 21), "passing")
    odd, saving, step = load_watched(config)
    with Database(load_settings().database) as database:
        store = ServiceStore(database, config, [odd, saving, step])
        write_logs(found(), world.home / "run")
        store.runs.save(found(), world.home / "run")
        missed = {number: "broken" if 5 < number < 9 else "passing" for number in passing if number != 5}
        write_history(store, saving, missed, [incident(5, fix=9, run="run-1")])
        write_history(store, step, passing, values={number: 10 + number % 3 for number in passing})
        write_history(store, odd, {**passing, 20: "broken"}, [incident(20, MARKUP)], detail=MARKUP)
    assert not any(row.was_run for row in team.check().rows)
    return team.site


@pytest.mark.browser
def test_a_reader_goes_from_the_grid_to_a_ranks_log_in_a_published_copy(team, site, tmp_path_factory):
    copy = shutil.copytree(site, tmp_path_factory.mktemp("pages") / "site")
    shutil.rmtree(team.world.home)
    with chromium() as browser:
        backgrounds = set()
        for scheme, width in (("light", 1100), ("dark", 380)):
            with visit(browser, copy / "index.html", scheme, width) as page:
                backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.locator("#nights tbody th").all_inner_texts() == [MARKUP, "saving", "step"]
                assert page.locator("img").count() == 0
                assert page.locator("#metrics .point").count() == 20
                saving = page.locator("#nights tbody tr").nth(1)
                assert "".join(saving.locator(".square").all_inner_texts()) == "✓" * 11 + "▲✗✗✗▼✓✓✓✓"
                saving.get_by_text("saving").click()
                assert "fixed in" in page.inner_text("#findings")
                page.locator("#history").get_by_text("✗").first.click()
                assert f"Now: fixed in {nightly_version(9)}" in page.inner_text("#site")
                assert "_rebuild_tensor" in page.text_content("#traceback")
                page.locator("#logs summary").first.click()
                page.locator("#logs details summary").first.click()
                assert "rank1 began" in page.inner_text("#logs")
                page.get_by_text("Dashboard").click()
                assert page.is_visible("#nights")
        assert len(backgrounds) == 2


def test_the_site_follows_the_config_and_keeps_other_files(team, site):
    (site / "history" / "notes.html").write_text("mine")
    (team.world.root / "step.yaml").unlink()
    team.check()
    assert sorted(path.name.partition("-")[0] for path in site.glob("history/*")) == ["img", "notes.html", "saving"]
    shutil.rmtree(site)
    team.check()
    assert (site / "reports" / "run-1.html").exists()


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """35 nights of 15 repros with long names on two variants, which all have an open regression of their own."""
    root = tmp_path_factory.mktemp("crowded")
    for number in range(15):
        (root / f"{LONG_NAME}_{number}.yaml").write_text("code: import torch")
    (root / "nightly.yml").write_text("{repros: '*.yaml', matrix: {variant: [cpu, cu130]}}")
    config, settings, result = load_config(root / "nightly.yml"), load_settings(home=root / "home"), wordy()
    with Database(settings.database) as database:
        database.query("PRAGMA synchronous = OFF")
        store = ServiceStore(database, config, load_watched(config))
        for first_bad, watched in enumerate(load_watched(config), 6):
            store.runs.save(wordy(id=f"run-{first_bad}-"), root)
            broke = incident(first_bad, run=f"run-{first_bad}-").model_copy(update={"cause": cause_in_brief(result)})
            nights = {number: "passing" if number < first_bad else "broken" for number in range(1, 36)}
            write_history(store, watched, nights | ({35: "unusable"} if first_bad == 6 else {}), [broke], detail=ERROR)
        build_site(root / "site", "nightly", read_status(config, settings, day(35)), store)
    with chromium() as browser:
        yield browser, root / "site"


@pytest.mark.browser
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_a_crowded_site_answers_on_the_first_screen_and_hides_nothing(crowded, scheme, width):
    browser, site = crowded

    def hidden(*parts):
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return [part for part in parts if not is_on_screen(page, part)]

    answer = (f"code:has-text('{ERROR}')", "a[href$='/pull/123']", "pre .added", "figure pre.sh")
    with visit(browser, site / "index.html", scheme, width) as page:
        assert page.inner_text("#counts strong") == "30 broken."
        assert f"torch=={nightly_version(5)}" in page.inner_text("#pin")
        assert hidden("#pin pre", "#broken .links a", *answer) == []
        assert "27 more" in page.inner_text("#broken") and page.locator("#broken .regression").count() == 30
        assert "PR 123: Pickle" in page.locator(".regression").nth(1).inner_text()

        row = "#nights tbody tr:first-child"
        page.locator(f"{row} th").scroll_into_view_if_needed()
        assert page.get_attribute(f"{row} .square", "title").startswith(str(day(35)))
        assert (
            hidden(f"{row} td:nth-of-type(2) .square", f"{row} td:nth-of-type({36 if width > 400 else 7}) .square")
            == []
        )
        labels = page.locator("#nights tbody th a")
        assert len(set(labels.all_inner_texts())) == 30
        assert labels.evaluate_all("links => links.every(link => link.scrollWidth <= link.clientWidth)")
        assert page.locator("#nights span.square.fail").count() == 0  # each is a link

        labels.last.click()
        assert hidden(*answer) == []
        page.locator("#history a.square").first.click()
        assert hidden("#site a", *answer) == []
