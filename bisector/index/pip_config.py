"""The package index and certificate authority that pip is set up to use."""

import configparser
import os
import sys
from pathlib import Path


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
    parser = configparser.RawConfigParser(strict=False)
    for path in _config_files():
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeDecodeError):
            continue  # pip reports this itself
    keys = [(section, key) for section in ("install", "global") for key in (name, name.replace("-", "_"))]
    return next((parser.get(*key) for key in keys if parser.has_option(*key)), None)


def _config_files() -> list[Path]:
    """In pip's order: a later file overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    home = Path.home()
    folders = [
        *(Path(folder, "pip") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)),
        Path("/etc"),
        Path("/Library/Application Support/pip"),
        home / ".pip",
        home / "Library/Application Support/pip",
        Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip"),
        Path(sys.prefix),
    ]
    return [folder / "pip.conf" for folder in folders] + ([Path(named)] if named else [])
