import shutil

import pytest

from bisector.model.settings import load_settings
from bisector.repro import load_config
from bisector.service.nightly import load_watched
from bisector.service.store import ServiceStore
from bisector.store import Database
from tests.service.incidents import incident, write_history
from tests.support.browser import chromium, visit
from tests.support.results import found, write_logs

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
                assert "".join(saving.locator(".square").all_inner_texts()) == "✓✓✓✓▼✗✗✗▲" + "✓" * 11
                saving.get_by_text("saving").click()
                assert "fixed in" in page.inner_text("#findings")
                page.locator("#history").get_by_text("▼").first.click()
                assert "_rebuild_tensor" in page.text_content("#traceback")
                page.locator("#logs summary").first.click()
                page.locator("#logs details summary").first.click()
                assert "rank1 began" in page.inner_text("#logs")
        assert len(backgrounds) == 2


def test_the_site_follows_the_config_and_keeps_other_files(team, site):
    (site / "history" / "notes.html").write_text("mine")
    (team.world.root / "step.yaml").unlink()
    team.check()
    assert sorted(path.name.partition("-")[0] for path in site.glob("history/*")) == ["img", "notes.html", "saving"]
    shutil.rmtree(site)
    team.check()
    assert (site / "reports" / "run-1.html").exists()
