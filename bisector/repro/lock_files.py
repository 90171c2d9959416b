"""The packages of an environment, from pip freeze output, uv.lock, pylock.toml, poetry.lock or a venv's folder."""

import importlib.metadata
import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from bisector.model.errors import UsageError
from bisector.model.redaction import without_credentials
from bisector.repro.files import anchored, exists, read_text
from bisector.repro.values import quoted

_MAX_BYTES = 2**26
_FORMS = "Give the output of `pip freeze`, a uv.lock, a pylock.toml, a poetry.lock or a venv's folder."
_OF_TORCH = ("torch", "torchvision", "torchaudio")

Markers = Mapping[str, str]  # the values that differ from this process's, such as python_version
Table = dict[str, Any]


@dataclass
class PackageList:
    path: Path
    versions: dict[str, str] = field(default_factory=dict)  # by normalised name; a URL stands for a version
    loose: dict[str, str] = field(default_factory=dict)  # requirement lines of those that have no one version
    own: list[str] = field(default_factory=list)  # editable and local projects, which no index has
    options: list[str] = field(default_factory=list)  # of pip, such as --extra-index-url
    python: str | None = None  # only a venv says
    requires_python: str = ""

    def add(self, name: str, version: str) -> None:
        name = canonicalize_name(name)
        with suppress(InvalidVersion):
            version = str(Version(version))
        if (other := self.versions.setdefault(name, version)) != version:
            both = without_credentials(f"{other} and {version}")
            raise UsageError(f"{self.path} has two versions of {name} for one Python, {both}. Keep one.")

    def add_url(self, name: str, url: str) -> None:
        name, path = canonicalize_name(name), Path(unquote(urlsplit(url).path))
        if name not in _OF_TORCH and (not url.startswith("file:") or (exists(path) and path.is_file())):
            return self.add(name, url)
        with suppress(InvalidWheelFilename):
            return self.add(name, str(parse_wheel_filename(path.name)[1]))
        if url.startswith("file:") and exists(path):
            self.own.append(name)
        else:  # conda leaves the folder in which it built the package
            self.loose[name] = name
        return None


def read_packages(path: Path, markers: Markers) -> PackageList:
    """The form is told by the content, because people rename these files."""
    found = PackageList(path)
    try:
        if path.is_dir():
            _read_venv(found)
        elif re.search(r"(?m)^\s*(\[\[\s*packages?\s*]]|(lock-)?version\s+=\s)", text := read_text(path, _MAX_BYTES)):
            _read_toml(found, tomllib.loads(text), markers)
        else:
            _read_requirements(found, path, markers, ())
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        what = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged: {what}. Make it again with the tool that wrote it.") from None
    if not found.versions:
        raise UsageError(f"{path} names no package with its version. {_FORMS}")
    return found


def _holds(marker: str | None, markers: Markers) -> bool:
    return not marker or Marker(marker).evaluate({**markers})


def _read_requirements(found: PackageList, path: Path, markers: Markers, including: tuple[Path, ...]) -> None:
    pending = ""
    for number, text in enumerate([*read_text(path, _MAX_BYTES).split("\n"), ""], 1):
        pending += " ".join(re.sub(r"(^|\s)#.*", "", text).split())
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = re.sub(r"\s--[a-z].*", "", pending).strip(), ""
        if included := re.fullmatch(r"(?:-r ?|--requirement[ =])(.+)", line):
            if (other := anchored(included[1], path.parent)) not in including:
                _read_requirements(found, other, markers, (*including, path))
        elif re.match(r"-e|--editable|\.{0,2}/|\.$|[\w+]+://", line):
            egg = re.search(r"egg=([\w.-]+)", line)
            found.own.append(egg[1] if egg else without_credentials(line.split()[-1]))
        elif re.match(r"--?[a-z]", line):
            found.options.append(re.split("[ =]", line)[0])
        elif line:
            try:
                _add_requirement(found, Requirement(line), markers)
            except InvalidRequirement:
                shown = quoted(without_credentials(line))
                raise UsageError(f"{path}:{number}: {shown} is not a line like numpy==2.2.6. {_FORMS}") from None


def _add_requirement(found: PackageList, requirement: Requirement, markers: Markers) -> None:
    if requirement.marker and not requirement.marker.evaluate({**markers}):
        return
    exact = [each.version for each in requirement.specifier if each.operator[:2] == "==" and "*" not in each.version]
    if requirement.url:
        found.add_url(requirement.name, requirement.url)
    elif exact:
        found.add(requirement.name, exact[0])
    else:
        found.loose[canonicalize_name(requirement.name)] = f"{requirement.name}{requirement.specifier}"


def _read_toml(found: PackageList, lock: Table, markers: Markers) -> None:
    found.requires_python = str(lock.get("requires-python", ""))
    if "packages" in lock:
        _read_pylock(found, lock, markers)
    elif "version" in lock:
        _read_uv(found, lock.get("package", []), markers)
    else:
        _read_poetry(found, lock.get("package", []), markers)


