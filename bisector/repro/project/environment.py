"""The environment in which the user works on a project. It is only read."""

import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

_IMPORT = re.compile(rb"(?m)^[ \t]*(?:import|from)[ \t]+([A-Za-z_]\w*)")


def find_environment(root: Path) -> Path | None:
    """One that has torch comes first, and of those the active one."""
    active = [Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (value := os.environ.get(name))]
    inside = sorted((each.parent for each in root.glob("*/pyvenv.cfg")), key=lambda each: (each.name != ".venv", each))
    with_torch = [each for each in (*active, *inside) if any(each.glob("lib/python3*/site-packages/torch-*-info"))]
    others = [*inside, *(each for each in active if (each / "pyvenv.cfg").exists() and each != Path(sys.prefix))]
    return next((each for each in (*with_torch, *others) if any(each.glob("lib/python3*/site-packages/*-info"))), None)


def installed_folders(environment: Path) -> dict[str, Path]:
    """By name: what was installed from a folder, such as the user's own fork of a library."""
    found = {}
    for file in environment.glob("lib/python3*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(file.read_text(encoding="utf-8"))
        if "dir_info" in origin and (folder := Path(unquote(urlsplit(origin["url"]).path))).is_dir():
            found[str(canonicalize_name(file.parent.name.partition("-")[0]))] = folder
    return found


def imported_modules(sources: Iterable[bytes]) -> set[str]:
    return {name.decode() for source in sources for name in _IMPORT.findall(source)}


def providers(environment: Path, modules: set[str], programs: set[str]) -> Iterator[str]:
    """The packages that bring one of these modules or programs; with pytest, its plugins too."""
    for each in importlib.metadata.distributions(path=list(map(str, environment.glob("lib/python3*/site-packages")))):
        # What came from a folder, or was built for one torch, is on no index.
        if (
            "Name" not in each.metadata
            or "+" in each.version
            or '"archive_info"' in (each.read_text("direct_url.json") or "")
        ):
            continue
        # A namespace such as `google` belongs to no one package.
        own = re.findall(r"(?m)^(\w+)(?:/__init__\.py|\.py|\.[\w-]*\.?so),", each.read_text("RECORD") or "")
        points = each.entry_points
        is_plugin = "pytest" in programs and points.select(group="pytest11")
        if is_plugin or modules.intersection(own) or programs & points.select(group="console_scripts").names:
            yield canonicalize_name(each.name)
