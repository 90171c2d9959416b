import datetime as dt
import http.client
from urllib.parse import urlsplit

import pytest

from bisector.model.errors import MachineError
from bisector.repro import load_config
from bisector.service.posting import Delivery
from bisector.service.result import NightlyResult
from bisector.service.rows import ReproRow
from bisector.service.serve import Clock, Scheduler, serving
from bisector.service.state import ReproState
from tests.service.incidents import nightly


def test_the_schedule_looks_again_for_a_late_nightly_and_outlives_errors(team):
    team.world.repro()
    now, checks = dt.datetime(2025, 1, 1, 15, tzinfo=dt.UTC), []
    published = {1: "01 12:00", 2: "02 12:00", 3: "03 14:10", 5: "05 12:00"}

    def sleep(seconds):
        nonlocal now
        now += dt.timedelta(seconds=seconds)
        if now.day == 6:
            raise KeyboardInterrupt

    def check(config):
        checks.append(f"{now:%d %H:%M}")
        if checks[-1] == "02 13:00":
            raise MachineError("The index is down.")
        newest = max(number for number, moment in published.items() if moment <= checks[-1])
        state = ReproState(outcome="passing", checked=nightly(newest), settled=True)
        return NightlyResult("", [ReproRow("a", "a", state)], Delivery(), team.site)

    said = []
    scheduler = Scheduler(load_config(team.config), check, said.append, Clock(lambda: now, sleep), retry=3600)
    with pytest.raises(KeyboardInterrupt):
        scheduler.run()
    never_came = [f"04 {hour}:00" for hour in range(13, 19)]
    assert checks == ["01 15:00", "02 13:00", "02 14:00", "03 13:00", "03 14:00", "03 15:00", *never_came, "05 13:00"]
    assert "Error: The index is down." in said
    assert scheduler.health()["next_check"] == "2025-01-06T13:00:00+00:00"


def test_only_the_sites_pages_are_served(tmp_path):
    site = tmp_path / "site"
    (site / "reports").mkdir(parents=True)
    for path in (site / "index.html", site / "reports" / "a.html", site / "nightly.yaml", tmp_path / "outside.html"):
        path.write_text(path.name)
    (site / "status.json").write_text("{}")
    (site / "link.html").symlink_to(tmp_path / "outside.html")

    with serving(site, "127.0.0.1", 0, lambda: {"status": "ok"}) as url:

        def ask(path, method="GET"):
            connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
            connection.request(method, path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

        assert ask("/") == (200, "index.html")
        assert ask("/reports/a.html?x=1") == (200, "a.html")
        assert ask("/healthz") == (200, '{"status": "ok"}')
        assert (ask("/status.json"), ask("/constraints.txt")[0]) == ((200, "{}"), 404)
        assert ask("/", "HEAD") == (200, "")
        outside = ["/../outside.html", "/%2e%2e/outside.html", f"/{tmp_path}/outside.html", "/link.html"]
        assert {ask(path)[0] for path in [*outside, "/reports/", "/nightly.yaml", "/a%00.html"]} == {404}
        assert {ask("/index.html", method)[0] for method in ("POST", "PUT", "DELETE")} == {501}
        with pytest.raises(MachineError, match="--port"), serving(site, "127.0.0.1", urlsplit(url).port, dict):
            pass