def _read_pylock(found: PackageList, lock: Table, markers: Markers) -> None:
    chosen: dict[str, Any] = {**markers, "dependency_groups": frozenset(lock.get("default-groups", ()))}
    for package in lock["packages"]:
        if "marker" in package and not Marker(package["marker"]).evaluate(chosen, context="lock_file"):
            continue
        name, vcs, archive = package["name"], package.get("vcs", {}), package.get("archive", {})
        if "url" in vcs:
            found.add_url(name, f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}")
        elif "url" in archive:
            found.add_url(name, archive["url"])
        elif vcs or "directory" in package or "version" not in package:
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_uv(found: PackageList, packages: list[Table], markers: Markers) -> None:
    """What `uv sync` installs. The markers are on the edges, so the graph is walked from the project."""

    def is_project(package: Table) -> bool:
        return bool({"editable", "virtual"} & package.get("source", {}).keys())

    def is_of_this_fork(package: Table) -> bool:
        return any(_holds(marker, markers) for marker in package.get("resolution-markers") or [None])

    roots = list(filter(is_project, packages)) or list(filter(is_of_this_fork, packages))
    edges = [*roots, *(edge for root in roots for edge in root.get("dev-dependencies", {}).get("dev", ()))]
    seen: set[tuple[int, str]] = set()
    while edges:
        edge = edges.pop()
        for at, package in enumerate(packages):
            is_meant = all(edge[key] == package.get(key) for key in ("name", "version", "source") if key in edge)
            if not (is_meant and _holds(edge.get("marker"), markers)):
                continue
            extras = {"": package.get("dependencies", ()), **package.get("optional-dependencies", {})}
            for extra in ("", *edge.get("extra", ())):
                edges += extras.get(extra, ()) if (at, extra) not in seen else ()
                seen.add((at, extra))
    for package in (packages[at] for at, extra in sorted(seen) if not extra):
        name, source = package["name"], package.get("source", {})
        if "git" in source:
            url = urlsplit(source["git"])
            found.add_url(name, f"git+{url.scheme}://{url.netloc}{url.path}@{url.fragment}")
        elif "url" in source:
            found.add_url(name, source["url"])
        elif source and "registry" not in source:
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_poetry(found: PackageList, packages: list[Table], markers: Markers) -> None:
    # Before Poetry 2 a package had no marker of its own, only those of the packages that ask for it.
    asked: dict[str, list[str | None]] = {}
    for name, wanted in (each for package in packages for each in package.get("dependencies", {}).items()):
        for each in wanted if isinstance(wanted, list) else [wanted]:
            marker = each.get("markers") if isinstance(each, dict) else None
            asked.setdefault(canonicalize_name(name), []).append(None if "extra" in (marker or "") else marker)
    for package in packages:
        name, own, source = canonicalize_name(package["name"]), package.get("markers"), package.get("source", {})
        conditions = [own.get(group) for group in package["groups"]] if isinstance(own, dict) else [own]
        conditions = conditions if own or "groups" in package else asked.get(name, [None])
        if package.get("optional") or not any(_holds(marker, markers) for marker in conditions):
            continue
        if source.get("type") == "git":
            found.add_url(name, f"git+{source['url']}@{source['resolved_reference']}")
        elif source.get("type") == "url":
            found.add_url(name, source["url"])
        elif source.get("type") in ("directory", "file"):
            found.own.append(name)
        else:
            found.add(name, package["version"])


def _read_venv(found: PackageList) -> None:
    """Nothing in it is run, so it may come from another machine."""
    folders = [*sorted(found.path.glob("lib/python3*/site-packages")), *found.path.glob("Lib/site-packages")]
    if not folders:
        raise UsageError(f"{found.path} is a folder with no site-packages, so it is no venv. {_FORMS}")
    config = found.path / "pyvenv.cfg"
    said = re.search(r"(?m)^version\w* *= *(3\.\d+)", read_text(config, _MAX_BYTES)) if config.exists() else None
    folder = folders[-1].resolve()  # conda links python3.1 to python3.10
    said = said or re.search(r"(3\.\d+)", folder.parent.name)
    found.python = said[1] if said else None
    for each in importlib.metadata.distributions(path=[str(folder)]):
        if "Name" not in each.metadata:
            continue  # what an interrupted install leaves
        name, origin = each.name, json.loads(each.read_text("direct_url.json") or "{}")
        is_from_conda = (each.read_text("INSTALLER") or "").strip() == "conda"
        if vcs := origin.get("vcs_info"):
            found.add_url(name, f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}")
        elif "dir_info" in origin and not is_from_conda:
            found.own.append(name)
        else:
            found.add(name, each.version)
