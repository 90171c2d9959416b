"""Proxies and private certificate authorities."""

import base64
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from bisector.store import Database
from tests.support.wheels import write_torch


class Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        self.server.asked.append(path)
        self.server.logins.add(self.headers["Authorization"])
        return super().translate_path(urlsplit(path).path)

    def log_message(self, *_):
        pass


@contextmanager
def serving_packages(world, context=None):
    world.listed(write_torch(world.package_dir / "torch", "2.5.0"))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=world.package_dir))
    server.asked, server.logins = [], set()
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def test_a_proxy_carries_torch_and_its_dependencies(world):
    with serving_packages(world) as proxy:
        route = f"http://127.0.0.1:{proxy.server_port}"
        variables = {"HTTP_PROXY": route, "http_proxy": route, "NO_PROXY": None, "no_proxy": None}
        outcome = world.bisect(
            "try", world.repro(), "2.5.0", "--release-index", "pypi", PIP_INDEX_URL="http://127.0.0.1:9", **variables
        )
    assert outcome.code == 0, outcome.err
    assert {"http://127.0.0.1:9/torch/", "http://127.0.0.1:9/numpy/"} <= set(proxy.asked)


@pytest.mark.parametrize("user", ["me", "me@corp.test"])
def test_an_indexs_password_is_sent_but_never_stored(world, user):
    write_torch(world.package_dir / "torch", "2.5.1", "raise ValueError")
    with serving_packages(world) as server:
        index = f"http://{user}:sesame@127.0.0.1:{server.server_port}"
        outcome = world.run(world.repro(good="2.5.0", bad="2.5.1"), "--release-index", "pypi", PIP_INDEX_URL=index)
    assert outcome.code == 0, outcome.err
    assert server.logins - {None} == {"Basic " + base64.b64encode(f"{user}:sesame".encode()).decode()}
    assert "sesame" not in outcome.out + outcome.err
    with Database(world.home / "bisect.sqlite") as database:
        assert not any(b"sesame" in database.unpack(row[0]) for row in database.query("SELECT data FROM facts"))


def test_a_private_authority_is_trusted_only_when_named(world):
    def certificate(name, *more):
        argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run([*argv, *files, *more], cwd=world.root, check=True, capture_output=True)

    certificate("ca", "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(world.root / "server.pem", world.root / "server.key")
    with serving_packages(world, context) as server:
        unset = dict.fromkeys(["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"])
        world.variables |= {**unset, "PIP_INDEX_URL": f"https://127.0.0.1:{server.server_port}"}
        arguments = ("try", world.repro(), "2.5.0", "--release-index", "pypi")
        refused = world.bisect(*arguments)
        assert (refused.code, "SSL_CERT_FILE" in refused.err) == (3, True)
        assert world.bisect(*arguments, PIP_CERT=world.root / "ca.pem").code == 0
