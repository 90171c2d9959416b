import time

from bisector.index import http
from bisector.index.download import Download
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.events import ignore
from tests.support.index_server import serving


def test_a_mirror_may_take_longer_to_begin_a_wheel_than_a_page(tmp_path, monkeypatch):
    monkeypatch.setattr(http, "PATIENCE", 0.01)
    (tmp_path / "a.whl").write_bytes(b"content")
    with serving(tmp_path) as index:
        index.fault = lambda name, body: time.sleep(0.3)
        wheel = Wheel("a.whl", f"{index.url}/a.whl")
        Download(wheel, tmp_path / "partial", http.Http(), ignore, Cancel()).fetch([wheel.url])
    assert (tmp_path / "partial").read_bytes() == b"content"
