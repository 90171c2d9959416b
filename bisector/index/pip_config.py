"""The package index and certificate authority that pip is set up to use."""

import ast
import functools
import os
import re
import subprocess
import sys
import threading

from bisector.model.errors import MachineError

# Set in a file or a variable, these would silence `pip config list` or narrow it to one file.
_NEUTRAL = dict.fromkeys(("PIP_QUIET", "PIP_USER", "PIP_GLOBAL", "PIP_SITE"), "0")
_asking = threading.Lock()


def index_url() -> str:
    configured = _setting("index-url") or os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    if configured:
        return configured.rstrip("/")
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


def extra_index_urls() -> list[str]:
    return (_setting("extra-index-url") or "").split()


def find_links() -> list[str]:
    return (_setting("find-links") or "").split()


def no_index() -> bool:
    return (_setting("no-index") or "").lower() in ("1", "true", "yes", "on")


def ca_bundle() -> str | None:
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"))
    return next(filter(None, named), None) or _setting("cert")


def _setting(name: str) -> str | None:
    variable = os.environ.get("PIP_" + name.upper().replace("-", "_"))
    if variable is not None:
        return variable
    named_file = os.environ.get("PIP_CONFIG_FILE")
    if named_file == os.devnull:
        return None
    with _asking:
        settings = _ask_pip(named_file)
    return settings.get(f"install.{name}", settings.get(f"global.{name}"))


@functools.cache
def _ask_pip(_named_file: str | None) -> dict[str, str]:
    pip = subprocess.run(
        [sys.executable, "-P", "-m", "pip", "config", "list"],
        env={**os.environ, **_NEUTRAL},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if pip.returncode:
        # pip's own words quote the faulty line, which may hold a password.
        raise MachineError(
            f"pip cannot read its settings. Run `{sys.executable} -m pip config list` to see why, and fix that."
        )
    lines = re.findall(r"""^([\w.-]+)=(['"].*['"])$""", pip.stdout, re.MULTILINE)
    return {key: ast.literal_eval(value) for key, value in lines}
