"""Give a job this machine's proxies, certificate authority and package index."""

import os
from pathlib import Path

from bisector.index import pip_config

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")


def network_access(folder: Path, *, with_pip: bool = True) -> tuple[dict[str, str], dict[str, str]]:
    """Plain and secret variables that reach the network as this machine does. A CA bundle is copied to `folder`."""
    plain = {}
    bundle = pip_config.ca_bundle()
    if bundle and Path(bundle).is_file():
        (folder / "ca.pem").write_bytes(Path(bundle).read_bytes())
        plain = dict.fromkeys(_CA_VARIABLES, str(folder / "ca.pem"))
    routes = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    if with_pip:
        routes["PIP_INDEX_URL"] = pip_config.index_url()
        routes["PIP_EXTRA_INDEX_URL"] = " ".join(url for url in pip_config.extra_index_urls() if url.startswith("http"))
        routes["PIP_FIND_LINKS"] = " ".join(pip_config.find_links())
        routes["PIP_NO_INDEX"] = str(int(pip_config.no_index()))
    secret = {name: value for name, value in routes.items() if "@" in value}
    return plain | {name: value for name, value in routes.items() if name not in secret}, secret
